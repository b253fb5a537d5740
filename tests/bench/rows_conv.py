"""Causal conv1d."""

from importlib import import_module

import torch.nn.functional as F

import torch
from timing import BF16, F32, Workload, compiled, eager_us, late, rand, row

FLA_CONV = "fla.modules.conv.triton.ops"


def conv_rows(name, batch, dim, length, width=4, pitch=None, dtype=BF16, silu=True, packed=False, **kind):
    """`pitch` makes x channel-last: a slice of a (batch, length, pitch) projection."""

    def activations(columns):
        if pitch is None:
            return rand(batch, dim, length, dtype=dtype)
        return rand(batch, length, columns, dtype=dtype)[..., columns - dim :].transpose(1, 2)

    def inputs():
        seq_idx = None
        if packed:
            seq_idx = (torch.rand(batch, length, device="cuda") < 1 / 500).cumsum(1).int()
        return activations(pitch), rand(dim, width, dtype=dtype), rand(dim, dtype=dtype), seq_idx

    def plain(x, weight, bias, _):
        padded = F.pad(x, (width - 1, 0)).float()
        taps = (padded[..., k : k + length] * weight[:, k, None] for k in range(width))
        y = sum(taps) + bias[:, None]
        return (F.silu(y) if silu else y).to(dtype)

    def eager(x, weight, bias, _):
        y = F.conv1d(x, weight[:, None], bias, padding=width - 1, groups=dim)[..., :length]
        return F.silu(y) if silu else y

    def fla_forward(x, weight, bias, _):
        return late(FLA_CONV, "causal_conv1d_fwd")(x.mT, weight, bias, None, activation="silu")

    def fla_backward(x, weight, bias, _, dy):
        return late(FLA_CONV, "causal_conv1d_bwd")(x.mT, dy.mT, None, weight, bias, activation="silu")

    size = batch * dim * length * dtype.itemsize
    forward_peers = {} if packed else {"eager": eager, "compiled": compiled(plain)}
    backward_peers = {}
    if pitch and not packed:
        forward_peers["fla"], backward_peers["fla"] = fla_forward, fla_backward

    @row(f"conv.fwd.{name}", **kind)
    def _():
        fwd = import_module("causal_conv1d.cpp_functions").causal_conv1d_fwd_function
        return Workload(
            bytes=2 * size,
            inputs=inputs,
            call=lambda x, w, b, s: fwd(x, w, b, s, None, None, silu),
            peers=forward_peers,
        )

    @row(f"conv.bwd.{name}", **kind)
    def _():
        bwd = import_module("causal_conv1d.cpp_functions").causal_conv1d_bwd_function
        return Workload(
            bytes=3 * size,
            inputs=lambda: (*inputs(), activations(dim)),
            call=lambda x, w, b, s, dy: bwd(x, w, b, dy, s, None, None, None, False, silu),
            peers=backward_peers,
        )


conv_rows("mamba", 4, 5120, 4096)
conv_rows("mamba_fp32", 4, 5120, 2048, dtype=F32)
conv_rows("short", 256, 2048, 128)
conv_rows("odd_length", 8, 4096, 2047)
conv_rows("width3", 8, 2048, 4096, width=3, silu=False)
conv_rows("mamba2", 4, 5376, 4096, pitch=10576)
conv_rows("deltanet", 1, 8192, 8192, pitch=8192)
conv_rows("packed", 1, 4096, 16384, pitch=4096, packed=True)
conv_rows("prompt", 1, 8192, 512, pitch=8192)


def update_row(name, batch, dim, neighbour=False, **options):
    @row(name, neighbour)
    def _():
        update = import_module("causal_conv1d").causal_conv1d_update
        return Workload(
            bytes=2 * dim * (batch * 10 + 5),
            inputs=lambda: (rand(batch, dim), rand(batch, dim, 4), rand(dim, 4), rand(dim)),
            call=lambda *args: update(*args, "silu"),
            **options,
        )


update_row("conv.update.batch1", 1, 8192)
update_row("conv.update.batch256", 256, 8192)
update_row("host.conv_update", 1, 8192, timer=eager_us)


@row("host.conv_fn")
def _():
    conv = import_module("causal_conv1d").causal_conv1d_fn
    return Workload(
        inputs=lambda: (rand(1, 512, 64), rand(512, 4), rand(512)),
        call=lambda x, w, b: conv(x, w, b, activation="silu"),
        timer=eager_us,
    )


@row("host.conv_train", neighbour=True)
def _():
    conv = import_module("causal_conv1d").causal_conv1d_fn

    def train(function):
        return lambda *leaves: torch.autograd.grad(function(*leaves), leaves, leaves[0])

    def eager(x, w, b):
        return F.silu(F.conv1d(x, w[:, None], b, padding=3, groups=512)[..., :-3])

    return Workload(
        inputs=lambda: [tensor.requires_grad_() for tensor in (rand(1, 512, 64), rand(512, 4), rand(512))],
        call=train(lambda x, w, b: conv(x, w, b, activation="silu")),
        peers={"eager": train(eager)},
        timer=eager_us,
    )


@row("conv.bwd.mixed_layouts", neighbour=True)
def _():
    """Autograd may bring a contiguous dout for a channel-last x."""
    bwd = import_module("causal_conv1d.cpp_functions").causal_conv1d_bwd_function
    return Workload(
        bytes=3 * 2 * 4 * 4096 * 4096,
        inputs=lambda: (rand(4, 4096, 4096).mT, rand(4096, 4), rand(4096), rand(4, 4096, 4096)),
        call=lambda *args: bwd(*args, None, None, None, None, False, True),
    )


conv_rows("length_61", 512, 2048, 61, neighbour=True)
conv_rows("length_1001", 16, 4096, 1001, dtype=torch.float16, neighbour=True)
conv_rows("long_and_narrow", 1, 512, 131072, neighbour=True)
conv_rows("lfm2", 8, 2048, 4096, width=3, pitch=2048, silu=False, neighbour=True)
conv_rows("last_short", 128, 4096, 130, pitch=4096, neighbour=True)
conv_rows("last_uneven", 3, 6144, 3333, pitch=6144, neighbour=True)
conv_rows("last_odd_pitch", 4, 3328, 4093, pitch=6449, neighbour=True)
conv_rows("last_fp32", 2, 4096, 4096, pitch=4096, dtype=F32, neighbour=True)
conv_rows("packed_rows", 2, 4096, 8192, packed=True, neighbour=True)
update_row("conv.update.batch32", 32, 5376, neighbour=True)
