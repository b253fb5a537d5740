#!/usr/bin/env python3
"""Times the state-space workloads on whichever `mamba_ssm` and `fla` Python imports.

    build/venv/bin/python tests/bench/state_space.py --against tests/bench/state-space-h100.json
    PYTHONPATH=<the originals> python tests/bench/state_space.py --save peers.json

The method is that of yardstick.py. `train` is forward plus backward.
"""

import importlib
import math
import sys
from dataclasses import replace

import torch
import yardstick
from timing import BF16, F32, ROWS, Workload, eager_us, rand, row

TRITON_OPS, DELTA_RULE = "mamba_ssm.ops.triton.", "fla.ops.gated_delta_rule"


def uniform(low, high, *shape):
    return torch.empty(*shape, device="cuda").uniform_(low, high)


def step_bias(count):
    """A bias whose softplus is log-uniform in [0.001, 0.1], as the models start."""
    return uniform(math.log(1e-3), math.log(0.1), count).exp().expm1().log()


def public(module, function):
    return getattr(importlib.import_module(module), function)


def forward_and_train(family, name, load, inputs, gradient, read, written, neighbour=False, flops=0, exps=0):
    """Two rows for what load() returns. Training reads the inputs twice and writes their gradients."""

    @row(f"{family}.fwd.{name}", neighbour)
    def _():
        return Workload(bytes=read + written, inputs=inputs, call=load(), flops=flops, exps=exps)

    @row(f"{family}.train.{name}", neighbour)
    def _():
        forward = load()

        def step(dy, *tensors):
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            return torch.autograd.grad(forward(*leaves), leaves, dy)

        return Workload(
            bytes=3 * read + 2 * written,
            inputs=lambda: (gradient(), *inputs()),
            call=step,
            flops=3 * flops,
            exps=2 * exps,
        )


def decode_rows(family, name, build):
    """build(batch) gives a Workload."""
    for batch in 1, 64:
        row(f"{family}.{name}.batch{batch}")(lambda batch=batch: replace(build(batch), max_sets=256))
    row(f"host.{family}_{name}")(lambda: replace(build(1), bytes=0, timer=eager_us))


# Mamba-1: the selective scan


def scan_rows(name, batch, dim, length, states, groups=1, dtype=BF16, gated=True, neighbour=False):
    def load():
        scan = public("mamba_ssm.ops.selective_scan_interface", "selective_scan_fn")
        return lambda u, dt, A, B, C, D, bias, z=None: scan(u, dt, A, B, C, D, z, bias, True)

    def sequence():
        return rand(batch, dim, length, dtype=dtype)

    def inputs():
        B, C = (rand(batch, groups, states, length, dtype=dtype) for _ in "BC")
        A, gate = -uniform(1, 16, dim, states), [sequence()] if gated else []
        return sequence(), sequence(), A, B, C, rand(dim, dtype=F32), step_bias(dim), *gate

    size = batch * dim * length * dtype.itemsize
    read = (2 + gated) * size + 2 * batch * groups * states * length * dtype.itemsize + 4 * dim * (states + 2)
    exps = batch * dim * length * (states + 2 + gated)  # two for softplus, one (tanh) for SiLU
    forward_and_train("scan", name, load, inputs, sequence, read, size, neighbour, exps=exps)


scan_rows("language", 4, 5120, 2048, 16)
scan_rows("prefill", 1, 1536, 8192, 16)
scan_rows("vim", 64, 384, 197, 16)
scan_rows("vmamba", 32, 768, 3136, 1, groups=4, dtype=F32, gated=False)
scan_rows("volume", 1, 64, 500_000, 16, dtype=F32, neighbour=True)


def mamba1_update(batch, dim=5120, states=16):
    update = public(TRITON_OPS + "selective_state_update", "selective_state_update")

    def inputs():
        state, A = rand(batch, dim, states), -uniform(1, 16, dim, states)
        x, dt, z = (rand(batch, dim) for _ in range(3))
        return (
            state,
            x,
            dt,
            A,
            rand(batch, states),
            rand(batch, states),
            rand(dim, dtype=F32),
            z,
            step_bias(dim),
        )

    return Workload(
        bytes=batch * (4 * dim * states + 8 * dim + 4 * states) + 4 * dim * (states + 2),
        inputs=inputs,
        call=lambda *args: update(*args, dt_softplus=True),
    )


def mamba2_update(batch, heads=80, width=64, states=128):
    update = public(TRITON_OPS + "selective_state_update", "selective_state_update")

    def inputs():
        """What is one number for each head arrives with stride 0, as the models pass it."""
        dt = rand(batch, heads, 1).expand(-1, -1, width)
        A = (-uniform(1, 16, heads, 1, 1)).expand(-1, width, states)
        D, bias = (row[:, None].expand(-1, width) for row in (rand(heads, dtype=F32), step_bias(heads)))
        B, C = rand(batch, 1, states), rand(batch, 1, states)
        return rand(batch, heads, width, states), rand(batch, heads, width), dt, A, B, C, D, None, bias

    return Workload(
        bytes=batch * (4 * heads * width * (states + 1) + 2 * heads + 4 * states) + 12 * heads,
        inputs=inputs,
        call=lambda *args: update(*args, dt_softplus=True),
    )


decode_rows("update", "mamba1", mamba1_update)
decode_rows("update", "mamba2", mamba2_update)


# Mamba-2: the chunked scan and its gated norm


def ssd_rows(name, batch, length, heads, groups, width=64, states=128, chunk=256):
    widths = [heads * width, groups * states, groups * states]

    def load():
        scan = public(TRITON_OPS + "ssd_combined", "mamba_chunk_scan_combined")
        return lambda x, dt, A, B, C, D, bias: scan(
            x, dt, A, B, C, chunk, D=D, dt_bias=bias, dt_softplus=True
        )

    def inputs():
        """x, B and C are slices of the convolution's output."""
        x, B, C = rand(batch, length, sum(widths)).split(widths, -1)
        x, B, C = (
            x.unflatten(-1, (heads, width)),
            B.unflatten(-1, (groups, states)),
            C.unflatten(-1, (groups, states)),
        )
        return (
            x,
            rand(batch, length, heads),
            -uniform(1, 16, heads),
            B,
            C,
            rand(heads, dtype=F32),
            step_bias(heads),
        )

    tokens = batch * length
    forward_and_train(
        "ssd",
        name,
        load,
        inputs,
        lambda: rand(batch, length, heads, width),
        2 * tokens * (sum(widths) + heads),
        2 * tokens * heads * width,
        flops=4 * tokens * heads * width * states,
    )


ssd_rows("mamba2", 4, 4096, 80, 1)
ssd_rows("grouped", 1, 8192, 128, 8)
ssd_rows("short", 1, 512, 80, 1)


def gated_norm_rows(name, rows, cols, group):
    def load():
        norm = public(TRITON_OPS + "layernorm_gated", "rmsnorm_fn")
        return lambda x, w, z: norm(x, w, None, z=z, eps=1e-5, group_size=group, norm_before_gate=False)

    def matrix():
        return rand(rows, cols)

    size = 2 * rows * cols
    forward_and_train(
        "gated_norm", name, load, lambda: (matrix(), rand(cols), matrix()), matrix, 2 * size, size
    )


gated_norm_rows("mamba2", 16384, 5120, 5120)
gated_norm_rows("grouped", 8192, 8192, 1024)


# Gated DeltaNet


def delta_inputs(batch, length, heads, width):
    q, k, v = (rand(batch, length, heads, width) for _ in "qkv")
    step = torch.nn.functional.softplus(rand(batch, length, heads, dtype=F32) + step_bias(heads))
    return q, k, v, -uniform(0, 16, heads) * step, rand(batch, length, heads).sigmoid()


def delta_rows(name, batch, length, heads, width=128):
    def load():
        rule = public(DELTA_RULE, "chunk_gated_delta_rule")
        return lambda q, k, v, g, beta: rule(q, k, v, g=g, beta=beta, use_qk_l2norm_in_kernel=True)[0]

    rows = batch * length * heads
    forward_and_train(
        "gdn",
        name,
        load,
        lambda: delta_inputs(batch, length, heads, width),
        lambda: rand(batch, length, heads, width),
        rows * (6 * width + 6),
        rows * 2 * width,
        flops=6 * rows * width**2,
    )


delta_rows("long", 1, 8192, 32)
delta_rows("batched", 8, 2048, 16)
delta_rows("short", 1, 512, 32)


def delta_decode(batch, heads=32, width=128):
    rule = public(DELTA_RULE, "fused_recurrent_gated_delta_rule")
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    return Workload(
        bytes=batch * heads * (8 * width**2 + 8 * width + 6),
        inputs=lambda: (*delta_inputs(batch, 1, heads, width), rand(batch, heads, width, width, dtype=F32)),
        call=lambda q, k, v, g, beta, state: rule(q, k, v, g=g, beta=beta, initial_state=state, **options),
    )


decode_rows("update", "gdn", delta_decode)


def host_row(timed):
    """The same row in eager wall time, which for a short sequence is mostly the host's."""
    row(f"host.{timed.name}")(lambda: replace(timed.build(), bytes=0, flops=0, timer=eager_us))


for short in [each for each in ROWS if each.name.endswith(".short")]:
    host_row(short)


if __name__ == "__main__":
    sys.exit(yardstick.main(__doc__))
