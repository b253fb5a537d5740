"""Master weights: the fp32 copies that an optimizer steps in place of 16-bit parameters."""

from __future__ import annotations

from typing import Any

import torch
from apex.amp._scaler import by_device, multi_tensor_ops
from torch import Tensor

# In a checkpoint, each master is among its parameter's state.
_KEY = "amp_master"


class Masters:
    def __init__(self, optimizer: Any, are_wanted: bool) -> None:
        self._optimizer, self._are_wanted = optimizer, are_wanted
        self.pairs: dict[int, tuple[Tensor, Tensor]] = {}  # a master and its parameter, by the master's id
        self._by_param: dict[int, Tensor] = {}
        self._versions: dict[int, int] = {}  # of each parameter, when it last agreed with its master

    def _adopt(self, param: Tensor) -> Tensor:
        master = self._by_param.get(id(param))
        if master is None:
            master = self._by_param[id(param)] = param.detach().float().requires_grad_()
            self.pairs[id(master)] = master, param
            if param in self._optimizer.state:
                self._optimizer.state[master] = self._optimizer.state.pop(param)
        return master

    def gather(self) -> list[tuple[Tensor, Tensor]]:
        """What the optimizer steps, each with the model's parameter, which may be the same tensor.

        A parameter that was added or unfrozen since the last call gets its master now.
        """
        found = {}
        for group in self._optimizer.param_groups:
            for index, stepped in enumerate(group["params"]):
                if self._are_wanted and stepped.element_size() == 2 and stepped.requires_grad:
                    stepped = group["params"][index] = self._adopt(stepped)
                found[id(stepped)] = self.pairs.get(id(stepped)) or (stepped, stepped)
        return list(found.values())

    @torch.no_grad()
    def follow_model(self) -> None:
        """Takes over what was loaded, broadcast or otherwise written into the model."""
        for key, (master, param) in self.pairs.items():
            if self._versions.get(key) != param._version:
                master.copy_(torch.where(master.to(param.dtype) == param, master, param))
                self._versions[key] = param._version

    def copy_to_model(self) -> None:
        for masters, params in by_device(self.pairs.values()):
            multi_tensor_ops().scale(masters, 1.0, params)
        self._versions = {key: param._version for key, (_, param) in self.pairs.items()}

    def add_to(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """A parameter that never took a step gets no entry, which optimizers would take for full state."""
        states = checkpoint["state"] = dict(checkpoint["state"])
        for group, saved in zip(self._optimizer.param_groups, checkpoint["param_groups"]):
            for master, index in zip(group["params"], saved["params"]):
                pair = self.pairs.get(id(master))
                if pair and (states.get(index) or not torch.equal(master, master.to(pair[1].dtype).float())):
                    states[index] = {**states.get(index, {}), _KEY: master.detach()}
        return checkpoint

    @torch.no_grad()
    def take_from_state(self) -> None:
        """After loading. The model may be loaded before or after, so the two meet at the next step."""
        for stepped, param in self.gather():
            saved = self._optimizer.state.get(stepped, {}).pop(_KEY, None)
            if saved is not None and stepped is not param:
                stepped.copy_(saved)
        self._versions.clear()
