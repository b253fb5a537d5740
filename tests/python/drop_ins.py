"""The drop-ins' functions and modules that reach a kernel, each beside its formula in plain PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch.nn.functional as F

import mamba_oracle
import torch
from apex import amp, fused_dense, normalization
from apex.contrib.layer_norm import FastLayerNorm
from apex.contrib.layer_norm.layer_norm import FastLayerNormFN
from apex.mlp import MLP
from apex.mlp.mlp import MlpFunction
from apex.normalization import fused_layer_norm as norms
from apex.parallel import SyncBatchNorm
from apex.transformer import functional as attention
from apex.transformer.enums import AttnMaskType
from apex.transformer.functional import fused_rope, fused_softmax
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from causal_conv1d.causal_conv1d_interface import CausalConv1dFn
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
from delta_rule_oracle import recurrence
from fla.modules import FusedRMSNormGated
from fla.ops import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from kiln.torch import AddLayerNorm, AddRMSNorm
from mamba_ssm import Mamba, Mamba2, mamba_inner_fn, selective_scan_fn
from mamba_ssm.models.mixer_seq_simple import create_block
from mamba_ssm.modules.mamba2_simple import Mamba2Simple
from mamba_ssm.ops.triton import layer_norm, layernorm, layernorm_gated, ssd_combined
from mamba_ssm.ops.triton.selective_state_update import selective_state_update
from norm_oracle import norm


class Case(NamedTuple):
    """With `make`, both functions get the module that it makes before the tensors."""

    shapes: list
    function: Callable
    formula: Callable
    make: Callable = None
    kind: str = ""  # "class" for an autograd.Function, and "no gradient"


def module(make, shapes, formula):
    return Case(shapes, lambda layer, *inputs: layer(*inputs), formula, make)


def ints(like, *values):
    return torch.tensor(values, dtype=torch.int32).to(like.device)


# ---- causal_conv1d ----


def conv(x, weight, bias, before=None):
    steps = F.pad(x, (3, 0)) if before is None else torch.cat([before, x], 2)
    out = sum(weight[:, k, None] * steps[..., k : k + x.shape[2]] for k in range(4)) + bias[:, None]
    return F.silu(out), steps[..., -3:]


def updated(update):
    def call(state, *inputs):
        state = state.clone()
        return update(state, *inputs), state

    return call


CONV = [(2, 3, 5), (3, 4), (3,)]
CAUSAL_CONV1D = {
    "causal_conv1d_fn": Case(
        CONV, partial(causal_conv1d_fn, activation="silu"), lambda *args: conv(*args)[0]
    ),
    "causal_conv1d_fn with states": Case(
        [(2, 5, 3), *CONV[1:], (2, 3, 3)],
        lambda x, w, b, before: causal_conv1d_fn(x.transpose(1, 2), w, b, None, before, True, None, "silu"),
        lambda x, *rest: conv(x.transpose(1, 2), *rest),
    ),
    "CausalConv1dFn": Case(
        CONV,
        lambda *args: CausalConv1dFn.apply(*args, None, None, False, None, "silu"),
        lambda *args: conv(*args)[0],
        kind="class",
    ),
    "causal_conv1d_update": Case(
        [(2, 3, 3), (2, 3, 1), *CONV[1:]],
        updated(lambda state, x, w, b: causal_conv1d_update(x, state, w, b, "silu")),
        lambda state, *rest: conv(*rest, state),
    ),
    "causal_conv1d_varlen_states": Case(
        [(6, 3)],
        lambda x: causal_conv1d_varlen_states(x, ints(x, 0, 2, 6), 2),
        lambda x: torch.stack([x[:2].T, x[4:].T]),
        kind="no gradient",
    ),
}

# ---- Apex ----


def own_norm(rms, layer, x):
    return norm(x, (8,), layer.weight, getattr(layer, "bias", None), rms=rms)


def added_norm(rms, layer, x, residual):
    return own_norm(rms, layer, x + residual), x + residual


def norm_function(function, parameters, rms):
    return Case(
        [(3, 8), *[(8,)] * parameters],
        lambda *args: function(*args, (8,), 1e-5),
        lambda x, *affine: norm(x, (8,), *affine, rms=rms),
    )


class SubclassedNorm(norms.FusedLayerNormFunction):
    pass


def with_amp():
    """O0 wraps `forward` as O2 does, and keeps fp32."""
    return amp.initialize(torch.nn.Linear(8, 5), opt_level="O0", verbosity=0)


def gelu_layers(x, weight1, bias1, weight2, bias2):
    return F.linear(F.gelu(F.linear(x, weight1, bias1), approximate="tanh"), weight2, bias2)


def later_keys(x):
    return x.new_ones(4, 4).triu(1).bool()


def hide(scores, mask):
    return scores.masked_fill(mask, -math.inf)


def causal_softmax(x):
    return hide(x / 2, later_keys(x)).softmax(-1)


def softmax_layer():
    return attention.FusedScaleMaskSoftmax(False, True, AttnMaskType.causal, True, None, True, 0.5)


def angles(like, *shape):
    return like.new_ones(math.prod(shape), dtype=torch.float32).cumsum(0).view(shape) / 3


def cos_sin(like, *shape):
    return angles(like, *shape).cos(), angles(like, *shape).sin()


def rotated(x, *shape):
    first, second = x.chunk(2, -1)
    return x * cos_sin(x, *shape)[0] + torch.cat([-second, first], -1) * cos_sin(x, *shape)[1]


def rotated_image(x):
    by_row, by_column = x.reshape(3, 2, 2, 2, 8).chunk(2, -1)
    return torch.cat([rotated(by_row, 2, 1, 1, 4), rotated(by_column, 2, 1, 4)], -1).flatten(1, 2)


def batch_norm(layer, x, z):
    x_hat = (x - layer.running_mean) / (layer.running_var + layer.eps).sqrt()
    return (x_hat * layer.weight + layer.bias + z).relu()


ROWS, SCORES, TOKENS, TABLE = [(3, 8)], [(2, 2, 4, 4)], [(3, 4, 2, 8)], (3, 1, 1, 8)
APEX = {
    "FusedLayerNorm": module(partial(normalization.FusedLayerNorm, 8), ROWS, partial(own_norm, False)),
    "FusedRMSNorm": module(partial(normalization.FusedRMSNorm, 8), ROWS, partial(own_norm, True)),
    "MixedFusedLayerNorm": module(
        partial(normalization.MixedFusedLayerNorm, 8), ROWS, partial(own_norm, False)
    ),
    "MixedFusedRMSNorm": module(partial(normalization.MixedFusedRMSNorm, 8), ROWS, partial(own_norm, True)),
    "FastLayerNorm": module(partial(FastLayerNorm, 8), ROWS, partial(own_norm, False)),
    "AddLayerNorm": module(partial(AddLayerNorm, 8), 2 * ROWS, partial(added_norm, False)),
    "AddRMSNorm": module(partial(AddRMSNorm, 8), 2 * ROWS, partial(added_norm, True)),
    "fused_layer_norm": norm_function(norms.fused_layer_norm, 0, False),
    "fused_rms_norm": norm_function(norms.fused_rms_norm, 0, True),
    "fused_layer_norm_affine": norm_function(norms.fused_layer_norm_affine, 2, False),
    "fused_rms_norm_affine": norm_function(norms.fused_rms_norm_affine, 1, True),
    "mixed_dtype_fused_layer_norm_affine": norm_function(norms.mixed_dtype_fused_layer_norm_affine, 2, False),
    "FusedLayerNormAffineFunction": norm_function(
        lambda *args: norms.FusedLayerNormAffineFunction.apply(*args, False), 2, False
    ),
    "FusedRMSNormAffineFunction": norm_function(
        lambda *args: norms.FusedRMSNormAffineFunction.apply(*args, False), 1, True
    ),
    "a subclass of FusedLayerNormFunction": norm_function(
        lambda *args: SubclassedNorm.apply(*args, False), 0, False
    )._replace(kind="class"),
    "FastLayerNormFN": norm_function(
        lambda x, w, b, _, eps: FastLayerNormFN.apply(x, w, b, eps, False), 2, False
    ),
    "FusedDense": module(
        partial(fused_dense.FusedDense, 8, 5), ROWS, lambda layer, x: F.linear(x, *layer.parameters())
    ),
    "FusedDenseGeluDense": module(
        partial(fused_dense.FusedDenseGeluDense, 8, 6, 5),
        ROWS,
        lambda layer, x: gelu_layers(x, *layer.parameters()),
    ),
    "FusedDenseGeluDenseFunc": Case(
        [(2, 3, 8), (6, 8), (6,), (5, 6), (5,)],
        lambda *args: fused_dense.FusedDenseGeluDenseFunc.apply(*args),
        gelu_layers,
        kind="class",
    ),
    "FusedDenseFunc": Case(
        [(2, 3, 8), (5, 8), (5,)],
        lambda *args: fused_dense.FusedDenseFunc.apply(*args),
        F.linear,
        kind="class",
    ),
    "DenseNoBiasFunc": Case(
        [(2, 3, 8), (5, 8)], lambda *args: fused_dense.DenseNoBiasFunc.apply(*args), F.linear, kind="class"
    ),
    "MlpFunction": Case(
        [*ROWS, (5, 8), (5,)],
        lambda *args: MlpFunction.apply(1, 2, *args),
        lambda *args: F.linear(*args).sigmoid(),
        kind="class",
    ),
    "MLP": module(
        partial(MLP, [8, 6, 5], activation="sigmoid"),
        ROWS,
        lambda m, x: F.linear(F.linear(x, m.weight_0, m.bias_0).sigmoid(), m.weight_1, m.bias_1).sigmoid(),
    ),
    "FusedScaleMaskSoftmax": Case(
        SCORES, lambda layer, x: layer(x, None), lambda _, x: causal_softmax(x), softmax_layer
    ),
    "GenericFusedScaleMaskSoftmax": Case(
        SCORES,
        lambda layer, x: layer(x, later_keys(x)),
        lambda _, x: causal_softmax(x),
        partial(fused_softmax.GenericFusedScaleMaskSoftmax, False, False, True, hide, True, 0.5),
    ),
    "ScaledMaskedSoftmax": Case(
        SCORES,
        lambda x: fused_softmax.ScaledMaskedSoftmax.apply(x, later_keys(x), 0.5),
        causal_softmax,
        kind="class",
    ),
    "scaled_masked_softmax": Case(
        SCORES, lambda x: fused_softmax.scaled_masked_softmax(x, later_keys(x), 0.5), causal_softmax
    ),
    "ScaledUpperTriangMaskedSoftmax": Case(
        SCORES,
        lambda x: fused_softmax.ScaledUpperTriangMaskedSoftmax.apply(x, 0.5),
        causal_softmax,
        kind="class",
    ),
    "fused_apply_rotary_pos_emb": Case(
        TOKENS,
        lambda x: attention.fused_apply_rotary_pos_emb(x, angles(x, *TABLE), True),
        lambda x: rotated(x, *TABLE),
    ),
    "fused_apply_rotary_pos_emb_cached": Case(
        TOKENS,
        lambda x: attention.fused_apply_rotary_pos_emb_cached(x, *cos_sin(x, *TABLE)),
        lambda x: rotated(x, *TABLE),
    ),
    "fused_apply_rotary_pos_emb_thd": Case(
        [(3, 2, 8)],
        lambda x: attention.fused_apply_rotary_pos_emb_thd(x, ints(x, 0, 3), angles(x, *TABLE)),
        lambda x: rotated(x, 3, 1, 8),
    ),
    "fused_apply_rotary_pos_emb_2d": Case(
        TOKENS,
        lambda x: attention.fused_apply_rotary_pos_emb_2d(x, 2, 2, *2 * cos_sin(x, 1, 2, 1, 4)),
        rotated_image,
    ),
    "FusedRoPEFunc": Case(
        TOKENS,
        lambda x: fused_rope.FusedRoPEFunc.apply(x, angles(x, *TABLE), False),
        lambda x: rotated(x, *TABLE),
        kind="class",
    ),
    "FusedRoPE2DFunc": Case(
        TOKENS,
        lambda x: fused_rope.FusedRoPE2DFunc.apply(x, 2, 2, *cos_sin(x, 1, 2, 1, 4), *cos_sin(x, 1, 2, 1, 4)),
        rotated_image,
        kind="class",
    ),
    "a model after amp.initialize": module(with_amp, ROWS, lambda layer, x: F.linear(x, *layer.parameters())),
    "SyncBatchNorm": module(
        lambda: SyncBatchNorm(8, channel_last=True, fuse_relu=True).eval(),
        [(2, 3, 8)] * 2,
        batch_norm,
    ),
}

# ---- FLA ----


def delta_rule(rule, **options):
    def call(q, k, v, g, beta, state):
        gates = {"g": -g.exp(), "beta": beta.sigmoid(), "initial_state": state}
        return rule(q, k, v, **gates, use_qk_l2norm_in_kernel=True, output_final_state=True, **options)

    return call


HEADS = [(1, 3, 1, 4), (1, 3, 1, 4), (1, 3, 2, 5), (1, 3, 2), (1, 3, 2), (1, 2, 4, 5)]
FLA = {
    "chunk_gated_delta_rule": Case(HEADS, delta_rule(chunk_gated_delta_rule), delta_rule(recurrence)),
    "fused_recurrent_gated_delta_rule": Case(
        HEADS, delta_rule(fused_recurrent_gated_delta_rule), delta_rule(recurrence)
    ),
    "FusedRMSNormGated": module(
        partial(FusedRMSNormGated, 8), 2 * ROWS, lambda layer, x, g: own_norm(True, layer, x) * F.silu(g)
    ),
}

# ---- mamba_ssm ----


def decaying(function, position, *more, **options):
    """With a negative A at that position, and further arguments after the tensors."""
    return lambda *args: function(
        *args[:position], -args[position].exp(), *args[position + 1 :], *more, **options
    )


def state_update(state, x, dt, A, B, C):
    dt = F.softplus(dt)[..., None]
    state = state * (dt * -A.exp()).exp() + dt * x[..., None] * B[:, None]
    return (state * C[:, None]).sum(-1), state


def mamba(m, x):
    weights = *m.conv1d.parameters(), m.x_proj.weight, m.dt_proj.weight, m.out_proj.weight, None
    return mamba_oracle.inner(m.in_proj(x).mT, *weights, -m.A_log.exp(), D=m.D, delta_bias=m.dt_proj.bias)


def mamba2(m, x):
    inputs = m.in_proj(x), *m.conv1d.parameters(), m.dt_bias, -m.A_log.exp(), m.D, 0
    options = {"rmsnorm_weight": m.norm.weight, "rmsnorm_eps": 1e-5, "norm_before_gate": False}
    return mamba_oracle.split(*inputs, outproj_weight=m.out_proj.weight, headdim=4, **options)


def block(m, x, residual):
    total = x + residual + mamba(m.mixer, own_norm(True, m.norm, x + residual))
    up, gate = m.mlp.fc1(own_norm(True, m.norm2, total)).chunk(2, -1)
    return m.mlp.fc2(up * F.silu(gate)), total


def both(shapes, function, formula, *args, **options):
    return Case(shapes, decaying(function, *args, **options), decaying(formula, *args, **options))


MAMBA = {
    "selective_scan_fn": both(
        [(1, 4, 3), (1, 4, 3), (4, 2), (1, 2, 3), (1, 2, 3), (4,), (1, 4, 3), (4,)],
        selective_scan_fn,
        mamba_oracle.scan,
        2,
        True,
    ),
    "mamba_inner_fn": Case(
        [(1, 8, 3), (4, 1, 4), (4,), (5, 4), (4, 1), (3, 4), (4, 2)],
        *(
            lambda *args, f=f: f(*args[:6], None, -args[6].exp())
            for f in (mamba_inner_fn, mamba_oracle.inner)
        ),
    ),
    "mamba_chunk_scan_combined": both(
        [(1, 3, 2, 4), (1, 3, 2), (2,), (1, 3, 1, 4), (1, 3, 1, 4)],
        *(ssd_combined.mamba_chunk_scan_combined, mamba_oracle.ssd, 2, 64),
        dt_softplus=True,
        return_final_states=True,
    ),
    "mamba_chunk_scan": both(
        [(1, 3, 2, 4), (1, 3, 2), (2,), (1, 3, 1, 4), (1, 3, 1, 4)],
        *(ssd_combined.mamba_chunk_scan, mamba_oracle.ssd, 2, 64),
        dt_softplus=True,
    ),
    "mamba_split_conv1d_scan_combined": both(
        [(1, 3, 26), (16, 4), (16,), (2,), (2,), (2,)],
        *(ssd_combined.mamba_split_conv1d_scan_combined, mamba_oracle.split, 4, 64),
        headdim=4,
    ),
    "selective_state_update": Case(
        [(2, 4, 3), (2, 4), (2, 4), (4, 3), (2, 3), (2, 3)],
        updated(decaying(selective_state_update, 3, dt_softplus=True)),
        state_update,
        kind="no gradient",
    ),
    "layernorm_fn": Case(
        [(3, 8), (8,), (8,), (3, 8)],
        partial(layernorm_gated.layernorm_fn, group_size=4),
        partial(mamba_oracle.gated_norm, group_size=4),
    ),
    "gated RMSNorm": module(
        partial(layernorm_gated.RMSNorm, 8, norm_before_gate=False),
        2 * ROWS,
        lambda m, x, z: own_norm(True, m, x * F.silu(z)),
    ),
    "layer_norm_fn": Case(
        [(3, 8), (8,), (8,), (3, 8)],
        partial(layer_norm.layer_norm_fn, eps=1e-5, prenorm=True),
        lambda x, w, b, residual: (norm(x + residual, (8,), w, b), x + residual),
    ),
    "rms_norm_fn of 1.x": Case(
        [(3, 8), (8,), (8,), (3, 8)],
        lambda *args: layernorm.rms_norm_fn(*args, True, False, 1e-5),
        lambda x, w, b, residual: (norm(x + residual, (8,), w, rms=True) + b, x + residual),
    ),
    "layer_norm_linear_fn": Case(
        [(3, 8), (8,), (8,), (5, 8), (5,)],
        partial(layer_norm.layer_norm_linear_fn, eps=1e-5),
        lambda x, w, b, *linear: F.linear(norm(x, (8,), w, b), *linear),
    ),
    "RMSNorm": module(partial(layer_norm.RMSNorm, 8), ROWS, partial(own_norm, True)),
    "Mamba": module(partial(Mamba, 4, d_state=2), [(1, 3, 4)], mamba),
    "Mamba2": module(partial(Mamba2, 4, d_state=4, headdim=4), [(1, 3, 4)], mamba2),
    "Mamba2Simple": module(partial(Mamba2Simple, 4, d_state=4, headdim=4), [(1, 3, 4)], mamba2),
    "Block": module(
        partial(create_block, 4, 8, {"d_state": 2}, rms_norm=True, fused_add_norm=True),
        2 * [(1, 3, 4)],
        block,
    ),
}

CASES = CAUSAL_CONV1D | APEX | FLA | MAMBA
