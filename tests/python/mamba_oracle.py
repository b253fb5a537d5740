"""The recurrences and layers of Mamba, step by step, for fp64 inputs. It shares no code with the drop-ins."""

import math

from torch.nn import functional

import torch

# Of the largest expected value. On a GPU, Mamba-2's scan multiplies fp32 as TF32.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
TF32 = 4e-3


def draw(*shape, device, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(shape)).to(device, dtype)


def rates(*shape, device):
    return -(0.05 + 2 * torch.rand(shape)).to(device)


def _leaf(value, exact):
    if not isinstance(value, torch.Tensor):
        return value
    is_real, is_complex = value.is_floating_point(), value.is_complex()
    if exact:
        value = value.to("cpu", torch.float64 if is_real else torch.complex128 if is_complex else value.dtype)
    return value.detach().requires_grad_(is_real or is_complex)


def assert_near(actual, expected, tolerance, name=""):
    assert actual.shape == expected.shape, name
    if expected.numel():
        error = (actual.detach().cpu() - expected.detach().cpu()).abs().max().item()
        assert error <= tolerance * max(expected.abs().max().item(), 1e-3), f"{name} is off by {error}"


def assert_agrees(function, oracle, inputs, tolerance):
    """Compares every result and every gradient, and returns the results. `inputs` go by name."""
    leaves, exact = ({name: _leaf(value, is_exact) for name, value in inputs.items()} for is_exact in (0, 1))
    results, expected = (r if isinstance(r, tuple) else (r,) for r in (function(**leaves), oracle(**exact)))
    assert len(results) == len(expected)
    names = [name for name, value in leaves.items() if getattr(value, "requires_grad", False)]
    douts = [torch.randn_like(result) for result in results]
    gradients = torch.autograd.grad(results, [leaves[name] for name in names], douts)
    douts = [dout.to("cpu", result.dtype) for dout, result in zip(douts, expected)]
    exact_gradients = torch.autograd.grad(expected, [exact[name] for name in names], douts)
    titles = [f"result {index}" for index in range(len(results))] + [f"d{name}" for name in names]
    for title, actual, wanted in zip(titles, (*results, *gradients), (*expected, *exact_gradients)):
        assert_near(actual, wanted, tolerance, title)
    return results


def _gate(y, z):
    return y if z is None else y * z * torch.sigmoid(z)


def _time_step(dt, bias, softplus):
    dt = dt if bias is None else dt + bias
    return torch.logaddexp(dt, torch.zeros_like(dt)) if softplus else dt


def scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False, return_last_state=False):
    batch, dim, length = u.shape

    def at(weights, t):
        if weights.dim() == 2:
            return weights
        step = (
            torch.complex(weights[..., 2 * t], weights[..., 2 * t + 1]) if A.is_complex() else weights[..., t]
        )
        return step[:, None] if step.dim() == 2 else step.repeat_interleave(dim // step.shape[1], 1)

    state, ys = A.new_zeros(batch, *A.shape), []
    for t in range(length):
        dt = _time_step(delta[..., t], delta_bias, delta_softplus).repeat_interleave(dim // delta.shape[1], 1)
        state = torch.exp(dt[..., None] * A) * state + (dt * u[..., t])[..., None] * at(B, t)
        y = (state * at(C, t)).sum(2)
        ys.append((2 * y.real if A.is_complex() else y) + (0 if D is None else D * u[..., t]))
    out = _gate(torch.stack(ys, 2), z)
    return (out, state) if return_last_state else out


def ssd(
    x, dt, A, B, C, chunk_size=None, D=None, z=None, dt_bias=None, initial_states=None, seq_idx=None,
    dt_softplus=False, dt_limit=(0, math.inf), return_final_states=False,
):  # fmt: skip
    batch, length, heads, width = x.shape
    B, C = (weights.repeat_interleave(heads // weights.shape[2], 2)[:, :, :, None] for weights in (B, C))
    dt = _time_step(dt, dt_bias, dt_softplus).clamp(*dt_limit)[..., None, None]
    state = x.new_zeros(batch, heads, width, B.shape[-1]) if initial_states is None else initial_states
    ys = []
    for t in range(length):
        if seq_idx is not None:
            state = state * (seq_idx[:, t] == (seq_idx[:, t - 1] if t else 0))[:, None, None, None]
        state = torch.exp(dt[:, t] * A[:, None, None]) * state + dt[:, t] * x[:, t, :, :, None] * B[:, t]
        ys.append((state * C[:, t]).sum(3))
    out = _gate(torch.stack(ys, 1) + (0 if D is None else D.view(heads, -1) * x), z)
    return (out, state) if return_final_states else out


def gated_norm(x, weight, bias, z=None, eps=1e-6, group_size=None, norm_before_gate=True, is_rms_norm=False):
    norm = functional.rms_norm if is_rms_norm else functional.layer_norm
    groups = (x if norm_before_gate else _gate(x, z)).split(group_size or x.shape[-1], -1)
    out = torch.cat([norm(group, group.shape[-1:], eps=eps) for group in groups], -1) * weight
    out = out if bias is None else out + bias
    return _gate(out, z) if norm_before_gate else out


def _conv(x, weight, bias, seq_idx=None):
    """With SiLU. x is (batch, channels, length)."""
    out, taps = 0 if bias is None else bias[:, None], weight.flatten(1)
    for age in range(taps.shape[1]):
        earlier = functional.pad(x, (age, 0))[..., : x.shape[2]]
        if seq_idx is not None:
            earlier = earlier * (functional.pad(seq_idx, (age, 0))[:, : x.shape[2]] == seq_idx)[:, None]
        out = out + taps[:, -1 - age, None] * earlier
    return functional.silu(out)


def inner(
    xz, conv1d_weight, conv1d_bias, x_proj_weight, delta_proj_weight, out_proj_weight, out_proj_bias, A,
    B=None, C=None, D=None, delta_bias=None, B_proj_bias=0, C_proj_bias=0, delta_softplus=True,
    checkpoint_lvl=1, b_rms_weight=None, c_rms_weight=None, dt_rms_weight=None,
):  # fmt: skip
    def finish(rows, weight):
        return (rows if weight is None else gated_norm(rows, weight, None, is_rms_norm=True)).mT

    (x, z), rank, states = xz.chunk(2, 1), delta_proj_weight.shape[1], A.shape[1]
    u = _conv(x, conv1d_weight, conv1d_bias)
    projected = u.mT @ x_proj_weight.T
    delta = finish(projected[..., :rank] @ delta_proj_weight.T, dt_rms_weight)
    B = finish(projected[..., rank : rank + states] + B_proj_bias, b_rms_weight) if B is None else B
    C = finish(projected[..., -states:] + C_proj_bias, c_rms_weight) if C is None else C
    y = scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    return functional.linear(y.mT, out_proj_weight, out_proj_bias)


def split(
    zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, chunk_size, initial_states=None, seq_idx=None,
    dt_limit=(0, math.inf), return_final_states=False, rmsnorm_weight=None, rmsnorm_eps=1e-6,
    outproj_weight=None, outproj_bias=None, headdim=None, ngroups=1, norm_before_gate=True,
):  # fmt: skip
    heads, channels = len(A), len(conv1d_weight)
    dim = heads * (headdim or D.shape[1])
    mlp = (zxbcdt.shape[2] - dim - channels - heads) // 2
    z0, x0, z, xBC, dt = zxbcdt.split([mlp, mlp, dim, channels, heads], 2)
    convolved = _conv(xBC.mT, conv1d_weight, conv1d_bias, seq_idx).mT
    x = convolved[..., :dim].unflatten(2, (heads, -1))
    B, C = convolved[..., dim:].unflatten(2, (2, ngroups, -1)).unbind(2)
    y, final = ssd(x, dt, A, B, C, None, D, None, dt_bias, initial_states, seq_idx, True, dt_limit, True)
    if rmsnorm_weight is None:
        y = _gate(y.flatten(2), z)
    else:
        y = gated_norm(
            y.flatten(2), rmsnorm_weight, None, z, rmsnorm_eps, dim // ngroups, norm_before_gate, True
        )
    y = torch.cat([_gate(x0, z0), y], 2)
    out = y if outproj_weight is None else functional.linear(y, outproj_weight, outproj_bias)
    return (out, final) if return_final_states else out
