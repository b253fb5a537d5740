"""The gated MLP of a block."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


class GatedMLP(nn.Module):
    """fc2(up * activation(gate)), where fc1 gives up and then gate."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Callable[[Tensor], Tensor] = nn.functional.silu,
        bias: bool = False,
        multiple_of: int = 128,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        wanted = 8 * in_features // 3 if hidden_features is None else hidden_features
        hidden = math.ceil(wanted / multiple_of) * multiple_of
        self.fc1 = nn.Linear(in_features, 2 * hidden, bias, device, dtype)
        self.activation = activation
        self.fc2 = nn.Linear(
            hidden, in_features if out_features is None else out_features, bias, device, dtype
        )

    def forward(self, x: Tensor) -> Tensor:
        up, gate = self.fc1(x).chunk(2, -1)
        out: Tensor = self.fc2(up * self.activation(gate))
        return out
