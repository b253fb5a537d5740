"""A stack of linear layers that runs as one call each way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from apex import _dense
from apex._autocast_utils import all_lowered
from kiln.torch import quick_apply
from torch import Tensor, nn

_ACTIVATIONS = ("none", "relu", "sigmoid")


class MlpFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: int, activation: int, *args: Tensor) -> Tensor:
        weights, biases = _dense.split_layers(bias, args[1:])
        out, hidden = _dense.mlp_forward.run(args[0], weights, activation, biases, True)
        # Without an activation the result is not read again, so the caller may change it in place.
        ctx.save_for_backward(out if activation else None, hidden, *args)
        ctx.bias, ctx.activation = bias, activation
        return out

    @staticmethod
    def backward(ctx: Any, grad_o: Tensor) -> tuple[Tensor | None, ...]:
        out, hidden, x, *parameters = ctx.saved_tensors
        weights, biases = _dense.split_layers(ctx.bias, parameters)
        if torch.is_grad_enabled():  # second derivatives flow through what was saved
            out, hidden = _dense.mlp_layers(x, weights, ctx.activation, biases, True)
        needs, layers = ctx.needs_input_grad[2:], len(weights)
        wanted = needs[0], any(needs[1 : 1 + layers]), any(needs[1 + layers :])
        given = x, weights, ctx.activation, grad_o if out is None else out, hidden, grad_o
        dx, dweights, dbiases = _dense.mlp_backward(*given, *wanted)
        return (
            None,
            None,
            dx,
            *(dweights or [None] * layers),
            *(dbiases or [None] * (len(parameters) - layers)),
        )


_apply = quick_apply(MlpFunction)


def _with_autograd(x: Tensor, weights: Any, activation: int, biases: Any, _: bool) -> tuple[Tensor, None]:
    return _apply(biases is not None, activation, x, *weights, *(biases or ())), None


_mlp = _dense.op("mlp_forward", _dense.mlp_layers, differentiable=_with_autograd)


def mlp_function(bias: int, activation: int, *args: Tensor) -> Tensor:
    """`args` is the input, the weights, and any biases. `activation` is 0 (none), 1 (ReLU) or 2 (sigmoid)."""
    x, *parameters = all_lowered(*args)
    weights, biases = _dense.split_layers(bias, parameters)
    return _mlp(x, weights, activation, biases, False)[0]


class MLP(nn.Module):
    """Linear layers between the widths in `mlp_sizes`, each followed by "relu", "sigmoid" or "none".

    The parameters are weight_0, bias_0, weight_1 and so on.
    """

    def __init__(self, mlp_sizes: Sequence[int], bias: bool = True, activation: str = "relu") -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise TypeError(f"activation must be 'none', 'relu' or 'sigmoid', but is {activation!r}")
        self.mlp_sizes = list(mlp_sizes)
        self.num_layers = len(mlp_sizes) - 1
        self.bias = int(bool(bias))
        self.activation = _ACTIVATIONS.index(activation)
        for i, (inputs, outputs) in enumerate(zip(mlp_sizes, mlp_sizes[1:])):
            self.register_parameter(f"weight_{i}", nn.Parameter(torch.empty(outputs, inputs)))
            if bias:
                self.register_parameter(f"bias_{i}", nn.Parameter(torch.empty(outputs)))
        self.reset_parameters()

    # Looked up at each use, because loading, replicating and functional_call all replace parameters.
    @property
    def weights(self) -> list[Tensor]:
        return [getattr(self, f"weight_{i}") for i in range(self.num_layers)]

    @property
    def biases(self) -> list[Tensor]:
        return [getattr(self, f"bias_{i}") for i in range(self.num_layers)] if self.bias else []

    def reset_parameters(self) -> None:
        for weight in self.weights:
            nn.init.xavier_normal_(weight)
        for bias in self.biases:
            nn.init.normal_(bias, std=1 / math.sqrt(max(len(bias), 1)))

    def forward(self, input: Tensor) -> Tensor:
        return mlp_function(self.bias, self.activation, input, *self.weights, *self.biases)

    def extra_repr(self) -> str:
        return f"{self.mlp_sizes}, bias={bool(self.bias)}, activation={_ACTIVATIONS[self.activation]!r}"
