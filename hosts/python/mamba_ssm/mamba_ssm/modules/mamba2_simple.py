"""Mamba-2 with fewer options, and an initial state that can be learned."""

from __future__ import annotations

import math

import torch
from mamba_ssm.modules import _mixer
from mamba_ssm.modules.mamba2 import Mamba2
from torch import Tensor


class Mamba2Simple(Mamba2):
    def __init__(
        self,
        d_model: int,
        d_state: int = 64,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: int = 2,
        headdim: int = 128,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        learnable_init_states: bool = False,
        activation: str = "swish",
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            *(d_model, d_state, d_conv, conv_init, expand, headdim, None, ngroups, A_init_range),
            *(False, True, False, dt_min, dt_max, dt_init_floor, dt_limit, bias, conv_bias),
            *(chunk_size, use_mem_eff_path, layer_idx),
            device=device,
            dtype=dtype,
        )
        self.activation, self.learnable_init_states = activation, learnable_init_states
        if learnable_init_states:
            self.init_states = _mixer.undecayed(
                torch.zeros(self.nheads, headdim, d_state, device=device, dtype=dtype)
            )
            # An optimizer's checkpoint goes by the order of parameters, and upstream has this one first.
            for name in ("dt_bias", "A_log", "D"):
                self._parameters[name] = self._parameters.pop(name)

    def forward(self, u: Tensor, seq_idx: Tensor | None = None) -> Tensor:  # type: ignore[override]
        initial_states = (
            self.init_states.expand(u.shape[0], -1, -1, -1) if self.learnable_init_states else None
        )
        inputs = self.in_proj(u), seq_idx, initial_states
        return self._fused(*inputs) if self.use_mem_eff_path else self.out_proj(self._unfused(*inputs))
