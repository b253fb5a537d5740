"""Mamba-2's scan as its recurrence, step by step, with seeded inputs for it."""

import torch.nn.functional as F

import torch

DIFFERENTIABLE = "x", "dt", "a", "b", "c", "d", "z", "dt_bias", "initial_states"


def recurrence(
    x,
    dt,
    a,
    b,
    c,
    d=None,
    z=None,
    dt_bias=None,
    initial_states=None,
    seq_idx=None,
    dt_softplus=False,
    dt_min=0.0,
    dt_max=torch.inf,
):
    """The result and the final states, in the inputs' dtype."""
    batch, _, heads, width = x.shape
    delta = dt if dt_bias is None else dt + dt_bias
    delta = (F.softplus(delta) if dt_softplus else delta).clamp(dt_min, dt_max)
    decay = (delta * a).exp()
    if seq_idx is not None:
        decay = decay * (seq_idx == F.pad(seq_idx, (1, -1)))[..., None]
    b, c = (each.repeat_interleave(heads // each.shape[2], 2) for each in (b, c))
    state = x.new_zeros(batch, heads, width, b.shape[3]) if initial_states is None else initial_states
    steps = decay[..., None, None], (delta[..., None] * x)[..., None], b[..., None, :], c[..., None]
    outputs = []
    for kept, added, b_now, c_now in zip(*(each.unbind(1) for each in steps)):
        state = kept * state + added * b_now
        outputs.append(state @ c_now)
    y = torch.stack(outputs, 1)[..., 0]
    if d is not None:
        y = y + d.reshape(heads, -1) * x
    return (y if z is None else y * F.silu(z)), state


def exact_results(inputs, dout, dfinal_states):
    """out, final_states and every gradient in fp64, under the names that the ops give them."""
    leaves = {
        name: inputs[name].detach().double().requires_grad_() for name in DIFFERENTIABLE if name in inputs
    }
    out, final_states = recurrence(**{**inputs, **leaves})
    loss = (out * dout).sum() + (final_states * dfinal_states).sum()
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return {
        "out": out.detach(),
        "final_states": final_states.detach(),
        **dict(zip(("d" + name for name in leaves), gradients)),
    }


def model_inputs(device, dtype, batch, length, heads, width, groups, states, spare=0):
    """x, b and c are slices of one row, with `spare` more columns. The decays run from very slow to fast."""
    widths = [heads * width, groups * states, groups * states, spare]
    x, b, c, _ = torch.randn(batch, length, sum(widths), device=device, dtype=dtype).split(widths, -1)
    return {
        "x": x.unflatten(-1, (heads, width)),
        "dt": torch.randn(batch, length, heads, device=device, dtype=dtype),
        "a": -torch.empty(heads, device=device).uniform_(-3, 2.8).exp(),
        "b": b.unflatten(-1, (groups, states)),
        "c": c.unflatten(-1, (groups, states)),
        "dt_bias": torch.empty(heads, device=device).uniform_(-7, -2),
        "dt_softplus": True,
    }


def relative_error(got, expected):
    return ((got.double() - expected).norm() / expected.norm().clamp_min(1e-30)).item()
