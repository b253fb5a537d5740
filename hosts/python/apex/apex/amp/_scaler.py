"""One loss's scale, and the unscaling of its gradients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_INITIAL_SCALE = 2.0**16
_GROWTH_INTERVAL = 2000


def by_device(rows: Iterable[Sequence[Tensor]]) -> list[list[tuple[Tensor, ...]]]:
    """The columns of the rows on each device, as a multi-tensor op takes them."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[0].device].append(row)
    return [list(zip(*group)) for group in groups.values()]


def multi_tensor_ops() -> Any:
    from apex import _multi_tensor

    return _multi_tensor


class LossScaler:
    """A dynamic scale halves at each overflow, and doubles after 2,000 losses without one."""

    def __init__(
        self,
        loss_scale: float | str,
        device: torch.device,
        min_loss_scale: float | None,
        max_loss_scale: float,
    ) -> None:
        self.dynamic = loss_scale == "dynamic"
        self._loss_scale = min(_INITIAL_SCALE, max_loss_scale) if self.dynamic else float(loss_scale)
        self._min_loss_scale, self._max_loss_scale = min_loss_scale, max_loss_scale
        self._unskipped = 0
        self._overflow_buf = torch.zeros(1, dtype=torch.int32, device=device)

    def loss_scale(self) -> float:
        return self._loss_scale

    def unscale(self, scale: float, rows: list[tuple[Tensor, ...]]) -> None:
        """All rows are (grad, out), or all are (grad, earlier, out): out = grad / scale + earlier."""
        ops = multi_tensor_ops()
        for grads, *earlier, outs in by_device(rows):
            flag = self._overflow_buf.to(grads[0].device)
            if earlier:
                ops.axpby(grads, earlier[0], 1 / scale, 1.0, outs, flag, True, False)
            else:
                ops.scale(grads, 1 / scale, outs, flag)
            if flag is not self._overflow_buf:
                self._overflow_buf.copy_(flag)

    def clear_overflow_state(self) -> None:
        self._overflow_buf.zero_()

    def update_scale(self) -> bool:
        """Whether the step must be skipped. For a dynamic scale, it waits for the GPU."""
        if self.dynamic and self._overflow_buf.item():
            self.clear_overflow_state()
            self._loss_scale = max(
                self._loss_scale / 2, self._min_loss_scale or torch.finfo(torch.float32).tiny
            )
            self._unskipped = 0
            return True
        self._unskipped += 1
        if self.dynamic and self._unskipped >= _GROWTH_INTERVAL:
            self._loss_scale, self._unskipped = min(self._loss_scale * 2, self._max_loss_scale), 0
        return False
