"""A linear layer, and two with a GELU between them."""

from __future__ import annotations

import math
from typing import Any

import torch
from apex import _dense
from apex._autocast_utils import all_lowered
from kiln.torch import OpFunction, quick_apply
from torch import Tensor, nn


class FusedDenseFunc(OpFunction):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _dense.linear.forward(ctx, input, weight, bias)


class DenseNoBiasFunc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _dense.linear(*all_lowered(input, weight), None)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = (saved.to(grad_output.dtype) for saved in ctx.saved_tensors)  # as autocast had them
        return _dense.linear_backward(input, weight, grad_output, *ctx.needs_input_grad, False)[:2]


class FusedDenseGeluDenseFunc(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight1: Tensor, bias1: Tensor | None, weight2: Tensor, bias2: Tensor | None
    ) -> Tensor:
        out, hidden, gelu_input = _dense.gelu_forward.run(input, weight1, bias1, weight2, bias2, True, True)
        # No gradient depends on the value of the last bias, so the caller may change it in place.
        ctx.save_for_backward(input, weight1, bias1, weight2, hidden, gelu_input)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight1, bias1, weight2, hidden, gelu_input = ctx.saved_tensors
        if torch.is_grad_enabled():  # second derivatives flow through what was saved
            _, hidden, gelu_input = _dense.gelu_layers(input, weight1, bias1, weight2, None, True, True)
        dx, dweight1, dweight2, dbias1, dbias2 = _dense.gelu_backward(
            input, weight1, weight2, hidden, gelu_input, grad_output, *ctx.needs_input_grad
        )
        return dx, dweight1, dbias1, dweight2, dbias2


def _gelu_formula(
    x: Tensor, weight1: Tensor, bias1: Tensor | None, weight2: Tensor, bias2: Tensor | None
) -> Tensor:
    return _dense.gelu_layers(x, weight1, bias1, weight2, bias2, False, False)[0]


_linear_gelu_linear = _dense.op(
    "gelu_forward", _gelu_formula, differentiable=quick_apply(FusedDenseGeluDenseFunc)
)


def _add_layer(module: nn.Module, suffix: str, inputs: int, outputs: int, bias: bool) -> None:
    module.register_parameter(f"weight{suffix}", nn.Parameter(torch.empty(outputs, inputs)))
    module.register_parameter(f"bias{suffix}", nn.Parameter(torch.empty(outputs)) if bias else None)


def _reset_layer(weight: Tensor, bias: Tensor | None) -> None:
    """The distribution that torch.nn.Linear starts from."""
    bound = 1 / math.sqrt(weight.shape[1]) if weight.shape[1] else 0
    nn.init.uniform_(weight, -bound, bound)
    if bias is not None:
        nn.init.uniform_(bias, -bound, bound)


class FusedDense(nn.Module):
    """input weight^T + bias."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        _add_layer(self, "", in_features, out_features, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_layer(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return _dense.linear(*all_lowered(input, self.weight, self.bias))


class FusedDenseGeluDense(nn.Module):
    """A linear layer, GELU in its tanh form, and another linear layer."""

    weight1: Tensor
    bias1: Tensor | None
    weight2: Tensor
    bias2: Tensor | None

    def __init__(
        self, in_features: int, intermediate_features: int, out_features: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.intermediate_features = intermediate_features
        self.out_features = out_features
        _add_layer(self, "1", in_features, intermediate_features, bias)
        _add_layer(self, "2", intermediate_features, out_features, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_layer(self.weight1, self.bias1)
        _reset_layer(self.weight2, self.bias2)

    def forward(self, input: Tensor) -> Tensor:
        return _linear_gelu_linear(*all_lowered(input, self.weight1, self.bias1, self.weight2, self.bias2))
