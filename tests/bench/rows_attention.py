"""Softmax and rotary embeddings."""

from importlib import import_module
from math import prod

import torch
from timing import F32, Workload, compiled, rand, row


@row("softmax.causal_fwd")
def _():
    softmax = import_module("scaled_upper_triang_masked_softmax_cuda")
    return Workload(
        bytes=3 * 32 * 2048**2,
        inputs=lambda: (rand(32, 2048, 2048),),
        call=lambda x: softmax.forward(x, 0.125),
    )


@row("softmax.masked_fwd")
def _():
    softmax = import_module("scaled_masked_softmax_cuda")
    return Workload(
        bytes=8 * 1024**2 * (16 * 4 + 1),
        inputs=lambda: (rand(8, 16, 1024, 1024), rand(8, 1, 1024, 1024) > 1),
        call=lambda x, mask: softmax.forward(x, mask, 0.125),
        peers={"compiled": compiled(lambda x, mask: (x * 0.125).masked_fill(mask, -10000.0).softmax(-1))},
    )


@row("softmax.masked_bwd")
def _():
    softmax = import_module("scaled_masked_softmax_cuda")
    return Workload(
        bytes=6 * 128 * 1024**2,
        inputs=lambda: (rand(8, 16, 1024, 1024), rand(8, 16, 1024, 1024).softmax(-1)),
        call=lambda dy, y: softmax.backward(dy, y, 0.125),
    )


@row("rope.fwd")
def _():
    rope = import_module("fused_rotary_positional_embedding")
    return Workload(
        bytes=4 * 4096 * 4 * 32 * 128,
        inputs=lambda: (rand(4096, 4, 32, 128), rand(4096, 1, 1, 128, dtype=F32)),
        call=lambda x, freqs: rope.forward(x, freqs, False),
    )


def add_softmax_neighbours(keys):
    shape = (1, 16, (1 << 22) // keys, keys)
    size = 2 * prod(shape)

    @row(f"softmax.fwd.keys{keys}", neighbour=True)
    def _():
        softmax = import_module("scaled_softmax_cuda")
        return Workload(
            bytes=2 * size,
            inputs=lambda: (rand(*shape),),
            call=lambda x: softmax.forward(x, 1.0),
            peers={"eager": lambda x: x.softmax(-1)},
        )

    @row(f"softmax.bwd.keys{keys}", neighbour=True)
    def _():
        softmax = import_module("scaled_softmax_cuda")
        return Workload(
            bytes=3 * size,
            inputs=lambda: (rand(*shape), rand(*shape)),
            call=lambda dy, y: softmax.backward(dy, y, 1.0),
            peers={"eager": lambda dy, y: torch._softmax_backward_data(dy, y, -1, y.dtype)},
        )


for keys in (64, 197, 1500, 4096, 16384, 50257, 65536):
    add_softmax_neighbours(keys)


def add_rope_neighbour(name, function, shape, tables):
    @row(f"rope.{name}", neighbour=True)
    def _():
        call = getattr(import_module("fused_rotary_positional_embedding"), function)
        return Workload(bytes=4 * prod(shape), inputs=lambda: (rand(*shape), *tables()), call=call)


def table(positions, rotary):
    return rand(positions, 1, 1, rotary, dtype=F32)


def packed_tables():
    return torch.arange(0, 16385, 512, dtype=torch.int32, device="cuda"), table(512, 128)


add_rope_neighbour("bwd", "backward", (4096, 4, 32, 128), lambda: (table(4096, 128), True))
add_rope_neighbour("partial", "forward", (4096, 4, 32, 80), lambda: (table(4096, 32), False))
add_rope_neighbour(
    "cached", "forward_cached", (4096, 4, 32, 128), lambda: (table(4096, 128), table(4096, 128), False)
)
add_rope_neighbour("thd", "forward_thd", (16384, 32, 128), packed_tables)
add_rope_neighbour("2d", "forward_2d", (16, 64, 64, 16, 64), lambda: rand(4, 1, 64, 1, 32))
