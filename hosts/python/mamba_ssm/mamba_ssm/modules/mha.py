"""The attention layer of hybrid models, on PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

import math
from typing import Any

import torch
from kiln import InvalidError
from kiln.torch import widened
from mamba_ssm.modules import _mixer
from mamba_ssm.utils.generation import InferenceParams
from torch import Tensor, nn


def _rotate(x: Tensor, positions: Tensor, rotary: int, base: float, interleaved: bool) -> Tensor:
    """Rotary embedding of the first channels of x, (batch, length, heads, width)."""
    turned = widened(x[..., :rotary])
    frequencies = base ** -(torch.arange(0, rotary, 2, device=x.device, dtype=turned.dtype) / rotary)
    angles = positions[:, :, None, None] * frequencies
    cos, sin, pair_axis = angles.cos(), angles.sin(), -1 if interleaved else -2
    real, imaginary = turned.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair_axis)
    turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], pair_axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., rotary:]], -1)


def _positions(x: Tensor, params: InferenceParams | None) -> Tensor:
    """(batch or 1, length). They come from lengths_per_sample if it is there, so that a graph can advance."""
    steps = torch.arange(x.shape[1], device=x.device)[None]
    if params is None or params.seqlen_offset == 0:
        return steps
    if params.lengths_per_sample is None:
        return steps + params.seqlen_offset
    return steps + params.lengths_per_sample[: x.shape[0], None]


def _extend(cache: Tensor, kv: Tensor, positions: Tensor, params: InferenceParams) -> Tensor:
    """Stores kv, and returns a part of the cache that holds every key so far."""
    (batch, length), row, start = kv.shape[:2], params.batch_size_offset, params.seqlen_offset
    if row + batch > cache.shape[0] or start + length > cache.shape[1]:
        raise InvalidError(
            f"the attention cache holds {cache.shape[0]} sequences of {cache.shape[1]} tokens, "
            f"but {row + batch} of {start + length} are needed"
        )
    cache = cache[row : row + batch]
    if start == 0 or params.lengths_per_sample is None:
        cache[:, start : start + length] = kv
        return cache[:, : start + length].to(kv.dtype)
    cache[torch.arange(batch, device=kv.device)[:, None], positions] = kv.to(cache.dtype)
    return cache.to(kv.dtype)


class MHA(_mixer.CachingMixer):
    """Self-attention with grouped keys. A short convolution, rotation and a parallel MLP are options."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_heads_kv: int | None = None,
        head_dim: int | None = None,
        mlp_dim: int = 0,
        qkv_proj_bias: bool = True,
        out_proj_bias: bool = True,
        softmax_scale: float | None = None,
        causal: bool = False,
        layer_idx: int | None = None,
        d_conv: int = 0,
        rotary_emb_dim: int = 0,
        rotary_emb_base: float = 10000.0,
        rotary_emb_interleaved: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.num_heads_kv = embed_dim, num_heads, num_heads_kv or num_heads
        _mixer.divide("num_heads", num_heads, "num_heads_kv", self.num_heads_kv)
        self.head_dim = head_dim or _mixer.divide("embed_dim", embed_dim, "num_heads", num_heads)
        if rotary_emb_dim % 2 or rotary_emb_dim > self.head_dim:
            raise InvalidError(
                f"rotary_emb_dim must be even and at most {self.head_dim}, but is {rotary_emb_dim}"
            )
        self.mlp_dim = 256 * math.ceil(mlp_dim / 256)
        self.softmax_scale, self.causal, self.layer_idx, self.d_conv = (
            softmax_scale,
            causal,
            layer_idx,
            d_conv,
        )
        self.rotary_emb_dim, self.rotary_emb_base = rotary_emb_dim, rotary_emb_base
        self.rotary_emb_interleaved = rotary_emb_interleaved

        channels = (num_heads + 2 * self.num_heads_kv) * self.head_dim
        self.in_proj = nn.Linear(embed_dim, channels + self.mlp_dim, qkv_proj_bias, device, dtype)
        if d_conv > 0:
            self.conv1d = _mixer.depthwise_conv(channels, d_conv, True, device=device, dtype=dtype)
        mixed = num_heads * self.head_dim + self.mlp_dim // 2
        self.out_proj = nn.Linear(mixed, embed_dim, out_proj_bias, device, dtype)

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        """The keys and values, and the convolution's state. A mask would not hide NaN, so they start as 0."""
        zeros = self.out_proj.weight.new_zeros
        kv = zeros(batch_size, max_seqlen, 2, self.num_heads_kv, self.head_dim, dtype=dtype)
        return kv, zeros(
            batch_size, self.conv1d.in_channels, self.d_conv, dtype=dtype
        ) if self.d_conv else None

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        batch, length, heads, width = q.shape
        sharing = heads // self.num_heads_kv
        if length == 1:  # the heads that share keys become rows of one query, and nothing is copied
            q, causal = q.reshape(batch, self.num_heads_kv, sharing, width).transpose(1, 2), False
        elif sharing > 1:
            k, v = k.repeat_interleave(sharing, 2), v.repeat_interleave(sharing, 2)
        out = nn.functional.scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            mask,
            is_causal=causal,
            scale=self.softmax_scale,
        )
        return (out if length == 1 else out.transpose(1, 2)).reshape(batch, length, heads * width)

    def forward(self, x: Tensor, inference_params: InferenceParams | None = None) -> Tensor:
        params, cache, conv_state = inference_params, None, None
        if params is not None:
            cache, conv_state = self._get_states_from_cache(params, x.shape[0])
        continues = params is not None and params.seqlen_offset > 0

        qkv = self.in_proj(x)
        if self.mlp_dim:
            qkv, up, gate = qkv.split(
                [qkv.shape[-1] - self.mlp_dim, self.mlp_dim // 2, self.mlp_dim // 2], -1
            )
        if continues and conv_state is not None:
            qkv = _mixer.convolve_step(self.conv1d, qkv.transpose(1, 2), conv_state, None).transpose(1, 2)
        elif self.d_conv:
            qkv = _mixer.convolve(self.conv1d, qkv.transpose(1, 2), conv_state, None).transpose(1, 2)
        heads = [self.num_heads, self.num_heads_kv, self.num_heads_kv]
        q, k, v = qkv.unflatten(-1, (-1, self.head_dim)).split(heads, 2)

        positions, mask = _positions(x, params), None
        if self.rotary_emb_dim:
            rotary = self.rotary_emb_dim, self.rotary_emb_base, self.rotary_emb_interleaved
            q, k = _rotate(q, positions, *rotary), _rotate(k, positions, *rotary)
        if params is not None and cache is not None:
            k, v = _extend(cache, torch.stack([k, v], 2), positions, params).unbind(2)
            if continues and (x.shape[1] > 1 or params.lengths_per_sample is not None):
                last_seen = positions if self.causal else positions[:, -1:]
                mask = torch.arange(k.shape[1], device=x.device) <= last_seen[:, None, :, None]

        mixed = self._attend(q, k, v, mask, self.causal and not continues)
        if self.mlp_dim:
            mixed = torch.cat([mixed, up * nn.functional.silu(gate)], -1)
        out: Tensor = self.out_proj(mixed)
        return out
