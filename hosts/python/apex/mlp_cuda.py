"""Apex's MLP, without autograd.

`inputs` is the input, then the weights, then any biases. `activation` is 0 for none, 1 for ReLU or 2 for
sigmoid, and follows every layer.
"""

from __future__ import annotations

from collections.abc import Sequence

from apex import _dense
from torch import Tensor


def forward(use_bias: int, activation: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The result, and what `backward` needs of the hidden layers."""
    weights, biases = _dense.split_layers(use_bias, inputs[1:])
    return list(_dense.mlp_forward.run(inputs[0], weights, activation, biases, True))


def backward(
    use_bias: int, activation: int, grad_o: Tensor, fprop_outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """One gradient for each of `inputs`."""
    weights, _ = _dense.split_layers(use_bias, inputs[1:])
    out, hidden = fprop_outputs
    dx, dweights, dbiases = _dense.mlp_backward.run(
        inputs[0], weights, activation, out, hidden, grad_o, True, True, bool(use_bias)
    )
    return [dx, *dweights, *(dbiases or ())]
