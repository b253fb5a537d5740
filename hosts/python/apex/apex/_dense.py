"""The dense plugin's ops, with their formulas. Compilers and tracers see PyTorch's own matrix products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch.nn import functional

import torch
from kiln import InvalidError
from kiln.torch import Op
from torch import Tensor

Result = TypeVar("Result")


def op(name: str, formula: Callable[..., Result], **options: Any) -> Op[Result]:
    return Op(f"dense.{name}", formula, inline=True, cpu_formula=True, follow_tf32=True, **options)


def split_layers(
    use_bias: int, parameters: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor] | None]:
    """An MLP's parameters are all its weights, followed by all its biases."""
    if not use_bias:
        return parameters, None
    layers, odd = divmod(len(parameters), 2)
    if odd:
        raise InvalidError(f"an MLP with biases needs two tensors for each layer, but got {len(parameters)}")
    return parameters[:layers], parameters[layers:]


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x, weight, bias)


def _linear_backward(
    x: Tensor, weight: Tensor, dout: Tensor, wants_dx: bool, wants_dweight: bool, wants_dbias: bool
) -> tuple[Any, ...]:
    return (
        dout @ weight if wants_dx else None,
        _rows(dout).T @ _rows(x) if wants_dweight else None,
        _rows(dout).sum(0) if wants_dbias else None,
    )


def gelu_layers(
    x: Tensor,
    weight1: Tensor,
    bias1: Tensor | None,
    weight2: Tensor,
    bias2: Tensor | None,
    wants_hidden: bool,
    wants_gelu_input: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    gelu_input = functional.linear(x, weight1, bias1)
    hidden = functional.gelu(gelu_input, approximate="tanh")
    return functional.linear(hidden, weight2, bias2), hidden, gelu_input


def _gelu_backward(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    hidden: Tensor,
    gelu_input: Tensor,
    dout: Tensor,
    wants_dx: bool,
    wants_dweight1: bool,
    wants_dbias1: bool,
    wants_dweight2: bool,
    wants_dbias2: bool,
) -> tuple[Any, ...]:
    dhidden, dweight2, dbias2 = _linear_backward(hidden, weight2, dout, True, wants_dweight2, wants_dbias2)
    dinput = torch.ops.aten.gelu_backward(dhidden, gelu_input, approximate="tanh")
    dx, dweight1, dbias1 = _linear_backward(x, weight1, dinput, wants_dx, wants_dweight1, wants_dbias1)
    return dx, dweight1, dweight2, dbias1, dbias2


def mlp_layers(
    x: Tensor, weights: Sequence[Tensor], activation: int, biases: Sequence[Tensor] | None, wants_hidden: bool
) -> tuple[Tensor, Any]:
    if activation not in (0, 1, 2):
        raise InvalidError(f"activation is {activation}, but must be 0 (none), 1 (ReLU) or 2 (sigmoid)")
    results = []
    for i, weight in enumerate(weights):
        x = functional.linear(x, weight, None if biases is None else biases[i])
        if activation:
            x = x.relu() if activation == 1 else x.sigmoid()
        results.append(x)
    return x, torch.cat([x.new_empty(0), *(t.flatten() for t in results[:-1])]) if wants_hidden else None


def _mlp_backward(
    x: Tensor,
    weights: Sequence[Tensor],
    activation: int,
    out: Tensor,
    hidden: Tensor,
    dout: Tensor,
    wants_dx: bool,
    wants_dweights: bool,
    wants_dbiases: bool,
) -> tuple[Any, ...]:
    shapes = [x.shape[:-1] + weight.shape[:1] for weight in weights[:-1]]
    parts = hidden.split([shape.numel() for shape in shapes])
    layers = [x, *(part.view(shape) for part, shape in zip(parts, shapes)), out]
    dweights, dbiases = [None] * len(weights), [None] * len(weights)
    for i in reversed(range(len(weights))):
        if activation:
            result = layers[i + 1]
            dout = torch.where(result <= 0, 0, dout) if activation == 1 else dout * result * (1 - result)
        wanted = wants_dx or i > 0, wants_dweights, wants_dbiases
        dout, dweights[i], dbiases[i] = _linear_backward(layers[i], weights[i], dout, *wanted)
    return dout, dweights, dbiases


def _accumulate_dweight(x: Tensor, dout: Tensor, dweight: Tensor) -> None:
    dweight.addmm_(_rows(dout).T.to(dweight.dtype), _rows(x).to(dweight.dtype))


linear = op("linear_forward", _linear, backward=_linear_backward)
linear_backward: Op[tuple[Any, ...]] = linear.backward_op
gelu_forward = op("gelu_forward", gelu_layers)  # out, hidden, gelu_input
gelu_backward = op("gelu_backward", _gelu_backward)  # dx, dweight1, dweight2, dbias1, dbias2
mlp_forward = op("mlp_forward", mlp_layers)  # out, hidden
mlp_backward = op("mlp_backward", _mlp_backward)  # dx, dweights, dbiases
accumulate_dweight = op("accumulate_dweight", _accumulate_dweight)
