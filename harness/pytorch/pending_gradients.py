"""Notices a trial that zeroes or clips gradients while they are only a partial sum, or still scaled."""

import logging
from typing import Any

import torch

from harness.errors import HarnessError

log = logging.getLogger("harness")


class PendingGradients:
    """Watches one gradient of each optimizer, from a backward pass to the step that uses it."""

    def __init__(self, batches_per_update: int) -> None:
        self._batches_per_update = batches_per_update
        self._kept: dict[int, torch.Tensor] = {}
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._has_warned = False

    def before_backward(self) -> None:
        if any(parameter.grad is None for parameter in self._kept.values()):
            raise self.zeroing_error()

    def after_backward(self, optimizers: list[Any]) -> None:
        firsts = {id(optimizer): _first_with_gradient(optimizer) for optimizer in optimizers}
        self._versions = {key: (x.grad, x.grad._version) for key, x in firsts.items() if x is not None}

    def at_step(self, optimizer: Any, is_due: bool, may_unscale: bool) -> None:
        gradient, version = self._versions.pop(id(optimizer), (None, 0))
        if gradient is not None and gradient._version != version and not (may_unscale or self._has_warned):
            self._has_warned = True
            log.warning(
                "the trial changes gradients between backward and step_optimizer, but there they are %s. "
                "To clip them, pass clip_grads= to step_optimizer.",
                "a sum over some batches" if self._batches_per_update > 1 else "scaled, on a GPU",
            )
        if is_due:
            # Those of all optimizers, since they may share parameters.
            self._kept.clear()
            self._versions.clear()
        elif (first := _first_with_gradient(optimizer)) is not None:
            self._kept[id(optimizer)] = first

    def zeroing_error(self) -> HarnessError:
        return HarnessError(
            f"optimizations.aggregation_frequency is {self._batches_per_update}, so the harness must zero "
            "the gradients. Leave out auto_zero_grads=False, and the trial's own zero_grad()."
        )


def _first_with_gradient(optimizer: Any) -> Any:
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return next((parameter for parameter in parameters if parameter.grad is not None), None)
