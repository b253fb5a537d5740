"""Multi-tensor ops and optimizers, in fp32."""

import functools
from importlib import import_module

import torch
from timing import F32, Workload, eager_us, rand, row

GPT2_LAYER = [768, 768, 768 * 2304, 2304, 768 * 768, 768, 768, 768, 768 * 3072, 3072, 3072 * 768, 768]
MODELS = {
    "gpt2": [50257 * 768, 1024 * 768, *GPT2_LAYER * 12, 768, 768],
    "lora": [16 * 4096, 16 * 4096, 16 * 1024, 16 * 14336] * 112,
    "tiny": [257 + 61 * (i % 64) for i in range(2000)],
}


def multi_tensor_row(op, model, lists, passes, call, alternative=None):
    @row(f"multi.{op}.{model}")
    def _():
        amp = import_module("amp_C")
        flag = torch.zeros(1, dtype=torch.int32, device="cuda")
        sizes = MODELS[model]
        return Workload(
            bytes=4 * passes * sum(sizes),
            inputs=lambda: [[rand(n, dtype=F32).abs_() for n in sizes] for _ in range(lists)],
            max_sets=8,
            call=lambda *tensors: call(amp, 65536, flag, list(tensors)),
            peers={"foreach": alternative} if alternative else {},
        )


@functools.cache
def ones(*shape):
    """Made by the warm-up call, so that the timed graph does not fill it."""
    return torch.ones(shape, device="cuda")


def torch_adam(g, p, m, v):
    torch._fused_adamw_(
        p,
        g,
        m,
        v,
        [],
        [ones()] * len(p),
        lr=1e-3,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.01,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )


def lamb(amp, *head):
    amp.multi_tensor_lamb(*head, 1e-3, 0.9, 0.999, 1e-6, 1, 1, 0.01, 1, 1, ones(1), 1.0, False)


for model in MODELS:
    multi_tensor_row(
        "scale",
        model,
        2,
        2,
        lambda amp, *head: amp.multi_tensor_scale(*head, 0.5),
        lambda x, _: torch._foreach_mul_(x, 0.999),
    )
    multi_tensor_row("axpby", model, 3, 3, lambda amp, *head: amp.multi_tensor_axpby(*head, 0.5, 2.0, -1))
    multi_tensor_row("l2norm", model, 1, 1, lambda amp, *head: amp.multi_tensor_l2norm(*head, True))
    multi_tensor_row(
        "adam",
        model,
        4,
        7,
        lambda amp, *head: amp.multi_tensor_adam(*head, 1e-3, 0.9, 0.999, 1e-8, 1, 1, 1, 0.01),
        torch_adam,
    )
    multi_tensor_row("lamb", model, 4, 10, lamb)


@row("host.adam_step")
def _():
    params = [torch.nn.Parameter(rand(n, dtype=F32)) for n in MODELS["tiny"][:500]]
    for param in params:
        param.grad = torch.randn_like(param)
    return Workload(
        inputs=tuple,
        call=import_module("apex.optimizers").FusedAdam(params).step,
        peers={"fused": torch.optim.AdamW(params, fused=True).step},
        timer=lambda call, sets: eager_us(call, sets, calls=20),
    )
