"""Reads checkpoints from a folder, or from the Hugging Face Hub."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from kiln import InvalidError
from torch import Tensor

CONFIG_NAME = "config.json"
WEIGHTS_NAME = "pytorch_model.bin"


def _find(model_name: str | os.PathLike[str], file: str) -> Path:
    if isinstance(model_name, os.PathLike) or os.path.isdir(model_name) or os.path.isabs(model_name):
        return Path(model_name, file)
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise FileNotFoundError(
            f"{model_name} is not a folder. To fetch it from the Hugging Face Hub, install huggingface_hub"
        ) from error
    return Path(hf_hub_download(model_name, file))


def load_config_hf(model_name: str | os.PathLike[str]) -> dict[str, Any]:
    path = _find(model_name, CONFIG_NAME)
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidError(f"{path} is not JSON: {error}") from error
    if not isinstance(settings, dict):
        raise InvalidError(f"{path} must hold a JSON object")
    return settings


def load_state_dict_hf(
    model_name: str | os.PathLike[str],
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
) -> dict[str, Tensor]:
    """The tensors as they were saved. They stay on the CPU if the caller will narrow them to `dtype`."""
    location = device if dtype in (None, torch.float32) else "cpu"
    state: dict[str, Tensor] = torch.load(_find(model_name, WEIGHTS_NAME), location, weights_only=True)
    return state
