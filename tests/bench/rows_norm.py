"""LayerNorm and RMSNorm."""

from contextlib import contextmanager, nullcontext
from importlib import import_module

import torch.nn.functional as F

import torch
from timing import BF16, F32, Workload, compiled, eager_us, late, rand, row, set_fallback
from torch import nn

LIGER = "liger_kernel.ops."


def norm_rows(rows, cols, neighbour=False):
    size, shape = 2 * rows * cols, (cols,)

    def forward_inputs():
        return rand(rows, cols), rand(cols), rand(cols)

    def backward_inputs():
        stats = rand(rows, dtype=F32).abs_()
        return rand(rows, cols), stats, stats.clone(), *forward_inputs()

    def layer(x, w, b):
        return F.layer_norm(x, shape, w, b)

    def rms(x, w, _):
        return F.rms_norm(x, shape, w, 1e-5)

    def layer_backward(dy, mean, rstd, x, w, b):
        return torch.ops.aten.native_layer_norm_backward(
            dy, x, shape, mean[:, None], rstd[:, None], w, b, [True] * 3
        )

    def rms_backward(dy, _, rstd, x, w, __):
        return torch.ops.aten._fused_rms_norm_backward(dy, x, shape, rstd[:, None], w, [True] * 2)

    def liger_rms_backward(dy, _, rstd, x, w, __):
        block, warps = late(LIGER + "utils", "calculate_settings")(cols)
        return late(LIGER + "rms_norm", "rms_norm_backward")(
            dy, x, w, rstd, 0.0, 1, block, warps, False, None
        )

    liger = {
        "layer_fwd": lambda x, w, b: late(LIGER + "layer_norm", "layer_norm_forward")(x, w, b, 1e-5),
        "rms_fwd": lambda x, w, _: late(LIGER + "rms_norm", "rms_norm_forward")(x, w, 1e-5, 0.0, 1, None),
        "layer_bwd": lambda dy, mean, rstd, *xwb: late(LIGER + "layer_norm", "layer_norm_backward")(
            dy, *xwb, mean, rstd
        ),
        "rms_bwd": liger_rms_backward,
    }

    def add(op, passes, inputs, call, alternative):
        @row(f"norm.{op}.{rows}x{cols}", neighbour)
        def _():
            norm = import_module("fused_layer_norm_cuda")
            return Workload(
                bytes=passes * size,
                inputs=inputs,
                call=lambda *args: call(norm, *args),
                peers={"eager": alternative, "compiled": compiled(alternative), "liger": liger[op]},
            )

    add("layer_fwd", 2, forward_inputs, lambda n, x, w, b: n.forward_affine(x, shape, w, b, 1e-5), layer)
    add("rms_fwd", 2, forward_inputs, lambda n, x, w, _: n.rms_forward_affine(x, shape, w, 1e-5), rms)
    add(
        "layer_bwd",
        3,
        backward_inputs,
        lambda n, dy, mean, rstd, x, w, b: n.backward_affine(dy, mean, rstd, x, shape, w, b, 1e-5, False),
        layer_backward,
    )
    add(
        "rms_bwd",
        3,
        backward_inputs,
        lambda n, dy, _, rstd, x, w, __: n.rms_backward_affine(dy, rstd, x, shape, w, 1e-5, False),
        rms_backward,
    )


for rows, cols in [(524288, 128), (65536, 768), (16384, 4096), (4096, 16384)]:
    norm_rows(rows, cols)


for rows, cols in [(32768, 1152), (12000, 5120), (512, 4096), (32768, 1001), (16384, 4097), (2048, 32768)]:
    norm_rows(rows, cols, neighbour=True)


def residual_rows(kind, rows, cols):
    """A training step moves x, the residual and two results forward; then the sum, two gradients and dx."""
    size, shape, parameters = 2 * rows * cols, (cols,), 2 if kind == "layer" else 1

    def plain(x, residual, *affine):
        total = x + residual
        return getattr(F, f"{kind}_norm")(total, shape, *affine, eps=1e-5), total

    def train(forward):
        def step(dout, dsum, *inputs):
            inputs = [tensor.detach().requires_grad_() for tensor in inputs]
            return torch.autograd.grad(forward(*inputs), inputs, (dout, dsum))

        return step

    def add(op, matrices, passes, wrap):
        @row(f"residual.{kind}_{op}.{rows}x{cols}")
        def _():
            fused = getattr(import_module("kiln.torch.norm"), f"add_{kind}_norm")
            return Workload(
                bytes=passes * size,
                inputs=lambda: (*rand(matrices, rows, cols), *rand(parameters, cols)),
                call=wrap(lambda x, residual, *affine: fused(x, residual, shape, *affine)),
                peers={"eager": wrap(plain), "compiled": wrap(compiled(plain))},
            )

    add("fwd", 2, 4, lambda forward: forward)
    add("train", 4, 8, train)


residual_rows("layer", 65536, 768)
residual_rows("rms", 16384, 4096)


@row("host.rms_norm")
def _():
    module = import_module("apex.normalization").FusedRMSNorm(1024).to("cuda", BF16)
    native = torch.nn.RMSNorm(1024).to("cuda", BF16)
    return Workload(
        inputs=lambda: (rand(1, 1024),),
        call=module.requires_grad_(False),
        peers={"eager": native.requires_grad_(False)},
        timer=eager_us,
    )


@contextmanager
def as_users_have_it():
    """A small call with gradients may then take PyTorch's own op."""
    set_fallback("allow")
    yield
    set_fallback("error")


def host_row(kind, suffix, context):
    """Under autocast the parameters are fp32."""
    dtype = F32 if "autocast" in suffix else BF16

    def step(module):
        return (lambda x, dout: module(x).backward(dout)) if "train" in suffix else lambda x, _: module(x)

    @row(f"host.{kind.lower()}_norm.{suffix}")
    def _():
        classes = getattr(import_module("apex.normalization"), f"Fused{kind}Norm"), getattr(nn, f"{kind}Norm")
        ours, native = (step(each(1024).to("cuda", dtype)) for each in classes)
        return Workload(
            inputs=lambda: (rand(8, 1024, dtype=dtype).requires_grad_(), rand(8, 1024)),
            call=ours,
            peers={"eager": native},
            in_turn=True,
            context=context,
        )


for kind in "RMS", "Layer":
    host_row(kind, "train", as_users_have_it)
    host_row(kind, "train.kernel", nullcontext)
    for suffix in "autocast", "autocast.train":
        host_row(kind, suffix, lambda: torch.autocast("cuda", BF16))
