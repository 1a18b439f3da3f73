"""The modules and schedulers among a trial's attributes that it has not wrapped, such as a moving average."""

from collections.abc import Iterator
from typing import Any

import torch

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.replicas import hash_of, is_dense, parameters_of
from harness.pytorch.saved_state import must_fit
from harness.pytorch.scheduler_state import SchedulerState, is_scheduler


class Unwrapped:
    """Made once the trial is set up. Only tensors that change later are saved, so a teacher costs no room."""

    def __init__(self, trial: Any, context: PyTorchTrialContext) -> None:
        self._trial, self._context = trial, context
        wrapped = {id(each) for each in (*context.models, *(s.scheduler for s in context.lr_schedulers))}
        others = {name: value for name, value in vars(trial).items() if id(value) not in wrapped}
        self._modules = [name for name, value in others.items() if isinstance(value, torch.nn.Module)]
        self._schedulers = {name: SchedulerState(each) for name, each in others.items() if is_scheduler(each)}
        tensors = self._tensors() if context.env.rank == 0 else ()
        self._first = {(name, key): hash_of(tensor) for name, key, tensor in tensors}

    def read(self) -> dict[str, Any]:
        """On the chief."""
        modules: dict[str, dict[str, torch.Tensor]] = {}
        for name, key, tensor in self._tensors():
            if hash_of(tensor) != self._first.get((name, key)):
                modules.setdefault(name, {})[key] = tensor.detach()
        schedulers = {name: state.read() for name, state in self._schedulers.items()}
        return {"other_modules": modules, "other_schedulers": schedulers}

    def load_modules(self, checkpoint: dict[str, Any]) -> None:
        for name, changed in checkpoint.get("other_modules", {}).items():
            if name in self._modules:
                with must_fit(f"attribute {name}"):
                    getattr(self._trial, name).load_state_dict(changed, strict=False)

    def load_schedulers(self, checkpoint: dict[str, Any]) -> None:
        for name, state in checkpoint.get("other_schedulers", {}).items():
            if name in self._schedulers:
                self._schedulers[name].load(state)

    def _tensors(self) -> Iterator[tuple[str, str, torch.Tensor]]:
        """Without those that the checkpoint has anyway, as when a module is part of a wrapped one."""
        models = self._context.models
        saved = set(map(id, parameters_of(models, self._context.optimizers)))
        saved.update(id(buffer) for model in models for buffer in model.buffers())
        for name in self._modules:
            if isinstance(module := getattr(self._trial, name, None), torch.nn.Module):
                for key, value in module.state_dict(keep_vars=True).items():
                    if is_dense(value) and id(value) not in saved:
                        yield name, key, value
