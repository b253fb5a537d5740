"""Language models made of Mamba blocks."""

from __future__ import annotations

import json
import math
import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from kiln import InvalidError
from mamba_ssm.models.config_mamba import MambaConfig
from mamba_ssm.modules.block import Block, _add_norm
from mamba_ssm.modules.mamba2 import Mamba2
from mamba_ssm.modules.mamba_simple import Mamba
from mamba_ssm.modules.mha import MHA
from mamba_ssm.modules.mlp import GatedMLP
from mamba_ssm.ops.triton.layer_norm import RMSNorm
from mamba_ssm.utils.generation import GenerationMixin, InferenceParams
from mamba_ssm.utils.hf import CONFIG_NAME, WEIGHTS_NAME, load_config_hf, load_state_dict_hf
from torch import Tensor, nn

_MIXERS = {"Mamba1": Mamba, "Mamba2": Mamba2}


class CausalLMOutput(NamedTuple):
    logits: Tensor


def create_block(
    d_model: int,
    d_intermediate: int = 0,
    ssm_cfg: dict[str, Any] | None = None,
    attn_layer_idx: list[int] | None = None,
    attn_cfg: dict[str, Any] | None = None,
    norm_epsilon: float = 1e-5,
    rms_norm: bool = False,
    residual_in_fp32: bool = False,
    fused_add_norm: bool = False,
    layer_idx: int | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
) -> Block:
    placement: dict[str, Any] = {"device": device, "dtype": dtype}
    mixer: Any
    if layer_idx in (attn_layer_idx or ()):
        mixer, settings = MHA, attn_cfg or {}
    else:
        settings = dict(ssm_cfg or {})
        name = settings.pop("layer", "Mamba1")
        if name not in _MIXERS:
            raise InvalidError(f"ssm_cfg['layer'] must be 'Mamba1' or 'Mamba2', but is {name!r}")
        mixer = _MIXERS[name]
    block = Block(
        d_model,
        partial(mixer, layer_idx=layer_idx, **settings, **placement),
        partial(GatedMLP, hidden_features=d_intermediate, **placement) if d_intermediate else nn.Identity,
        partial(RMSNorm if rms_norm else nn.LayerNorm, eps=norm_epsilon, **placement),
        fused_add_norm,
        residual_in_fp32,
    )
    block.layer_idx = layer_idx  # type: ignore[assignment]
    return block


# Other projects import this by name.
@torch.no_grad()
def _init_weights(
    module: nn.Module,
    n_layer: int,
    initializer_range: float = 0.02,
    rescale_prenorm_residual: bool = True,
    n_residuals_per_layer: int = 1,
) -> None:
    """For Module.apply. What adds to the residual is scaled, so that depth does not raise its variance."""
    if isinstance(module, nn.Embedding):
        module.weight.normal_(std=initializer_range)
    elif (
        isinstance(module, nn.Linear)
        and module.bias is not None
        and not getattr(module.bias, "_no_reinit", False)
    ):
        module.bias.zero_()
    for name, child in module.named_children():
        weight = getattr(child, "weight", None)
        if rescale_prenorm_residual and name in ("out_proj", "fc2") and isinstance(weight, Tensor):
            nn.init.kaiming_uniform_(weight, a=math.sqrt(5)).div_(math.sqrt(n_residuals_per_layer * n_layer))


class MixerModel(nn.Module):
    """Maps token ids, (batch, length), to hidden states."""

    def __init__(
        self,
        d_model: int,
        n_layer: int,
        d_intermediate: int,
        vocab_size: int,
        ssm_cfg: dict[str, Any] | None = None,
        attn_layer_idx: list[int] | None = None,
        attn_cfg: dict[str, Any] | None = None,
        norm_epsilon: float = 1e-5,
        rms_norm: bool = False,
        initializer_cfg: dict[str, Any] | None = None,
        fused_add_norm: bool = False,
        residual_in_fp32: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.fused_add_norm, self.residual_in_fp32 = fused_add_norm, residual_in_fp32
        self.embedding = nn.Embedding(vocab_size, d_model, device=device, dtype=dtype)
        mixers = d_model, d_intermediate, ssm_cfg, attn_layer_idx, attn_cfg
        norms = norm_epsilon, rms_norm, residual_in_fp32, fused_add_norm
        self.layers: Any = nn.ModuleList(
            create_block(*mixers, *norms, index, device, dtype) for index in range(n_layer)
        )
        self.norm_f = (RMSNorm if rms_norm else nn.LayerNorm)(
            d_model, norm_epsilon, device=device, dtype=dtype
        )
        branches = 2 if d_intermediate else 1
        self.apply(
            partial(_init_weights, n_layer=n_layer, n_residuals_per_layer=branches, **initializer_cfg or {})
        )

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> dict[int, Any]:
        caches = (
            layer.allocate_inference_cache(batch_size, max_seqlen, dtype, **kwargs) for layer in self.layers
        )
        return dict(enumerate(caches))

    def forward(
        self, input_ids: Tensor, inference_params: InferenceParams | None = None, **mixer_kwargs: Any
    ) -> Tensor:
        branch, residual = self.embedding(input_ids), None
        for layer in self.layers:
            branch, residual = layer(branch, residual, inference_params=inference_params, **mixer_kwargs)
        return _add_norm(self.norm_f, branch, residual, self.fused_add_norm, False)[0]


class MambaLMHeadModel(nn.Module, GenerationMixin):
    def __init__(
        self,
        config: MambaConfig,
        initializer_cfg: dict[str, Any] | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        vocabulary = config.vocab_size + -config.vocab_size % config.pad_vocab_size_multiple
        self.backbone = MixerModel(
            *(config.d_model, config.n_layer, config.d_intermediate, vocabulary),
            *(config.ssm_cfg, config.attn_layer_idx, config.attn_cfg),
            rms_norm=config.rms_norm,
            initializer_cfg=initializer_cfg,
            fused_add_norm=config.fused_add_norm,
            residual_in_fp32=config.residual_in_fp32,
            device=device,
            dtype=dtype,
        )
        self.lm_head = nn.Linear(config.d_model, vocabulary, False, device, dtype)
        # Upstream draws the backbone's weights a second time, and seeded runs start from these.
        self.apply(partial(_init_weights, n_layer=config.n_layer, **initializer_cfg or {}))
        self.tie_weights()

    def tie_weights(self) -> None:
        if self.config.tie_embeddings:
            self.lm_head.weight = self.backbone.embedding.weight

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> dict[int, Any]:
        return self.backbone.allocate_inference_cache(batch_size, max_seqlen, dtype, **kwargs)

    def forward(
        self,
        input_ids: Tensor,
        position_ids: Tensor | None = None,
        inference_params: InferenceParams | None = None,
        num_last_tokens: int = 0,
        **mixer_kwargs: Any,
    ) -> CausalLMOutput:
        """The logits of every token, or of the last num_last_tokens. position_ids is not read."""
        hidden_states = self.backbone(input_ids, inference_params=inference_params, **mixer_kwargs)
        return CausalLMOutput(
            self.lm_head(hidden_states[:, -num_last_tokens:] if num_last_tokens > 0 else hidden_states)
        )

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name: str | os.PathLike[str],
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **kwargs: Any,
    ) -> MambaLMHeadModel:
        """Loads a folder that save_pretrained wrote, or such a repository on the Hugging Face Hub."""
        settings = load_config_hf(pretrained_model_name)
        if unknown := sorted(set(settings) - set(vars(MambaConfig()))):
            raise InvalidError(
                f"{pretrained_model_name}: {CONFIG_NAME} has keys that MambaConfig lacks: "
                f"{', '.join(unknown)}. If it is a checkpoint of transformers, load it with that library"
            )
        model = cls(MambaConfig(**settings), device=device, dtype=dtype, **kwargs)
        model.load_state_dict(load_state_dict_hf(pretrained_model_name, device="cpu"))
        return model

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """An earlier checkpoint in the folder stays whole until both new files are written."""
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        drafts = {name: folder / f"{name}.{os.getpid()}.partial" for name in (WEIGHTS_NAME, CONFIG_NAME)}
        try:
            drafts[CONFIG_NAME].write_text(json.dumps(vars(self.config), indent=4), encoding="utf-8")
            with drafts[WEIGHTS_NAME].open("wb") as file:
                torch.save(self.state_dict(), file)
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
