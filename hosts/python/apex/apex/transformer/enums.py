from enum import Enum


class AttnMaskType(Enum):
    padding = 1
    causal = 2
