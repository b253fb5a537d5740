#!/usr/bin/env python3
"""Times the drop-ins on the CPU, in turn with the plain PyTorch that each displaces.

    build/venv/bin/python tests/bench/cpu.py

It runs with two threads, in fp32, and with fallbacks allowed, as users have it. `train` adds backward.
"""

import argparse
import inspect
import random
import re
import statistics
import time
from functools import partial

import torch.nn.functional as F

import torch
from apex import optimizers
from apex.contrib.clip_grad import clip_grad_norm_
from apex.contrib.layer_norm.layer_norm import FastLayerNormFN
from apex.fused_dense import FusedDense, FusedDenseGeluDense
from apex.mlp import MLP
from apex.normalization import FusedLayerNorm, FusedRMSNorm
from apex.transformer import functional
from apex.transformer.functional.fused_softmax import (
    scaled_masked_softmax,
    scaled_upper_triang_masked_softmax,
)
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from fla.modules import FusedRMSNormGated
from fla.ops import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from mamba_ssm import selective_scan_fn
from mamba_ssm.ops.triton.layer_norm import rms_norm_fn
from mamba_ssm.ops.triton.selective_state_update import selective_state_update
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
from torch import nn, randn


def forward_and_train(name, ours, plain, *inputs):
    def train(function):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        dout = torch.randn_like(function(*leaves))
        return lambda: function(*[leaf.detach().requires_grad_() for leaf in leaves]).backward(dout)

    yield name, *(torch.no_grad()(lambda each=each: each(*inputs)) for each in (ours, plain))
    yield f"{name}.train", train(ours), train(plain)


def plain_conv(x, weight, bias):
    return F.conv1d(x, weight[:, None], bias, padding=3, groups=len(weight))[..., : x.shape[2]]


def plain_update(x, state, weight, bias):
    steps = torch.cat([state, x], 2)
    state.copy_(steps[..., 1:])
    return F.silu(F.conv1d(steps, weight[:, None], bias, groups=len(weight))[..., -1:])


def convolutions():
    taps = randn(1024, 4), randn(1024)
    with_silu = (
        lambda *args: causal_conv1d_fn(*args, activation="silu"),
        lambda *args: F.silu(plain_conv(*args)),
    )
    yield from forward_and_train("conv", *with_silu, randn(2, 1024, 512), *taps)
    yield from forward_and_train("conv.channel_last", *with_silu, randn(2, 512, 1024).mT, *taps)
    yield from forward_and_train(
        "conv.no_activation", causal_conv1d_fn, plain_conv, randn(2, 1024, 512), *taps
    )
    step = randn(1, 4096, 1), randn(1, 4096, 4), randn(4096, 4), randn(4096)
    yield "conv.update", lambda: causal_conv1d_update(*step, "silu"), lambda: plain_update(*step)


def layers():
    for rows in 1, 64, 1024:
        x = randn(rows, 1024)
        yield from forward_and_train(f"layer_norm.{rows}", FusedLayerNorm(1024), nn.LayerNorm(1024), x)
        yield from forward_and_train(f"rms_norm.{rows}", FusedRMSNorm(1024), nn.RMSNorm(1024), x)
    x, residual, (weight, bias) = randn(256, 1024), randn(256, 1024), randn(2, 1024)
    as_megatron = (
        lambda *args: FastLayerNormFN.apply(*args, 1e-5),
        lambda x, *affine: F.layer_norm(x, (1024,), *affine),
    )
    yield from forward_and_train("layer_norm.apply", *as_megatron, x, weight, bias)
    with_residual = (
        lambda x, residual, weight: rms_norm_fn(x, weight, None, residual),
        lambda x, residual, weight: F.rms_norm(x + residual, (1024,), weight, 1e-6),
    )
    yield from forward_and_train("rms_norm.residual", *with_residual, x, residual, weight)
    x = randn(128, 512)
    plain_mlp = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
    plain_gelu = nn.Sequential(nn.Linear(512, 512), nn.GELU("tanh"), nn.Linear(512, 512))
    yield from forward_and_train("dense.gelu", FusedDenseGeluDense(512, 512, 512), plain_gelu, x)
    yield from forward_and_train("dense", FusedDense(512, 512), nn.Linear(512, 512), x)
    yield from forward_and_train("mlp", MLP([512] * 3), plain_mlp, x)


def attention():
    mask, freqs = randn(2, 1, 256, 256) > 1, randn(256, 1, 1, 64)

    def rotate(x):
        first, second = x.chunk(2, -1)
        return x * freqs.cos() + torch.cat([-second, first], -1) * freqs.sin()

    softmaxes = (
        lambda x: scaled_masked_softmax(x, mask, 0.5),
        lambda x: (x * 0.5).masked_fill(mask, -1e4).softmax(-1),
    )
    yield from forward_and_train("softmax", *softmaxes, randn(2, 8, 256, 256))
    later = torch.ones(256, 256, dtype=torch.bool).triu(1)
    causal = (
        lambda x: scaled_upper_triang_masked_softmax(x, None, 0.5),
        lambda x: (x * 0.5).masked_fill(later, -1e4).softmax(-1),
    )
    yield from forward_and_train("softmax.causal", *causal, randn(2, 8, 256, 256))
    yield from forward_and_train(
        "rope", lambda x: functional.fused_apply_rotary_pos_emb(x, freqs), rotate, randn(256, 4, 8, 64)
    )


def optimizer_steps():
    def params():
        made = [randn(shape) for shape in [(512, 512), (512,), (512,)] * 8]
        for param in made:
            param.grad = torch.randn_like(param)
        return made

    for name, ours, plain, options in (
        ("adam", optimizers.FusedAdam, torch.optim.AdamW, {"weight_decay": 0.01}),
        ("sgd", optimizers.FusedSGD, torch.optim.SGD, {"lr": 0.1, "momentum": 0.9}),
        ("adagrad", optimizers.FusedAdagrad, torch.optim.Adagrad, {}),
    ):
        yield name, ours(params(), **options).step, plain(params(), **options).step
    clipped = params()
    yield "clip_grad_norm", lambda: clip_grad_norm_(clipped, 1), lambda: nn.utils.clip_grad_norm_(clipped, 1)


def delta_rules():
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    def rule(function, **options):
        return lambda q, k, v, g, beta: function(
            q, k, v, g=g, beta=beta, use_qk_l2norm_in_kernel=True, output_final_state=True, **options
        )[0]

    def inputs(length):
        return *randn(3, 1, length, 8, 128), -torch.rand(1, length, 8), torch.rand(1, length, 8)

    chunked = chunk_gated_delta_rule, inspect.unwrap(qwen.torch_chunk_gated_delta_rule)
    yield from forward_and_train("gdn", *map(rule, chunked), *inputs(256))
    recurrent = fused_recurrent_gated_delta_rule, inspect.unwrap(qwen.torch_recurrent_gated_delta_rule)
    steps = (rule(each, initial_state=randn(1, 8, 128, 128)) for each in recurrent)
    yield next(forward_and_train("gdn.update", *steps, *inputs(1)))
    yield from forward_and_train(
        "gated_norm", FusedRMSNormGated(128), qwen.Qwen3NextRMSNormGated(128), *randn(2, 4096, 128)
    )


def state_spaces():
    from transformers.models.mamba import modeling_mamba as mamba
    from transformers.models.mamba2 import modeling_mamba2 as mamba2

    def scan(function):
        return lambda u, dt, A, B, C, D, z: function(u, dt, A, B, C, D, z, delta_softplus=True)

    def chunked(function):
        return lambda x, dt, A, B, C, D: function(x, dt, A, B, C, 64, D, dt_softplus=True)

    def updates(plain, *inputs):
        return (partial(each, *inputs, dt_softplus=True) for each in (selective_state_update, plain))

    (u, dt, z), (B, C) = randn(3, 1, 1536, 64), randn(2, 1, 16, 64)
    A, D = -torch.rand(1536, 16), randn(1536)
    scans = selective_scan_fn, inspect.unwrap(mamba.mamba_selective_scan)
    yield from forward_and_train("scan", *map(scan, scans), u, dt, A, B, C, D, z)
    step = randn(1, 1536, 16), u[..., 0], dt[..., 0], A, B[..., 0], C[..., 0], D
    yield "scan.update", *updates(inspect.unwrap(mamba.mamba_selective_state_update), *step)

    x, dt, (B, C) = randn(1, 256, 8, 64), randn(1, 256, 8), randn(2, 1, 256, 1, 64)
    A, D = -torch.rand(8), randn(8)
    scans = mamba_chunk_scan_combined, inspect.unwrap(mamba2.mamba2_chunk_scan)
    yield from forward_and_train("ssd", *map(chunked, scans), x, dt, A, B, C, D)
    dt, D = dt[:, 0, :, None].expand(1, 8, 64), D.view(8, 1).expand(8, 64)
    A = A.view(8, 1, 1).expand(8, 64, 64)
    step = randn(1, 8, 64, 64), x[:, 0], dt, A, B[:, 0], C[:, 0], D
    yield "ssd.update", *updates(inspect.unwrap(mamba2.mamba2_selective_state_update), *step)


def microseconds_in_turn(functions, seconds):
    """The lower quartile, since other work on the machine only adds."""
    times, deadline = [[] for _ in functions], time.perf_counter() + seconds
    while len(times[0]) < 8 or time.perf_counter() < deadline:
        for function, own in random.sample([*zip(functions, times)], 2):  # each leaves the heap its own way
            start = time.perf_counter()
            function()
            own.append((time.perf_counter() - start) * 1e6)
    return [statistics.quantiles(own)[0] for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", type=re.compile, help="a regular expression over row names")
    parser.add_argument("--threads", default=2, type=int)
    parser.add_argument("--seconds", default=0.5, type=float, help="how long to time each row")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for family in convolutions, layers, attention, optimizer_steps, delta_rules, state_spaces:
        for name, *functions in family():
            if args.only.search(name):
                ours, plain = microseconds_in_turn(functions, args.seconds)
                print(f"{name:26} {ours:9.0f} us  plain {plain:9.0f} us  {ours / plain:.2f}x", flush=True)


if __name__ == "__main__":
    main()
