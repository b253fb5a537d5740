"""LayerNorm and RMSNorm, fused with a residual add.

This file imports nothing from mamba_ssm, so that a copy can replace its Triton namesake in a fork.
"""

from __future__ import annotations

from typing import Any

from torch.nn import functional

import torch
from kiln import InvalidError
from kiln.torch import add_layer_norm, add_rms_norm
from kiln.torch.norm import normalize
from torch import Tensor


def _plus(x: Tensor, name: str, other: Tensor | None) -> Tensor:
    """PyTorch would broadcast what the kernel refuses."""
    if other is not None and other.shape != x.shape:
        raise InvalidError(f"{name} has shape {tuple(other.shape)}, but x has {tuple(x.shape)}")
    return x if other is None else x + other


torch.fx.wrap("_plus")


def _dropped(x: Tensor, p: float, keep: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    if p == 0:
        return x, None
    keep = torch.rand(x.shape, device=x.device) >= p if keep is None else keep
    return torch.where(keep, x, 0) * (1 / (1 - p) if p < 1 else 0), keep


def _branches(
    x: Tensor,
    x1: Tensor | None,
    rowscale: Tensor | None,
    dropout_p: float,
    keep: Tensor | None = None,
    keep1: Tensor | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """What joins the residual, and the elements of x and of x1 that dropout kept."""
    if not 0 <= dropout_p <= 1:
        raise InvalidError(f"dropout_p must be between 0 and 1, but is {dropout_p}")
    if rowscale is not None:
        x = (x * rowscale.reshape(*x.shape[:-1], 1)).to(x.dtype)
    x, keep = _dropped(x, dropout_p, keep)
    if x1 is None:
        return x, keep, None
    x1, keep1 = _dropped(x1, dropout_p, keep1)
    return _plus(x, "x1", x1), keep, keep1


def _add_and_normalize(
    x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None, eps: float, rms: bool
) -> tuple[Tensor, Tensor]:
    shape = x.shape[-1:]
    if not rms:
        return add_layer_norm(x, residual, shape, weight, bias, eps)
    if bias is None:
        return add_rms_norm(x, residual, shape, weight, eps)
    total = _plus(x, "residual", residual)
    return normalize(total, shape, weight, bias, eps, True, x.dtype), total


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """The norm of total = dropout(rowscale * x) + dropout(x1) + residual, in x's dtype.

    After it come, each if asked for: the norm with weight1 and bias1, total itself (prenorm), and the two
    dropout masks. total has residual's dtype; with no residual, x's or fp32.
    """
    keep = keep1 = None
    if dropout_p or x1 is not None or rowscale is not None:
        x, keep, keep1 = _branches(x, x1, rowscale, dropout_p)
    out, total = _add_and_normalize(x, residual, weight, bias, eps, is_rms_norm)
    results: list[Tensor | None] = [out]
    if weight1 is not None:
        results.append(normalize(total, x.shape[-1:], weight1, bias1, eps, is_rms_norm, x.dtype))
    if prenorm:
        dtype = residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x.dtype
        results.append(total if total.dtype is dtype else total.to(dtype))
    if return_dropout_mask:
        results += keep, keep1
    return out if len(results) == 1 else tuple(results)


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """layer_norm_fn with is_rms_norm."""
    inputs = x, weight, bias, residual, x1, weight1, bias1, eps, dropout_p, rowscale
    return layer_norm_fn(*inputs, prenorm, residual_in_fp32, True, return_dropout_mask)


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    """layer_norm_fn, then a linear layer."""
    normal, total = layer_norm_fn(
        *(x, norm_weight, norm_bias, residual),
        eps=eps,
        prenorm=True,
        residual_in_fp32=residual_in_fp32 and prenorm,
        is_rms_norm=is_rms_norm,
    )
    out = functional.linear(normal, linear_weight, linear_bias)
    return (out, total) if prenorm else out


def _layer_norm_fwd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    residual: Tensor | None = None,
    residual_dtype: torch.dtype | None = None,
    is_rms_norm: bool = False,
) -> tuple[Tensor | None, ...]:
    """transformers 4's FalconMamba calls this, and reads the first result. The statistics are None."""
    with torch.no_grad():
        out, total = _add_and_normalize(x, residual, weight, bias, eps, is_rms_norm)
    dtype = residual.dtype if residual is not None else residual_dtype or x.dtype
    return out, None, None, None, total.to(dtype), None, None, None


def _reference(rms: bool) -> Any:
    def reference(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None = None,
        x1: Tensor | None = None,
        weight1: Tensor | None = None,
        bias1: Tensor | None = None,
        eps: float = 1e-6,
        dropout_p: float = 0.0,
        rowscale: Tensor | None = None,
        prenorm: bool = False,
        dropout_mask: Tensor | None = None,
        dropout_mask1: Tensor | None = None,
        upcast: bool = False,
    ) -> Any:
        """The same in plain PyTorch, in x's dtype or with `upcast` at least in fp32."""
        total = x.to(torch.promote_types(x.dtype, torch.float32)) if upcast else x
        total = _branches(total, x1, rowscale, dropout_p, dropout_mask, dropout_mask1)[0]
        total = total if residual is None else (total + residual).to(total.dtype)
        centered = total if rms else total - total.mean(-1, keepdim=True)
        x_hat = centered * torch.rsqrt(centered.square().mean(-1, keepdim=True) + eps)
        results = [
            (x_hat * scale if shift is None else x_hat * scale + shift).to(x.dtype)
            for scale, shift in ((weight, bias), (weight1, bias1))
            if scale is not None
        ]
        results += [total] if prenorm else []
        return results[0] if len(results) == 1 else tuple(results)

    return reference


layer_norm_ref = _reference(rms=False)
rms_norm_ref = _reference(rms=True)


class RMSNorm(torch.nn.Module):
    bias: None

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p > 0 else None
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> Any:
        return layer_norm_fn(
            *(x, self.weight, self.bias, residual),
            eps=self.eps,
            dropout_p=self.drop.p if self.training and self.drop is not None else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            is_rms_norm=True,
        )
