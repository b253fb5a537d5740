"""Writes the cases' inputs, and the results that PyTorch gets from them in double precision."""

from pathlib import Path

import numpy as np

import torch

# Values that bf16 holds exactly, so that one set of results serves every dtype.
steps = torch.arange(7 * 43, dtype=torch.float64).reshape(7, 43)
gate, up, dout = (
    (spread * torch.sin(rate * steps)).bfloat16().double() for spread, rate in [(8, 1), (2, 2.3), (1, 3.7)]
)
out = torch.nn.functional.silu(gate.requires_grad_()) * up.requires_grad_()
dgate, dup = torch.autograd.grad(out, (gate, up), dout)

folder = Path(__file__).parent / "kiln_swiglu" / "cases"
for name, tensor in {"gate": gate, "up": up, "dout": dout, "out": out, "dgate": dgate, "dup": dup}.items():
    np.save(folder / f"{name}.npy", tensor.detach().float().numpy())
