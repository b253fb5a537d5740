"""What `initialize` adds to an optimizer: unscaled gradients, skipped steps and master weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from apex.amp._amp_state import maybe_print
from apex.amp._casts import switched_casts
from apex.amp._masters import Masters
from apex.amp._scaler import LossScaler
from torch import Tensor

Method = Callable[..., Any]


class _Overflow(Exception):
    """Ends a step from inside its closure."""


def _override(optimizer: Any, name: str, method: Method) -> None:
    """`method` gets the former one first. Schedulers need a bound method, with the former's attributes."""
    former = getattr(optimizer, name)
    function = functools.wraps(getattr(former, "__func__", former))(
        lambda _, *args, **named: method(former, *args, **named)
    )
    setattr(optimizer, name, MethodType(function, optimizer))


class Stash:
    """An optimizer's `_amp_stash`, by which libraries know that it went through `initialize`."""

    def __init__(self, optimizer: Any, master_weights: bool) -> None:
        self.masters = Masters(optimizer, master_weights)
        self.overflowed: LossScaler | None = None  # which makes the next step a skip
        self._scaling: tuple[LossScaler, float] | None = None  # what the model's gradients carry now
        self._together: list[Stash] = []  # those that were given to the same `scale_loss`
        self._earlier: list[tuple[Tensor, Tensor]] = []  # parameters, with unscaled gradients set aside
        self.masters.take_from_state()
        if any(optimizer.state.values()):  # loading gives it the dtypes of the parameters as they are now
            optimizer.load_state_dict(optimizer.state_dict())
        for name in "step", "zero_grad", "state_dict", "load_state_dict":
            _override(optimizer, name, getattr(self, f"_{name}"))
        optimizer._lazy_init_maybe_master_weights = self.masters.gather  # which BERT scripts call to resume

    @property
    def all_fp16_params(self) -> list[Tensor]:
        return [param for _, param in self.masters.pairs.values()]

    @property
    def all_fp32_from_fp16_params(self) -> list[Tensor]:
        return [master for master, _ in self.masters.pairs.values()]

    # ---- Around a backward pass ----

    def start_scaling(self, scaler: LossScaler, together: list[Stash]) -> None:
        """Clears the way for scaled gradients, unless some of the same scale are there already."""
        if self._scaling == (scaler, scaler.loss_scale()):
            return
        self._settle()
        self._scaling, self._together = (scaler, scaler.loss_scale()), together
        for stepped, param in self.masters.gather():
            if stepped is param and param.grad is not None:
                self._earlier.append((param, param.grad))
            param.grad = None

    def abandon_scaling(self) -> None:
        for _, param in self.masters.gather():
            param.grad = None
        for param, grad in self._earlier:
            param.grad = grad
        self._scaling, self._earlier = None, []

    @torch.no_grad()
    def unscale(self, done: set[int]) -> None:
        """`done` has the ids of parameters that are unscaled already, since optimizers may share some."""
        if self._scaling is None:
            return
        (scaler, scale), set_aside = self._scaling, {id(param): grad for param, grad in self._earlier}
        self._scaling, self._earlier = None, []
        fresh: list[tuple[Tensor, ...]] = []
        added: list[tuple[Tensor, ...]] = []
        for stepped, param in self.masters.gather():
            if id(stepped) in done:
                continue
            done.add(id(stepped))
            grad, earlier = param.grad, set_aside.get(id(param)) if stepped is param else stepped.grad
            if grad is None:
                stepped.grad = earlier
            elif grad.is_sparse or (earlier is not None and earlier.is_sparse):
                grad = grad.to(stepped.dtype)
                scaler.unscale(scale, [(grad._values() if grad.is_sparse else grad,) * 2])
                stepped.grad = (
                    grad if earlier is None else earlier + grad if grad.is_sparse else grad + earlier
                )
            elif earlier is None:
                stepped.grad = out = grad if stepped is param else torch.empty_like(stepped)
                fresh.append((grad, out))
            else:
                added.append((grad, earlier, grad if stepped is param else earlier))
        scaler.unscale(scale, fresh)
        scaler.unscale(scale, added)

    def _settle(self) -> None:
        """Finishes a `delay_unscale` that no later `scale_loss` did."""
        if self._scaling:
            waiting = [stash for stash in self._together if stash._scaling == self._scaling]
            finish_scaling(waiting, self._scaling[0], checks_overflow=True)

    # ---- The optimizer's methods ----

    def _check_overflow(self) -> None:
        self._settle()
        if self.overflowed:
            raise _Overflow

    def _evaluate(self, closure: Callable[[], Any], losses: list[Any]) -> Any:
        self.masters.copy_to_model()
        with switched_casts(True):
            losses.append(closure())
        self._check_overflow()
        return losses[-1]

    def _step(self, step: Method, closure: Callable[[], Any] | None = None, **named: Any) -> Any:
        losses: list[Any] = [None]
        closures = [] if closure is None else [functools.partial(self._evaluate, closure, losses)]
        self.masters.follow_model()
        try:
            self._check_overflow()
            with switched_casts(False):
                losses.append(step(*closures, **named))
            self.masters.copy_to_model()
        except _Overflow:
            assert self.overflowed
            scale, self.overflowed = self.overflowed.loss_scale(), None
            maybe_print(f"Gradient overflow: the step is skipped, and the loss scale is now {scale}")
        for master, _ in self.masters.pairs.values():  # which model.zero_grad() would not reach
            master.grad = None
        return losses[-1]

    def _zero_grad(self, zero_grad: Method, *args: Any, **named: Any) -> None:
        zero_grad(*args, **named)
        self._earlier = []
        for _, param in self.masters.pairs.values():
            param.grad = None

    def _state_dict(self, state_dict: Method) -> dict[str, Any]:
        return self.masters.add_to(state_dict())

    def _load_state_dict(self, load_state_dict: Method, state_dict: dict[str, Any]) -> None:
        self.masters.gather()  # first, or the state of a new 16-bit parameter would be rounded
        load_state_dict(state_dict)
        self.masters.take_from_state()


def finish_scaling(stashes: list[Stash], scaler: LossScaler, checks_overflow: bool) -> None:
    """Unscales the gradients of one loss. If any overflowed, all these optimizers skip their next step."""
    done: set[int] = set()
    for stash in stashes:
        stash.unscale(done)
    if checks_overflow and scaler.update_scale():
        for stash in stashes:
            stash.overflowed = scaler
