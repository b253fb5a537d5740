"""SwiGLU for PyTorch, from the source plugin in this folder."""

import torch
from kiln.torch import Op

# swiglu(gate, up) is silu(gate) * up, for CUDA tensors of one shape and dtype.
swiglu: Op[torch.Tensor] = Op("swiglu.forward", backward="swiglu.backward")
