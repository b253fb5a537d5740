"""The selective scan of Mamba-1, alone or with the steps around it."""

from __future__ import annotations

from typing import Any

from torch.fx import Proxy
from torch.overrides import handle_torch_function

from kiln.torch import fall_back
from mamba_ssm.ops import _fusion, _inner
from selective_scan_cuda import _formula, _ops
from torch import Tensor


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """out[t] = (C[t] . state[t] + D * u[t]) * silu(z[t]), where state[t] is
    exp(dt[t] * A) * state[t - 1] + dt[t] * u[t] * B[t], and dt is delta + delta_bias or its softplus.

    u, delta and z are (batch, dim, length), A is (dim, states), and D and delta_bias are (dim,). B and C are
    (batch, states, length), (batch, groups, states, length), or the constant (dim, states). With
    return_last_state the result is (out, state), where the state is fp32 (batch, dim, states).
    """
    if isinstance(u, Proxy):  # torch.fx records the whole call
        return handle_torch_function(selective_scan_fn, (u,), **locals())
    out, last_state = _ops.scan(
        u, delta, A, B, C, D, z, delta_bias, bool(delta_softplus), bool(return_last_state)
    )
    return (out, last_state) if return_last_state else out


def selective_scan_ref(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """selective_scan_fn in plain PyTorch."""
    out, _, last_state, _ = _ops.forward_formula(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    return (out, last_state) if return_last_state else out


def _checked_taps(
    xz: Tensor, conv_weight: Tensor, x_proj: Tensor, dt_proj: Tensor, A: Tensor, *given: Tensor | None
) -> Tensor:
    """The convolution's weight as (dim, width), once the shapes that no kernel sees have been checked."""
    op = "mamba_inner_fn"
    for name, tensor, rank in ("xz", xz, 3), ("delta_proj_weight", dt_proj, 2), ("A", A, 2):
        _formula.check_rank(op, name, tensor, rank)
    (dim, states), (batch, _, length) = A.shape, xz.shape
    varying = sum(weights is None for weights in given) * (2 if A.is_complex() else 1)
    _formula.check_shape(op, "xz", xz, (batch, 2 * dim, length))
    _formula.check_shape(op, "conv1d_weight", conv_weight, (dim, 1, conv_weight.shape[-1]))
    _formula.check_shape(op, "x_proj_weight", x_proj, (dt_proj.shape[1] + varying * states, dim))
    return conv_weight.squeeze(1)


def _by_batch(rows: Tensor, xz: Tensor) -> Tensor:
    return rows.view(xz.shape[0], xz.shape[2], rows.shape[1])


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    """A Mamba layer after its input projection: from xz, (batch, 2 * dim, length), to (batch, length, model).

    u is silu(conv1d(x)). x_proj gives from it a low-rank delta, then B and C unless those are passed, and
    delta_proj widens delta. The rms weights normalize B, C and the widened delta. The scan and out_proj
    follow. With a checkpoint_lvl of 1, the backward pass computes u and delta again.
    """
    if isinstance(xz, Proxy):  # torch.fx records the whole call
        return handle_torch_function(mamba_inner_fn, (xz,), **locals())  # type: ignore[no-any-return]
    conv = _checked_taps(xz, conv1d_weight, x_proj_weight, delta_proj_weight, A, B, C), conv1d_bias
    if out_proj_bias is not None:  # which transformers passes in fp32, whatever the model's dtype
        out_proj_bias = out_proj_bias.to(out_proj_weight.dtype)
    projections = x_proj_weight, delta_proj_weight, out_proj_weight, out_proj_bias
    extras = B, C, B_proj_bias, C_proj_bias, b_rms_weight, c_rms_weight, dt_rms_weight
    steps, softplus = _inner.KERNELS, bool(delta_softplus)
    if A.is_complex() or any(given is not None and given.dim() == 2 for given in (B, C)):
        fall_back("mamba_inner_fn", "the kernels need a real A, and B and C that vary with time", xz.device)
        steps = _inner.PLAIN
    elif (
        checkpoint_lvl
        and all(extra is None for extra in extras)
        and _fusion.can_fuse(xz, *conv, *projections, A, D, delta_bias)
        and (lowered := _fusion.lowered(xz, *projections))
    ):
        return _by_batch(
            _inner.fused(_inner.laid_as_matrix(xz), *conv, *lowered, A, D, delta_bias, softplus), xz
        )
    sources = (
        _inner.Source(None, None, dt_rms_weight),
        _inner.Source(B, B_proj_bias, b_rms_weight),
        _inner.Source(C, C_proj_bias, c_rms_weight),
    )
    weights = *conv, *projections
    rows = _inner.unfused(steps, xz, *weights, A, D, delta_bias, softplus, sources, b_c_dt_rms_eps)
    return _by_batch(rows, xz)


def mamba_inner_ref(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
) -> Tensor:
    """mamba_inner_fn in plain PyTorch, without the norms."""
    taps = _checked_taps(xz, conv1d_weight, x_proj_weight, delta_proj_weight, A, B, C)
    weights = taps, conv1d_bias, x_proj_weight, delta_proj_weight, out_proj_weight, out_proj_bias
    sources = _inner.Source(), _inner.Source(B, B_proj_bias), _inner.Source(C, C_proj_bias)
    return _by_batch(
        _inner.unfused(_inner.PLAIN, xz, *weights, A, D, delta_bias, delta_softplus, sources), xz
    )


class SelectiveScanFn:
    apply = staticmethod(selective_scan_fn)


class MambaInnerFn:
    apply = staticmethod(mamba_inner_fn)
