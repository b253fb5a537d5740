"""The settings of a language model, as a checkpoint's config.json holds them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class MambaConfig:
    d_model: int = 2560
    d_intermediate: int = 0  # the width of each block's MLP; 0 leaves it out
    n_layer: int = 64
    vocab_size: int = 50277
    ssm_cfg: dict[str, Any] = field(default_factory=dict)  # the mixer's arguments, and its name as "layer"
    attn_layer_idx: list[int] = field(default_factory=list)  # the layers that have MHA for a mixer
    attn_cfg: dict[str, Any] = field(default_factory=dict)  # MHA's arguments
    rms_norm: bool = True
    residual_in_fp32: bool = True
    fused_add_norm: bool = True
    pad_vocab_size_multiple: int = 8
    tie_embeddings: bool = True
