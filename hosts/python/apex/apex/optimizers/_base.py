"""What the fused optimizers share: the lists that an op takes, and PyTorch's optimizer contract."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Container, Iterator
from typing import Any, ClassVar, NamedTuple, Optional

import kiln
import torch
from apex.optimizers._lists import Group, State, StateFinder, column, partition, with_grads
from apex.optimizers._shards import dtensor_type, local_shards
from kiln.torch import DISPATCHER, route
from torch import Tensor

Closure = Optional[Callable[[], Any]]

MASTER = "master_param"


class Batch(NamedTuple):
    """The arguments of one call: the gradients, what takes the step, and then each kind of state."""

    lists: list[list[Tensor]]
    copies: list[Tensor] | None  # the parameters, if master weights take the step


def evaluate(closure: Closure) -> Any:
    if closure is None:
        return None
    with torch.enable_grad():
        return closure()


class FusedOptimizer(torch.optim.Optimizer):
    """zero_grad is PyTorch's, so `set_grad_none` has no effect. Neither has it in Apex, which without it
    calls PyTorch's, and that too has dropped the gradients since 2.0."""

    _state_keys: ClassVar[tuple[str, ...]]  # in the order in which the op takes them
    _attributes: ClassVar[tuple[str, ...]]  # what a copy or a pickle needs beside the groups and the state
    _counts_steps: ClassVar[bool] = True
    _is_elementwise: ClassVar[bool] = True  # so a shard can be stepped alone
    _shown_masters: list[Group] | None = None
    _has_repeats = False

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return param.dtype

    def _has_master(self, param: Tensor) -> bool:
        return False

    def _settle(self, group: Group) -> None:
        """Puts the values of a new or loaded group in the form that `step` needs."""
        for key, kind in (("lr", float), ("step", int)):
            if isinstance(group.get(key), Tensor) and not isinstance(self.defaults.get(key), Tensor):
                group[key] = kind(group[key])

    @functools.cached_property
    def _dummy_overflow_buf(self) -> Tensor:
        """The flag, under the name that subclasses of Apex's optimizers use."""
        device = next((p.device for group in self.param_groups for p in group["params"]), None)
        return torch.zeros(1, dtype=torch.int32, device=device)

    def __getstate__(self) -> dict[str, Any]:
        self._adopt_shown_masters()
        ours = {name: getattr(self, name) for name in (*self._attributes, "_has_repeats")}
        return {**super().__getstate__(), **ours}

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        params = self.param_groups[-1]["params"]
        self._has_repeats |= len(set(params)) < len(params)

    # ---- Steps ----

    def _distinct_params(self, group: Group) -> list[Tensor]:
        """A tied weight that is listed twice takes one step. It stays listed, so that checkpoints match."""
        params: list[Tensor] = group["params"]
        return list(dict.fromkeys(params)) if self._has_repeats else params

    def _explain(self, tensors: list[Tensor]) -> None:
        """Raises if the tensors have a fault that an optimizer can name better than an op."""
        name = type(self).__name__
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise RuntimeError(f"{name} does not support sparse gradients")
        if not self._is_elementwise and any(isinstance(tensor, dtensor_type()) for tensor in tensors):
            raise RuntimeError(f"{name} does not support DTensors: it needs the norms of whole tensors")
        if len(devices := sorted({str(tensor.device) for tensor in tensors})) > 1:
            raise RuntimeError(f"{name}: the tensors are not on the same device, but on {', '.join(devices)}")
        if odd := [tensor.dtype for tensor in tensors if not tensor.is_floating_point()]:
            raise RuntimeError(f"{name} supports real floating-point parameters, but one is {odd[0]}")

    def _call(self, op: Callable[..., Any], grads: list[Tensor], *args: Any) -> Any:
        try:
            return op(grads, *args)
        except kiln.KilnError:
            self._explain(grads)
            raise

    @contextlib.contextmanager
    def _forgetting_on_error(self, new_params: list[Tensor]) -> Iterator[None]:
        """For rules whose first step differs: state left by a refused step would pass for a step taken."""
        try:
            yield
        except RuntimeError:
            for param in new_params:
                self.state.pop(param, None)
            raise

    @torch.no_grad()
    def _start_state(self, params: list[Tensor], keys: tuple[str, ...]) -> None:
        for param in params:
            state = self.state[param]
            for key in keys:
                if key == MASTER and key not in state:
                    state[key] = param.to(torch.float32, copy=True)
                elif key not in state:
                    state[key] = torch.zeros_like(param, dtype=self._state_dtype(param))

    def _batch(
        self, params: list[Tensor], grads: list[Tensor], states: list[State], has_masters: bool = False
    ) -> Batch:
        """Gathered anew at each step, since users may replace any of these tensors."""
        keys = (MASTER, *self._state_keys) if has_masters else self._state_keys
        try:
            kept = [column(states, key) for key in keys]
        except KeyError:
            self._explain(grads)
            self._start_state(params, keys)
            kept = [column(states, key) for key in keys]
        if self._is_elementwise and route(*params) == DISPATCHER:
            for param in params:
                torch.autograd.graph.increment_version(param)
            grads, kept = local_shards(grads, params, True), [local_shards(state, params) for state in kept]
            params = local_shards(params, params)
        return Batch([grads, *kept], params) if has_masters else Batch([grads, params, *kept], None)

    def _batches(self, may_have_masters: bool = False) -> list[tuple[Group, list[Batch]]]:
        """Each group, with the calls that step it."""
        self._adopt_shown_masters()
        finder, found = StateFinder(self.state), []
        for group in self.param_groups:
            params, grads = with_grads(self._distinct_params(group))
            states = finder.find(params)
            if may_have_masters:
                parts = partition(list(map(self._has_master, params)), params, grads, states)
                batches = [self._batch(part[0], part[1], part[2], has) for has, part in parts]
            else:
                batches = [self._batch(params, grads, states)] if params else []
            found.append((group, batches))
        return found

    # ---- Master weights as Apex shows them: lists that users read, and edit to restore a checkpoint ----

    def _shown_master(self, param: Tensor) -> Tensor | None:
        if not self._has_master(param):
            return None
        # Subclasses take state that is not empty to be complete.
        self._start_state([param], (MASTER, *self._state_keys))
        master: Tensor = self.state[param][MASTER]
        return master

    def _show_masters(self) -> list[Group]:
        if self._shown_masters is None:
            self._shown_masters = []
        for group in self.param_groups[len(self._shown_masters) :]:
            self._shown_masters.append({"params": list(map(self._shown_master, group["params"]))})
        return self._shown_masters

    def _adopt_shown_masters(self) -> None:
        for group, shown in zip(self.param_groups, self._shown_masters or ()):
            for param, master in zip(group["params"], shown["params"]):
                if master is not None and self._has_master(param):
                    self.state[param][MASTER] = master

    # ---- Checkpoints ----

    def state_dict(self) -> dict[str, Any]:
        self._adopt_shown_masters()
        saved: dict[str, Any] = super().state_dict()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a checkpoint of this class, of Apex's, or of its counterpart in torch.optim."""
        # PyTorch rounds all state to its parameter's dtype. These hooks run inside the user's, so they see
        # the checkpoint as PyTorch does, and put the state right before anyone looks at it.
        loaded: list[dict[str, Any]] = []
        own = weakref.WeakValueDictionary(
            (id(value), value)
            for state in self.state.values()
            for value in state.values()
            if isinstance(value, Tensor)
        )
        with (
            self.register_load_state_dict_pre_hook(lambda _, saved: loaded.append(self._accept(saved))),
            self.register_load_state_dict_post_hook(lambda _: self._restore(loaded[0], own), prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _accept(self, saved: dict[str, Any]) -> dict[str, Any]:
        for option in ("amsgrad", "maximize", "lr_decay"):
            if any(group.get(option) for group in saved["param_groups"]):
                raise ValueError(
                    f"the checkpoint uses {option}, which {type(self).__name__} does not support"
                )
        return saved

    @torch.no_grad()
    def _restore(self, saved: dict[str, Any], own: Container[int]) -> None:
        """Copies the tensors, except those whose id is in `own`. Distributed checkpointing loads into the
        optimizer's tensors and hands them back, and there may be no room for a second set."""
        self._shown_masters = None
        for group, saved_group in zip(self.param_groups, saved["param_groups"]):
            steps = []
            for param, index in zip(group["params"], saved_group["params"]):
                state, saved_state = self.state.get(param, {}), saved["state"].get(index, {})
                for key in (*self._state_keys, MASTER):
                    state.pop(key, None)
                    value = saved_state.get(key)
                    if value is not None and (key != MASTER or self._has_master(param)):
                        dtype = torch.float32 if key == MASTER else self._state_dtype(param)
                        state[key] = value.to(param.device, dtype, copy=id(value) not in own)
                if "step" in state and self._counts_steps:
                    steps.append(int(state.pop("step")))
            if steps:  # DeepSpeed's FusedAdam counts there, and leaves the group's at 0
                group["step"] = max(*steps, int(group.get("step", 0)))
            for key, default in self.defaults.items():
                if key != "differentiable":  # not ours: loading has just added it to the defaults
                    group.setdefault(key, default)
            self._settle(group)
