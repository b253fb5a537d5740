"""The chunked scan of Mamba-2, alone or with the steps around it.

chunk_size and state_dtype choose how upstream rounds. The kernels make their own choice, and ignore them.
"""

from __future__ import annotations

import math
from typing import Any

from torch.fx import Proxy
from torch.overrides import handle_torch_function

import torch
from kiln import InvalidError
from kiln.torch._gradients import needs_gradient
from mamba_ssm.ops import _fusion, _split, _ssd, _ssd_formula
from selective_scan_cuda._formula import check_divides, check_rank, check_shape
from torch import Tensor

_NO_LIMIT = (0.0, math.inf)


def _cast_like(tensor: Tensor | None, x: Tensor) -> Tensor | None:
    """Integers and complex numbers are left for the op to refuse."""
    return tensor.to(x.dtype) if tensor is not None and tensor.is_floating_point() else tensor


torch.fx.wrap("_cast_like")


def _with_varlen_states(
    inputs: tuple[Any, ...],
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    cu_seqlens: Tensor | None,
    wants_final: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    op, x, starts = "return_varlen_states", inputs[0], None
    if cu_seqlens is None or cu_seqlens.dim() != 1:
        raise InvalidError(f"{op} needs cu_seqlens, with one axis")
    check_rank(op, "x", x, 4)
    check_shape(op, "x", x, (1, *x.shape[1:]))
    seq_idx = _ssd.sequence_ids(cu_seqlens, x.shape[1]) if seq_idx is None else seq_idx
    if initial_states is not None:  # which belong to the id 0
        check_shape(op, "initial_states", initial_states, (1, *x.shape[2:], inputs[3].shape[-1]))
        first = initial_states.masked_fill(seq_idx[..., :1].any(), 0)
        starts = torch.nn.functional.pad(first, (0, 0, 0, 0, 0, 0, 0, cu_seqlens.shape[0] - 2))
    out, states = _ssd.packed.run(*inputs, starts, seq_idx, cu_seqlens, True)
    states = states.to(dtype)
    tensors = [value for value in (*inputs, initial_states) if isinstance(value, Tensor)]
    if not wants_final and not needs_gradient(tensors):
        return out, states
    out, final_states, _ = _ssd.forward(*inputs, initial_states, seq_idx, wants_final, False)
    return (out, final_states, states) if wants_final else (out, states)


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = _NO_LIMIT,
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """out[t] = (state[t] @ C[t] + D * x[t]) * silu(z[t]) for each head, where state[t] is
    exp(step[t] * A) * state[t - 1] + step[t] * outer(x[t], B[t]). The step is dt + dt_bias or its softplus,
    clamped to dt_limit.

    x and z are (batch, length, heads, width), dt is (batch, length, heads), A and dt_bias are (heads,), D is
    (heads,) or (heads, width), and B and C are (batch, length, groups, states). The state is zeroed where
    seq_idx, (batch, length), changes; initial_states, (batch, heads, width, states), have the id 0.

    After out come, each if asked for: the final states, in fp32; and the last state of each sequence of
    cu_seqlens, in C's dtype and without gradients. seq_idx may then be omitted, or else must change at
    each of its bounds.
    """
    inputs: tuple[Any, ...]
    inputs = x, dt, A, B, C, D, z, dt_bias, bool(dt_softplus), float(dt_limit[0]), float(dt_limit[1])
    if B.dtype is not x.dtype or C.dtype is not x.dtype or (z is not None and z.dtype is not x.dtype):
        inputs = x, dt, A, _cast_like(B, x), _cast_like(C, x), D, _cast_like(z, x), *inputs[7:]
    if return_varlen_states:
        return _with_varlen_states(
            inputs, initial_states, seq_idx, cu_seqlens, bool(return_final_states), C.dtype
        )
    out, final_states, _ = _ssd.forward(*inputs, initial_states, seq_idx, bool(return_final_states), False)
    return (out, final_states) if return_final_states else out


def mamba_chunk_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Any:
    """mamba_chunk_scan_combined without the clamp."""
    limit = (-math.inf, math.inf)
    return mamba_chunk_scan_combined(
        x, dt, A, B, C, chunk_size, D, z, dt_bias, dt_softplus=dt_softplus, dt_limit=limit
    )


def ssd_chunk_scan_combined_ref(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Tensor:
    """mamba_chunk_scan in plain PyTorch."""
    return _ssd_formula.scan(x, dt, A, B, C, D, z, dt_bias, dt_softplus, -math.inf)[0]


def _sizes(
    zxbcdt: Tensor, conv_weight: Tensor, D: Tensor, headdim: int | None, groups: int
) -> tuple[int, int, int, int, int]:
    """heads, width, groups, states, and the width of the MLP."""
    op = "mamba_split_conv1d_scan_combined"
    check_rank(op, "zxbcdt", zxbcdt, 3)
    check_rank(op, "D", D, 1, 2)
    heads, width = D.shape if D.dim() == 2 else (D.shape[0], headdim)
    if width is None:
        raise InvalidError(f"{op}: headdim is needed when D has one axis")
    check_divides(op, "groups", groups, "heads", heads)
    channels, row = conv_weight.shape[0], zxbcdt.shape[2]
    both_states, both_mlp = channels - heads * width, row - channels - heads * width - heads
    if both_states < 0 or both_states % (2 * groups) or both_mlp < 0 or both_mlp % 2:
        raise InvalidError(
            f"{op}: a row of {row} and a convolution of {channels} channels do not fit "
            f"{heads} heads of width {width} in {groups} groups"
        )
    return heads, width, groups, both_states // (2 * groups), both_mlp // 2


def _by_batch(rows: Tensor, zxbcdt: Tensor) -> Tensor:
    return rows.view(zxbcdt.shape[0], zxbcdt.shape[1], rows.shape[-1])


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = _NO_LIMIT,
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """A Mamba-2 layer after its input projection. A row of zxbcdt is [z0, x0, z, x, B, C, dt].

    x, B and C are convolved, and then scanned with softplus. z gates in the norm, over each of ngroups, if
    there is an rmsnorm_weight, and else in the scan. silu(z0) * x0, usually empty, goes in front of that
    result, and the output projection follows if it is given. Returns out, or (out, final states).
    """
    if isinstance(zxbcdt, Proxy):  # torch.fx records the whole call
        return handle_torch_function(mamba_split_conv1d_scan_combined, (zxbcdt,), **locals())
    if outproj_weight is None and outproj_bias is not None:
        raise InvalidError("mamba_split_conv1d_scan_combined: outproj_bias needs outproj_weight")
    options = _split.Options(
        *_sizes(zxbcdt, conv1d_weight, D, headdim, ngroups),
        *(activation, float(dt_limit[0]), float(dt_limit[1])),
        *(rmsnorm_eps, bool(norm_before_gate), bool(return_final_states)),
    )
    inputs = zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, initial_states, seq_idx, rmsnorm_weight
    if (
        (outproj_weight is not None or rmsnorm_weight is not None)
        and activation in ("silu", "swish")
        and _fusion.can_fuse(*inputs, outproj_weight, outproj_bias)
        and not options.mlp
        and (lowered := _fusion.lowered(zxbcdt, outproj_weight, outproj_bias))
    ):
        rows, final_states = _split.fused(*inputs, *lowered, options)
    else:
        rows, final_states = _split.unfused(_split.KERNELS, *inputs, outproj_weight, outproj_bias, options)
    out = _by_batch(rows, zxbcdt)
    return (out, final_states) if return_final_states else out


def mamba_split_conv1d_scan_ref(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    dt_limit: tuple[float, float] = _NO_LIMIT,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
) -> Tensor:
    """mamba_split_conv1d_scan_combined in plain PyTorch, without states or seq_idx."""
    sizes = _sizes(zxbcdt, conv1d_weight, D, headdim, ngroups)
    options = _split.Options(*sizes, activation, *dt_limit, rmsnorm_eps, norm_before_gate, False)
    inputs = zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, None, None, rmsnorm_weight
    return _by_batch(_split.unfused(_split.PLAIN, *inputs, outproj_weight, outproj_bias, options)[0], zxbcdt)
