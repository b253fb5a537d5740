"""The delta rule's ops against autograd through a recurrence in fp64, by relative RMS error."""

import itertools
import random

import pytest
import torch.nn.functional as F

import kiln
import torch

# The bounds of flash-linear-attention's own tests.
BOUNDS = {"out": 0.005, "g": 0.02, "beta": 0.02, "a_log": 0.02, "dt_bias": 0.02}
OTHER_BOUND = 0.008
OPTIONAL = ("g", "beta", "initial_state", "a_log", "dt_bias")


def recurrence(
    q, k, v, g, beta, initial_state, cu_seqlens=None, l2norm=False, a_log=None, dt_bias=0, beta_sigmoid=False,
    beta_scale=1, state_v_first=False,
):  # fmt: skip
    if l2norm:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q * q.shape[3] ** -0.5, k))
    g = g if a_log is None else -a_log.exp() * F.softplus(g + dt_bias)
    beta = beta_scale * (beta.sigmoid() if beta_sigmoid else beta)
    states = initial_state.mT if state_v_first else initial_state
    bounds = [0, v.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    tokens = list(zip(*(x.unbind(1) for x in (q, k, v, g.exp(), beta)), strict=True))
    outs, finals = [], []
    for (start, end), state in zip(itertools.pairwise(bounds), states.chunk(len(bounds) - 1), strict=True):
        for query, key, value, decay, strength in tokens[start:end]:
            state = state * decay[..., None, None]
            error = value - (state * key[..., None]).sum(-2)
            state = state + key[..., None] * (strength[..., None] * error)[..., None, :]
            outs.append((state * query[..., None]).sum(-2))
        finals.append(state.mT if state_v_first else state)
    return torch.stack(outs, 1), torch.cat(finals)


def draw(device, dtype, length, batch=1, key_heads=2, heads=2, key_dim=128, value_dim=128, sequences=None):
    """q, k and v are slices of wider rows, as in the models."""
    widths = [key_heads * key_dim, key_heads * key_dim, heads * value_dim]
    q, k, v = torch.randn(batch, length, sum(widths), device=device, dtype=dtype).split(widths, -1)
    return {
        "q": q.unflatten(-1, (key_heads, key_dim)),
        "k": k.unflatten(-1, (key_heads, key_dim)),
        "v": v.unflatten(-1, (heads, value_dim)),
        "g": -torch.rand(batch, length, heads, device=device) * torch.logspace(-2, 0, heads, device=device),
        "beta": torch.rand(batch, length, heads, device=device).to(dtype),
        "initial_state": torch.randn(sequences or batch, heads, key_dim, value_dim, device=device),
        "l2norm": True,
    }


def relative_error(got, expected):
    return ((got.double() - expected).norm() / expected.norm()).item()


def check(inputs, slack=1):
    names = ["q", "k", "v", *(name for name in OPTIONAL if name in inputs)]
    leaves = {name: inputs[name].double().requires_grad_() for name in names}
    out, final_state = recurrence(**inputs | leaves)
    dout, dfinal_state = torch.randn_like(out, dtype=inputs["v"].dtype), torch.randn_like(final_state).float()
    expected = torch.autograd.grad(
        (out, final_state), list(leaves.values()), (dout.double(), dfinal_state.double())
    )

    wanted = {f"d{name}": kiln.NEW for name in names}
    gradients, again = (
        kiln.call("delta_rule.backward", **inputs, **wanted, dout=dout, dfinal_state=dfinal_state)
        for _ in range(2)
    )
    assert all(map(torch.equal, gradients, again))
    results = [*kiln.call("delta_rule.forward", **inputs, final_state=kiln.NEW), *gradients]
    errors = map(relative_error, results, [out, final_state, *expected])
    errors = dict(zip(["out", "final_state", *names], errors, strict=True))
    print({name: f"{error:.1e}" for name, error in errors.items()})
    assert all(error < slack * BOUNDS.get(name, OTHER_BOUND) for name, error in errors.items()), errors

    stepped = kiln.call("delta_rule.recurrent", **inputs, final_state=kiln.NEW)
    assert relative_error(stepped[0], out) < 0.002
    assert relative_error(stepped[1], final_state) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        (torch.bfloat16, {"length": 1000}),
        (torch.bfloat16, {"length": 130, "batch": 4, "key_heads": 8, "heads": 32}),
        (torch.bfloat16, {"length": 97, "key_dim": 96, "value_dim": 192}),
        (torch.bfloat16, {"length": 70, "key_dim": 256, "value_dim": 512}),
        (torch.float16, {"length": 63, "batch": 2, "key_dim": 60, "value_dim": 60}),
        (torch.float32, {"length": 200}),
    ],
)
def test_random_inputs(dtype, sizes):
    check(draw("cuda", dtype, **sizes))


@pytest.mark.gpu
@pytest.mark.parametrize("case", range(12))
def test_random_shapes_and_bounds(case):
    """From a few heads to more than there are multiprocessors, so that the sweep takes every width."""
    rng = random.Random(case)
    length, key_heads, sequences = rng.randint(33, 140), rng.randint(1, 6), rng.randint(1, 12)
    is_packed = case % 2
    inputs = draw(
        "cuda",
        torch.bfloat16,
        length,
        batch=1 if is_packed else sequences,
        key_heads=key_heads,
        heads=key_heads * rng.randint(1, 3),
        key_dim=8 * rng.randint(13, 16),
        value_dim=8 * rng.randint(4, 28),
        sequences=sequences,
    )
    if is_packed:
        bounds = sorted(rng.choices(range(length), k=sequences - 1))
        inputs["cu_seqlens"] = torch.tensor([0, *bounds, length], device="cuda")
    check(inputs)


@pytest.mark.gpu
def test_offsets_past_31_bits():
    inputs = draw("cuda", torch.bfloat16, 70)
    rows = torch.empty(1, 70, 2**25, device="cuda", dtype=torch.bfloat16)
    for index, name in enumerate("qkv"):
        inputs[name] = rows.unflatten(-1, (-1, 2, 128))[:, :, index].copy_(inputs[name])
    check(inputs)


def test_every_option_on_packed_sequences(device):
    bounds = torch.tensor([0, 1, 1, 33, 64, 150], device=device)
    inputs = draw(device, torch.bfloat16, 150, heads=4, sequences=5, value_dim=32)
    inputs["initial_state"] = inputs["initial_state"].mT.contiguous()
    inputs["g"], inputs["beta"] = torch.randn_like(inputs["g"]), torch.randn_like(inputs["beta"])
    gate = {"a_log": torch.linspace(-4, 1, 4, device=device), "dt_bias": torch.randn(4, device=device)}
    check(
        inputs | gate | {"cu_seqlens": bounds, "beta_sigmoid": True, "beta_scale": 2, "state_v_first": True}
    )


@pytest.mark.gpu
@pytest.mark.parametrize("rate", [0.1, 1, 10])
def test_positive_inputs(rate):
    """Any two such keys have a cosine near 0.75."""
    inputs = draw("cuda", torch.bfloat16, 300)
    for name in "qkv":
        inputs[name].uniform_()
    inputs["g"] = rate * F.logsigmoid(torch.rand_like(inputs["g"]))
    check(inputs)


@pytest.mark.gpu
@pytest.mark.parametrize(("spread", "beta"), [(0.01, 0.98), (0.02, 1), (0.05, 0.99), (0.2, 0.98)])
def test_near_equal_keys_without_decay(spread, beta):
    inputs = draw("cuda", torch.bfloat16, 512)
    inputs["k"] = inputs["k"][:, :1] + spread * inputs["k"]
    inputs["g"].zero_()
    inputs["beta"].fill_(beta)
    inputs["initial_state"].zero_()
    check(inputs, slack=2)
