"""Mamba-1 from the convolution to the output projection.

Its sequences, (batch, rows, length), lie in memory as matrices, (rows, batch * length), row-major or
column-major. So each projection is one product with the weight on the left, and nothing is transposed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.nn import functional

import torch
from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref
from causal_conv1d.cpp_functions import causal_conv1d_bwd_function, causal_conv1d_fwd_function
from kiln.torch import quick_apply
from mamba_ssm.ops import _fusion
from mamba_ssm.ops.triton.layer_norm import rms_norm_fn, rms_norm_ref
from selective_scan_cuda import _ops as scan
from torch import Tensor


class Steps(NamedTuple):
    conv: Callable[..., Tensor]
    rms_norm: Callable[..., Tensor]
    scan: Callable[..., Any]


KERNELS = Steps(causal_conv1d_fn, rms_norm_fn, scan.scan)
PLAIN = Steps(causal_conv1d_ref, functools.partial(rms_norm_ref, upcast=True), scan.forward_formula)


class Source(NamedTuple):
    """How delta, B or C comes about: it is given, or else projected, shifted and normalized."""

    given: Tensor | None = None
    bias: Tensor | None = None
    rms_weight: Tensor | None = None


def as_matrix(sequences: Tensor) -> Tensor:
    return sequences.transpose(0, 1).flatten(1)


def as_sequences(matrix: Tensor, like: Tensor) -> Tensor:
    return matrix.view(matrix.shape[0], like.shape[0], like.shape[2]).transpose(0, 1)


def laid_as_matrix(sequences: Tensor) -> Tensor:
    if sequences.stride(0) == sequences.shape[2] * sequences.stride(2):
        return sequences
    return sequences.transpose(0, 1).contiguous().transpose(0, 1)


def unfused(
    steps: Steps,
    xz: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    x_proj: Tensor,
    dt_proj: Tensor,
    out_proj: Tensor,
    out_bias: Tensor | None,
    A: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    softplus: bool,
    sources: Sequence[Source] = (Source(), Source(), Source()),
    eps: float = 0,
) -> Tensor:
    """The result as (batch * length, model). `sources` are those of delta, B and C."""
    x, z = laid_as_matrix(xz).chunk(2, 1)
    u = steps.conv(x, conv_weight, conv_bias, activation="silu")
    projected, rank = x_proj @ as_matrix(u), dt_proj.shape[1]
    rows = A.shape[1] * (2 if A.is_complex() else 1)

    def select(source: Source, matrix: Tensor, is_complex: bool) -> Tensor:
        if source.given is not None:
            return source.given
        if source.bias is not None:
            matrix = matrix + source.bias.to(matrix.dtype)[:, None]
        if source.rms_weight is not None:
            matrix = steps.rms_norm(matrix.t(), source.rms_weight, None, eps=eps).t().contiguous()
        sequences = as_sequences(matrix, u)
        # The real and imaginary parts of a state are neighbouring rows here, and neighbouring steps there.
        return sequences.unflatten(1, (-1, 2)).mT.flatten(2) if is_complex else sequences

    delta = select(sources[0], dt_proj @ projected[:rank], False)
    B = select(sources[1], projected[rank : rank + rows], A.is_complex())
    C = select(sources[2], projected[projected.shape[0] - rows :], A.is_complex())
    gated = steps.scan(u, delta, A, B, C, D, z, delta_bias, softplus)[0]
    return functional.linear(as_matrix(gated).t(), out_proj, out_bias)


def _scan_inputs(u: Tensor, projected: Tensor, dt_proj: Tensor, A: Tensor) -> tuple[Tensor, ...]:
    """u, delta, A, B and C, from x_proj's result."""
    low_rank, B, C = projected.split_with_sizes([dt_proj.shape[1], A.shape[1], A.shape[1]])
    return u, as_sequences(dt_proj @ low_rank, u), A, as_sequences(B, u), as_sequences(C, u)


def _gradients(saved: Sequence[Any], softplus: bool, needs: Sequence[bool], dout: Tensor) -> Sequence[Any]:
    xz, conv_weight, conv_bias, x_proj, dt_proj, out_proj, _, A, D, delta_bias, projected, checkpoints = saved
    dxz, dprojected, rank = torch.empty_like(xz), torch.empty_like(projected), dt_proj.shape[1]
    (x, z), (dx, dz), dout = xz.chunk(2, 1), dxz.chunk(2, 1), dout.t()
    dlow_rank, dB, dC = dprojected.split_with_sizes([rank, A.shape[1], A.shape[1]])
    u = causal_conv1d_fwd_function(x, conv_weight, conv_bias, None, None, None, True)
    du, ddelta, dA, _, _, dD, _, ddelta_bias, gated = scan.backward.run(
        *_scan_inputs(u, projected, dt_proj, A),
        *(D, z, delta_bias, softplus, as_sequences(out_proj.t() @ dout, u), checkpoints, needs[5]),
        db=as_sequences(dB, u),
        dc=as_sequences(dC, u),
        dz=dz,
    )
    ddelta = as_matrix(ddelta)
    torch.mm(dt_proj.t(), ddelta, out=dlow_rank)
    du = as_sequences(as_matrix(du).addmm_(x_proj.t(), dprojected), u)
    _, dconv_weight, dconv_bias, _ = causal_conv1d_bwd_function(
        x, conv_weight, conv_bias, du, None, None, None, dx, False, True
    )
    return (
        *(dxz, dconv_weight, dconv_bias),
        dprojected @ as_matrix(u).t() if needs[3] else None,
        ddelta @ projected[:rank].t() if needs[4] else None,
        dout @ as_matrix(gated).t() if needs[5] else None,
        dout.sum(1) if needs[6] else None,
        *(dA, dD, ddelta_bias),
    )


class MambaInner(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        *inputs, ctx.options = args
        xz, conv_weight, conv_bias, x_proj, dt_proj, out_proj, out_bias, A, D, delta_bias = inputs
        x, z = xz.chunk(2, 1)
        u = causal_conv1d_fwd_function(x, conv_weight, conv_bias, None, None, None, True)
        projected = x_proj @ as_matrix(u)
        gated, _, _, checkpoints = scan.forward.run(
            *_scan_inputs(u, projected, dt_proj, A), D, z, delta_bias, ctx.options, False, False, True, None
        )
        ctx.save_for_backward(*inputs, projected, checkpoints)
        return functional.linear(as_matrix(gated).t(), out_proj, out_bias)

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        return _fusion.differentiate(ctx, _gradients, functools.partial(unfused, KERNELS), 10, dout)


fused: Callable[..., Tensor] = quick_apply(MambaInner)
