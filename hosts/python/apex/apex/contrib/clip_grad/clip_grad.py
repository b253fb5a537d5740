from __future__ import annotations

from collections.abc import Iterable

import torch
from apex import _multi_tensor, _multi_tensor_formulas
from kiln.torch import DISPATCHER, route
from kiln.torch._fallback import are_allowed
from kiln.torch._writes import need_inference_mode
from torch import Tensor

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _can_fuse(grads: list[Tensor]) -> bool:
    kinds = {(grad.device, grad.dtype, grad.layout) for grad in grads}
    first = grads[0].device
    return route(*grads) != DISPATCHER and all(
        device == first and dtype in _DTYPES and layout == torch.strided for device, dtype, layout in kinds
    )


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scales the gradients by min(1, max_norm / (their norm + 1e-6)), and returns that norm.

    The Euclidean norm of plain tensors on one device is Kiln's work, and any other is PyTorch's.
    """
    parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    grads = [grad for parameter in parameters if (grad := parameter.grad) is not None]
    if not grads:
        return torch.tensor(0.0)
    if float(norm_type) != 2 or not _can_fuse(grads):
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite)
    # On the CPU, checking the gradients twice more would add a fifth to the time.
    is_plain = grads[0].is_cpu and are_allowed() and not need_inference_mode(grads)
    ops = _multi_tensor_formulas if is_plain else _multi_tensor
    norm: Tensor = ops.l2norm(grads)[0].squeeze()
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the norm of the gradients is non-finite ({norm.item()}), and nothing was "
            "clipped. With error_if_nonfinite=False, they are scaled all the same"
        )
    distinct = list({id(grad): grad for grad in grads}.values())  # a tied weight may be listed twice
    ops.scale(distinct, (float(max_norm) / (norm + 1e-6)).clamp_(max=1), distinct)
    return norm
