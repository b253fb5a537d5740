"""What the mixers share: initial values, the short convolution, and the states kept between tokens."""

from __future__ import annotations

import math
from typing import Any

import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from kiln import InvalidError
from kiln.torch import widened
from mamba_ssm.utils.generation import InferenceParams
from torch import Tensor, nn


def undecayed(values: Tensor) -> nn.Parameter:
    """A parameter with the mark by which training scripts leave it out of weight decay."""
    parameter: Any = nn.Parameter(values)
    parameter._no_weight_decay = True
    return parameter  # type: ignore[no-any-return]


def draw_dt_bias(count: int, low: float, high: float, floor: float, **placement: Any) -> Tensor:
    """Biases whose softplus is log-uniform from low to high."""
    dt = torch.exp(torch.rand(count, **placement) * (math.log(high) - math.log(low)) + math.log(low))
    dt = dt.clamp(min=floor)
    return dt + torch.log(-torch.expm1(-dt))


def draw_a_log(heads: int, bounds: tuple[float, float], device: Any, dtype: torch.dtype | None) -> Tensor:
    if not 0 < bounds[0] <= bounds[1]:
        raise InvalidError(f"A_init_range must be positive and in rising order, but is {bounds}")
    return torch.empty(heads, dtype=torch.float32, device=device).uniform_(*bounds).log().to(dtype=dtype)


def decay_rates(a_log: Tensor) -> Tensor:
    """A. In fp16 the exponential could overflow."""
    return -torch.exp(widened(a_log))


def divide(name: str, total: int, divisor_name: str, divisor: int) -> int:
    if divisor <= 0 or total % divisor:
        raise InvalidError(f"{name} is {total}, which is not a multiple of {divisor_name}, {divisor}")
    return total // divisor


def depthwise_conv(channels: int, width: int, bias: bool, **placement: Any) -> nn.Conv1d:
    return nn.Conv1d(channels, channels, width, padding=width - 1, groups=channels, bias=bias, **placement)


def convolve(
    conv: nn.Conv1d, x: Tensor, state: Tensor | None, activation: str | None, seq_idx: Tensor | None = None
) -> Tensor:
    """Convolves whole sequences x, (batch, channels, length), and leaves their last steps in `state`."""
    if state is not None:
        width = state.shape[2]
        last = x[:, :, -width:]
        state.copy_(nn.functional.pad(last, (width - last.shape[2], 0)))
    out: Tensor = causal_conv1d_fn(x, conv.weight.squeeze(1), conv.bias, seq_idx, activation=activation)
    return out


def convolve_step(conv: nn.Conv1d, x: Tensor, state: Tensor, activation: str | None) -> Tensor:
    if x.dtype is not state.dtype:  # as under autocast. The kernel takes one dtype for both
        return convolve_step(conv, x.to(state.dtype), state, activation).to(x.dtype)
    return causal_conv1d_update(x, state, conv.weight.squeeze(1), conv.bias, activation)


def only_token(hidden_states: Tensor) -> Tensor:
    if hidden_states.dim() != 3 or hidden_states.shape[1] != 1:
        raise InvalidError(
            f"decoding takes one token at a time, (batch, 1, width), but got {tuple(hidden_states.shape)}"
        )
    return hidden_states.squeeze(1)


class CachingMixer(nn.Module):
    """A mixer that keeps its states in InferenceParams, under its layer's index."""

    layer_idx: int | None

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> Any:
        raise NotImplementedError

    # Subclasses in other projects call this by name.
    def _get_states_from_cache(
        self, inference_params: InferenceParams, batch_size: int, initialize_states: bool = False
    ) -> Any:
        if self.layer_idx is None:
            raise InvalidError(f"{type(self).__name__} needs a layer_idx to keep states in inference_params")
        cache = inference_params.key_value_memory_dict
        if self.layer_idx not in cache:
            cache[self.layer_idx] = self.allocate_inference_cache(batch_size, inference_params.max_seqlen)
        elif initialize_states:
            for state in cache[self.layer_idx]:
                state.zero_()
        return cache[self.layer_idx]
