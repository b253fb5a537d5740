"""The fused functions of apex.transformer. Its parallelism is not here: Megatron-LM has that."""

from apex.transformer import functional
from apex.transformer.enums import AttnMaskType

__all__ = ["AttnMaskType", "functional"]
