"""Mamba-2 from the convolution to the output projection.

A row of zxbcdt is [the MLP's gate and input, z, x, B, C, dt]. The kernels read each part in place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.nn import functional

import torch
from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref
from causal_conv1d.cpp_functions import causal_conv1d_bwd_function, causal_conv1d_fwd_function
from kiln.torch import _gated_norm, quick_apply
from mamba_ssm.ops import _fusion, _ssd, _ssd_formula
from torch import Tensor


class Steps(NamedTuple):
    conv: Callable[..., Tensor]
    scan: Callable[..., Any]
    norm: Callable[..., Any]


KERNELS = Steps(causal_conv1d_fn, _ssd.forward, _gated_norm.forward)
PLAIN = Steps(causal_conv1d_ref, _ssd_formula.scan, _gated_norm.formula)


class Options(NamedTuple):
    heads: int
    width: int
    groups: int
    states: int
    mlp: int
    activation: str | None
    dt_min: float
    dt_max: float
    eps: float
    norm_before_gate: bool
    wants_final_states: bool

    def split_row(self, zxbcdt: Tensor) -> tuple[Tensor, ...]:
        """The MLP's part, z, the convolution's input, and dt."""
        dim = self.heads * self.width
        return zxbcdt.split_with_sizes(
            [2 * self.mlp, dim, dim + 2 * self.groups * self.states, self.heads], 2
        )

    def split_convolved(self, xBC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x, B and C, from (batch, channels, length)."""
        (batch, _, length), states = xBC.shape, self.groups * self.states
        x, B, C = xBC.transpose(1, 2).split_with_sizes([self.heads * self.width, states, states], 2)
        by_group = batch, length, self.groups, self.states
        return x.view(batch, length, self.heads, self.width), B.view(by_group), C.view(by_group)

    def for_scan(self, convolved: Tensor, z: Tensor | None, dt: Tensor, *inputs: Any) -> tuple[Any, ...]:
        (x, B, C), (dt_bias, A, D, initial_states, seq_idx) = self.split_convolved(convolved), inputs
        z = None if z is None else z.view(x.shape)
        return x, dt, A, B, C, D, z, dt_bias, True, self.dt_min, self.dt_max, initial_states, seq_idx

    def for_norm(self, y: Tensor, z: Tensor, weight: Tensor) -> tuple[Any, ...]:
        return (
            y,
            z,
            weight,
            None,
            self.heads * self.width // self.groups,
            self.eps,
            True,
            self.norm_before_gate,
            False,
        )


def _project(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """The caller restores the batch axis, because a view that a Function returns cannot be written to."""
    return y if weight is None else functional.linear(y.flatten(0, 1), weight, bias)


def unfused(
    steps: Steps,
    zxbcdt: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    norm_weight: Tensor | None,
    out_proj: Tensor | None,
    out_bias: Tensor | None,
    options: Options,
) -> tuple[Tensor, Tensor | None]:
    """The result, whose batch and length are one axis after a projection; and the final states if wanted."""
    mlp, z, xBC, dt = options.split_row(zxbcdt)
    convolved = steps.conv(
        xBC.transpose(1, 2), conv_weight, conv_bias, activation=options.activation, seq_idx=seq_idx
    )
    inputs = options.for_scan(
        convolved, z if norm_weight is None else None, dt, dt_bias, A, D, initial_states, seq_idx
    )
    y, final_states, _ = steps.scan(*inputs, options.wants_final_states, False)
    y = y.flatten(2)
    if norm_weight is not None:
        y = steps.norm(*options.for_norm(y, z, norm_weight), False, False)[0]
    if options.mlp:
        gate, up = mlp.chunk(2, 2)
        y = torch.cat([functional.silu(gate) * up, y], 2)
    return _project(y, out_proj, out_bias), final_states


def _convolve(xBC: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None) -> Tensor:
    return causal_conv1d_fwd_function(xBC, weight, bias, seq_idx, None, None, True)


def _gradients(
    saved: Sequence[Any], options: Options, needs: Sequence[bool], dout: Tensor, dfinal_states: Tensor | None
) -> Sequence[Any]:
    zxbcdt, conv_weight, conv_bias, dt_bias, A, D, initial_states, seq_idx, norm_weight, out_proj = saved[:10]
    y, rstd, checkpoints = saved[11:]
    dzxbcdt, dnorm_weight = torch.empty_like(zxbcdt), None
    (_, z, xBC, dt), (_, dz, dxBC, ddt) = options.split_row(zxbcdt), options.split_row(dzxbcdt)
    dy, xBC = dout if out_proj is None else (dout @ out_proj).view(y.shape), xBC.transpose(1, 2)
    if norm_weight is not None:
        dy, _, dnorm_weight, _, y = _gated_norm.backward.run(
            *options.for_norm(y, z, norm_weight), dy, None, rstd, needs[9], dz=dz
        )
    dout_proj = dout.t() @ y.flatten(0, 1) if needs[9] else None
    del y

    convolved = _convolve(xBC, conv_weight, conv_bias, seq_idx)
    dconvolved = torch.empty_like(convolved)
    dx, dB, dC = options.split_convolved(dconvolved)
    _, _, dA, _, _, dD, _, ddt_bias, dinitial_states = _ssd.backward.run(
        *options.for_scan(
            convolved, z if norm_weight is None else None, dt, dt_bias, A, D, initial_states, seq_idx
        ),
        *(dy.view(dx.shape), dfinal_states, checkpoints),
        dx=dx,
        ddt=ddt,
        db=dB,
        dc=dC,
        dz=dz.view(dx.shape) if norm_weight is None else None,
    )
    _, dconv_weight, dconv_bias, _ = causal_conv1d_bwd_function(
        xBC, conv_weight, conv_bias, dconvolved, seq_idx, None, None, dxBC.transpose(1, 2), False, True
    )
    return (
        *(dzxbcdt, dconv_weight, dconv_bias, ddt_bias, dA, dD, dinitial_states, None, dnorm_weight),
        *(dout_proj, dout.sum(0) if needs[10] else None),
    )


class Mamba2Split(torch.autograd.Function):
    """For SiLU with a norm, an output projection or both, and no MLP."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor | None]:
        *inputs, options = args
        (
            zxbcdt,
            conv_weight,
            conv_bias,
            dt_bias,
            A,
            D,
            initial_states,
            seq_idx,
            norm_weight,
            out_proj,
            out_bias,
        ) = inputs
        _, z, xBC, dt = options.split_row(zxbcdt)
        convolved = _convolve(xBC.transpose(1, 2), conv_weight, conv_bias, seq_idx)
        has_norm = norm_weight is not None
        # With z, the backward kernel computes the states again, and does not read checkpoints.
        y, final_states, checkpoints = _ssd.forward.run(
            *options.for_scan(convolved, None if has_norm else z, dt, dt_bias, A, D, initial_states, seq_idx),
            *(options.wants_final_states, has_norm),
        )
        y = y.flatten(2)
        gated, _, rstd = (
            _gated_norm.forward.run(*options.for_norm(y, z, norm_weight), False, True)
            if has_norm
            else (y, None, None)
        )
        ctx.options = options
        ctx.save_for_backward(*inputs, y, rstd, checkpoints)
        return _project(gated, out_proj, out_bias), final_states

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dfinal_states: Tensor | None) -> tuple[Tensor | None, ...]:
        return _fusion.differentiate(
            ctx, _gradients, functools.partial(unfused, KERNELS), 11, dout, dfinal_states
        )


fused: Callable[..., tuple[Tensor, Tensor | None]] = quick_apply(Mamba2Split)
