"""mamba_ssm's norms, against fp64."""

import pytest

import kiln
import mamba_oracle as oracle
import torch
from mamba_oracle import TOLERANCES, assert_agrees, draw
from mamba_ssm.ops.triton import layer_norm, layernorm, layernorm_gated

F32, BF16 = torch.float32, torch.bfloat16


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(
    ("is_rms_norm", "norm_before_gate", "group_size", "has_z"),
    [(True, False, None, True), (True, True, 8, True), (False, False, 8, True), (False, True, None, False)],
)
def test_gated_norms(device, providers, dtype, is_rms_norm, norm_before_gate, group_size, has_z):
    x, z = draw(2, 5, 48, device=device, dtype=dtype).chunk(2, 2)
    inputs = {
        "x": x,
        "weight": draw(24, device=device),
        "bias": None if is_rms_norm else draw(24, device=device),
    }
    inputs |= {"z": z if has_z else None, "group_size": group_size, "norm_before_gate": norm_before_gate}
    (out,) = assert_agrees(
        layernorm_gated.layernorm_fn,
        oracle.gated_norm,
        inputs | {"is_rms_norm": is_rms_norm},
        TOLERANCES[dtype],
    )
    assert out.dtype == dtype and providers.of("norm.gated_backward") == {f"norm.{device}"}
    if is_rms_norm:
        providers.rows.clear()
        assert_agrees(
            layernorm_gated.rms_norm_ref,
            lambda **exact: oracle.gated_norm(**exact, is_rms_norm=True),
            inputs,
            TOLERANCES[dtype],
        )
        assert not providers.rows


def test_the_gated_modules(device):
    x, z = draw(2, 3, 16, device=device)
    for kind, keys in (layernorm_gated.RMSNorm, ["weight"]), (layernorm_gated.LayerNorm, ["weight", "bias"]):
        module = kind(16, group_size=4, norm_before_gate=False, device=device)
        assert list(module.state_dict()) == keys
        torch.testing.assert_close(
            module(x, z), oracle.gated_norm(x, 1, None, z, 1e-5, 4, False, len(keys) == 1)
        )
    with pytest.raises(kiln.InvalidError, match="group_size"):
        layernorm_gated.RMSNorm(16, group_size=5, device=device)(x, z)


@pytest.mark.parametrize("is_rms_norm", [False, True])
@pytest.mark.parametrize("names", ["", "residual", "bias residual rowscale", "bias x1 weight1 bias1"])
def test_add_and_norm(device, is_rms_norm, names):
    def exact(x, weight, bias, residual=0, x1=0, weight1=None, bias1=None, rowscale=None, **options):
        total = (x if rowscale is None else x * rowscale[..., None]) + x1 + residual
        pairs = [(weight, bias)] + ([] if weight1 is None else [(weight1, bias1)])
        return *(oracle.gated_norm(total, *pair, is_rms_norm=is_rms_norm) for pair in pairs), total

    shapes = {"x": (2, 3, 16), "residual": (2, 3, 16), "x1": (2, 3, 16), "rowscale": (2, 3)}
    inputs = {name: draw(*shapes.get(name, (16,)), device=device) for name in ["x", "weight", *names.split()]}
    inputs = {"bias": None, "prenorm": True} | inputs
    functions = (
        (layer_norm.layer_norm_fn, layer_norm.layer_norm_ref),
        (layer_norm.rms_norm_fn, layer_norm.rms_norm_ref),
    )
    for function in functions[is_rms_norm]:
        assert_agrees(function, exact, inputs, TOLERANCES[F32])


@pytest.mark.parametrize(
    ("dtype", "residual_dtype", "in_fp32", "expected"),
    [
        (BF16, None, False, BF16),
        (BF16, None, True, F32),
        (BF16, F32, False, F32),
        (BF16, BF16, True, BF16),
        (F32, BF16, False, BF16),
    ],
)
def test_the_dtype_of_the_residual(device, dtype, residual_dtype, in_fp32, expected):
    x = torch.tensor([[3, 4]], device=device, dtype=dtype)
    residual = None if residual_dtype is None else torch.zeros_like(x, dtype=residual_dtype)
    out, total = layernorm.RMSNorm(2, device=device)(x, residual, prenorm=True, residual_in_fp32=in_fp32)
    assert (out.dtype, total.dtype, total.tolist()) == (dtype, expected, [[3, 4]])
    assert out[0].tolist() == pytest.approx([0.8485, 1.1314], rel=5e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("layer_norm_fn", (12.5, True, False, True)),
        ("rms_norm_fn", (True, False, 12.5)),
        ("layer_norm_ref", (12.5, True, True)),
        ("rms_norm_ref", (12.5, True, True)),
    ],
)
def test_the_norms_of_1x_keep_their_order_of_arguments(device, name, options):
    x, weight = torch.tensor([[1.5, -1.5, 4.5, -4.5]], device=device), torch.ones(4, device=device)
    out, total = getattr(layernorm, name)(x, weight, None, None, *options)
    torch.testing.assert_close((out, total), (x / (11.25 + 12.5) ** 0.5, x))


@pytest.mark.parametrize("name", ["residual", "x1"])
def test_an_addend_that_would_broadcast_is_refused(device, name):
    x = torch.ones(2, 4, device=device)
    with pytest.raises(kiln.InvalidError, match=name):
        layer_norm.rms_norm_fn(x, x[0], x[0], **{name: x[:1]})


def test_dropout_applies_the_mask_that_it_returns(device):
    x, weight = torch.ones(50, 40, device=device), torch.ones(40, device=device)
    _, total, keep, keep1 = layer_norm.rms_norm_fn(
        x, weight, None, dropout_p=0.75, prenorm=True, return_dropout_mask=True
    )
    assert keep1 is None and 0.2 < keep.float().mean() < 0.3 and torch.equal(total, 4.0 * keep)
    assert torch.equal(layer_norm.RMSNorm(40, dropout_p=0.75, device=device).eval()(x, prenorm=True)[1], x)


def test_a_norm_and_then_a_linear_layer(device):
    x, weight, linear = draw(3, 8, device=device), draw(8, device=device), draw(2, 8, device=device)
    out = layer_norm.layer_norm_linear_fn(x, weight, None, linear, None, is_rms_norm=True)
    torch.testing.assert_close(out, oracle.gated_norm(x, weight, None, is_rms_norm=True) @ linear.T)
