"""Softmax and rotary embeddings."""

from importlib import import_module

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
