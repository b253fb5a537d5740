"""The Mamba-1 mixer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from mamba_ssm.modules import _mixer, block
from mamba_ssm.ops._inner import as_matrix, as_sequences
from mamba_ssm.ops.selective_scan_interface import mamba_inner_fn, selective_scan_fn
from mamba_ssm.ops.triton.layer_norm import RMSNorm, layer_norm_fn, rms_norm_fn
from mamba_ssm.ops.triton.selective_state_update import selective_state_update
from mamba_ssm.utils.generation import InferenceParams
from torch import Tensor, nn

__all__ = ["Block", "Mamba", "RMSNorm", "layer_norm_fn", "rms_norm_fn"]


class Mamba(_mixer.CachingMixer):
    """Maps (batch, length, d_model) to the same shape."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | str = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dt_init not in ("constant", "random"):
            raise NotImplementedError(f"dt_init must be 'constant' or 'random', but is {dt_init!r}")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner = channels = int(expand * d_model)
        self.dt_rank = rank = math.ceil(d_model / 16) if dt_rank == "auto" else int(dt_rank)
        self.use_fast_path, self.layer_idx, self.activation = use_fast_path, layer_idx, "silu"

        # Seeded runs and optimizers' checkpoints depend on this order.
        placement: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_proj = nn.Linear(d_model, 2 * channels, bias, **placement)
        self.conv1d = _mixer.depthwise_conv(channels, d_conv, conv_bias, **placement)
        self.act = nn.SiLU()
        self.x_proj = nn.Linear(channels, rank + 2 * d_state, False, **placement)
        self.dt_proj = nn.Linear(rank, channels, True, **placement)
        with torch.no_grad():
            weight, bound = self.dt_proj.weight, dt_scale * rank**-0.5
            weight.uniform_(-bound, bound) if dt_init == "random" else weight.fill_(bound)
            self.dt_proj.bias.copy_(_mixer.draw_dt_bias(channels, dt_min, dt_max, dt_init_floor, **placement))
        self.dt_proj.bias._no_reinit = True  # type: ignore[attr-defined]
        rates = torch.arange(1, d_state + 1, dtype=torch.float32, device=device)
        self.A_log = _mixer.undecayed(rates.log().repeat(channels, 1))
        self.D = _mixer.undecayed(torch.ones(channels, device=device))
        self.out_proj = nn.Linear(channels, d_model, bias, **placement)

    def forward(self, hidden_states: Tensor, inference_params: InferenceParams | None = None) -> Tensor:
        batch, length, width = hidden_states.shape
        conv_state = ssm_state = None
        if inference_params is not None:
            conv_state, ssm_state = self._get_states_from_cache(inference_params, batch)
            if inference_params.seqlen_offset > 0:
                return self.step(hidden_states, conv_state, ssm_state)[0]

        # With the weight on the left, each channel's steps come out side by side, as the scan reads them.
        tokens, weight, bias = hidden_states.reshape(-1, width).t(), self.in_proj.weight, self.in_proj.bias
        xz = weight @ tokens if bias is None else torch.addmm(bias[:, None], weight, tokens)
        xz = xz.unflatten(1, (batch, length)).transpose(0, 1)
        A, dt_proj = _mixer.decay_rates(self.A_log), self.dt_proj
        if self.use_fast_path and inference_params is None:
            return mamba_inner_fn(
                *(xz, self.conv1d.weight, self.conv1d.bias, self.x_proj.weight, dt_proj.weight),
                *(self.out_proj.weight, self.out_proj.bias, A, None, None, self.D, dt_proj.bias),
            )

        x, z = xz.chunk(2, 1)
        x = _mixer.convolve(self.conv1d, x, conv_state, self.activation)
        projected = self.x_proj(x.transpose(1, 2)).transpose(1, 2)
        low_rank, B, C = projected.split([self.dt_rank, self.d_state, self.d_state], 1)
        delta = as_sequences(dt_proj.weight @ as_matrix(low_rank), x)
        y, last_state = selective_scan_fn(x, delta, A, B, C, self.D, z, dt_proj.bias, True, True)
        if ssm_state is not None:
            ssm_state.copy_(last_state)
        out: Tensor = self.out_proj(y.transpose(1, 2))
        return out

    def step(
        self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One token, (batch, 1, d_model). The states advance in place, and are returned after the output."""
        x, z = self.in_proj(_mixer.only_token(hidden_states)).chunk(2, 1)
        x = _mixer.convolve_step(self.conv1d, x, conv_state, self.activation)
        low_rank, B, C = self.x_proj(x).split_with_sizes([self.dt_rank, self.d_state, self.d_state], 1)
        dt, A = nn.functional.linear(low_rank, self.dt_proj.weight), _mixer.decay_rates(self.A_log)
        y = selective_state_update(ssm_state, x, dt, A, B, C, self.D, z, self.dt_proj.bias, True)
        return self.out_proj(y).unsqueeze(1), conv_state, ssm_state

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return (
            self.conv1d.weight.new_zeros(batch_size, self.d_inner, self.d_conv, dtype=dtype),
            self.dt_proj.weight.new_zeros(batch_size, self.d_inner, self.d_state, dtype=dtype),
        )


class Block(block.Block):
    """The block of mamba-ssm 1.x, which has no MLP."""

    def __init__(
        self,
        dim: int,
        mixer_cls: Callable[[int], nn.Module],
        norm_cls: Callable[[int], nn.Module] = nn.LayerNorm,
        fused_add_norm: bool = False,
        residual_in_fp32: bool = False,
    ) -> None:
        super().__init__(dim, mixer_cls, nn.Identity, norm_cls, fused_add_norm, residual_in_fp32)
        # 1.x registered the mixer first, and an optimizer's checkpoint goes by the order of parameters.
        self._modules["norm"] = self._modules.pop("norm")
