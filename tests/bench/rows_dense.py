"""Dense layers."""

from importlib import import_module

import torch.nn.functional as F

import torch
from timing import F32, Workload, rand, row


def dense_rows(tokens, features, hidden):
    flops, tag = 2 * tokens * features * hidden, f"{tokens}x{features}x{hidden}"

    def add(op, products, inputs, module, function, alternative):
        @row(f"dense.{op}.{tag}")
        def _():
            call = getattr(import_module(module), function)
            return Workload(flops=products * flops, inputs=inputs, call=call, peers={"eager": alternative})

    def x():
        return rand(tokens, features)

    def h():
        return rand(tokens, hidden)

    def w(*shape):
        return rand(*shape) * 0.02

    def gelu_backward(x, gelu_in, act, w1, w2, dy):
        dh = torch.ops.aten.gelu_backward(dy @ w2, gelu_in, approximate="tanh")
        return dh @ w1, dh.T @ x, dh.sum(0), dy.T @ act, dy.sum(0)

    add(
        "linear_fwd",
        1,
        lambda: (x(), w(hidden, features), rand(hidden)),
        "fused_dense_cuda",
        "linear_bias_forward",
        F.linear,
    )
    add(
        "linear_bwd",
        2,
        lambda: (x(), w(hidden, features), h()),
        "fused_dense_cuda",
        "linear_bias_backward",
        lambda x, w, dy: (dy @ w, dy.T @ x, dy.sum(0)),
    )
    add(
        "gelu_fwd",
        2,
        lambda: (x(), w(hidden, features), rand(hidden), w(features, hidden), rand(features)),
        "fused_dense_cuda",
        "linear_gelu_linear_forward",
        lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1), approximate="tanh"), w2, b2),
    )
    add(
        "gelu_bwd",
        4,
        lambda: (x(), h(), h(), w(hidden, features), w(features, hidden), x()),
        "fused_dense_cuda",
        "linear_gelu_linear_backward",
        gelu_backward,
    )
    add(
        "wgrad",
        1,
        lambda: (x(), h(), rand(hidden, features, dtype=F32)),
        "fused_weight_gradient_mlp_cuda",
        "wgrad_gemm_accum_fp32",
        lambda x, dy, g: g.add_(dy.T @ x),
    )


dense_rows(8192, 1024, 4096)
dense_rows(4096, 4096, 16384)


def mlp_row(batch, sizes=(480, 1024, 1024, 512, 256, 1)):
    @row(f"dense.mlp_train.batch{batch}")
    def _():
        mlp = import_module("apex.mlp").MLP(list(sizes)).cuda().half()
        params = [*mlp.weights, *mlp.biases]

        def plain(x):
            for weight, bias in zip(mlp.weights, mlp.biases):
                x = F.linear(x, weight, bias).relu()
            return x

        def train(model):
            def step(x, dy):
                x = x.detach().requires_grad_()
                return torch.autograd.grad(model(x), [x, *params], dy)

            return step

        return Workload(
            flops=6 * batch * sum(a * b for a, b in zip(sizes, sizes[1:])),
            inputs=lambda: (rand(batch, sizes[0]).half(), rand(batch, sizes[-1]).half()),
            call=train(mlp),
            peers={"eager": train(plain)},
        )


mlp_row(1024)
mlp_row(32768)
