"""Starts a PyTorch trial from another's checkpoint: what was learned is taken, and what is set is kept."""

import copy
import logging
import warnings
from typing import Any

import torch

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.lr_scheduler import is_at_end_of_cycle
from harness.pytorch.options import options_of
from harness.pytorch.replicas import parameters_of

log = logging.getLogger("harness")

# Options that decide which tensors an optimizer keeps for a parameter.
_STATE_SWITCHES = ("amsgrad", "centered", "momentum")


class WarmStart:
    """Made once the trial is set up, before anything has changed its settings."""

    def __init__(self, context: PyTorchTrialContext) -> None:
        self._context = context
        self._options = [copy.deepcopy(options_of(optimizer)) for optimizer in context.optimizers]
        self._schedules = [copy.deepcopy(each.state_dict()) for each in context.lr_schedulers]
        kinds = [
            (type(each.scheduler).__name__, each.step_mode.name, each.frequency)
            for each in context.lr_schedulers
        ]
        self._settings = repr((self._options, self._schedules, kinds))

    def description(self) -> dict[str, Any]:
        """What a later trial needs to know of this one, beyond its state."""
        return {"first_settings": self._settings, "optimizer_layouts": self._layouts()}

    def load_optimizers(self, checkpoint: dict[str, Any]) -> None:
        """And their schedulers."""
        context, layouts = self._context, self._layouts()
        stored = list(zip(checkpoint["optimizer_layouts"], checkpoint["optimizers_state_dict"], strict=False))
        for index, optimizer in enumerate(context.optimizers):
            if index < len(stored) and stored[index][0] == layouts[index]:
                optimizer.load_state_dict(stored[index][1])
            else:
                log.warning(
                    "optimizer %d is of another kind or has other parameters than in source_checkpoint, so "
                    "it starts without state.",
                    index + 1,
                )
        states = checkpoint["lr_schedulers_state_dict"]
        is_same = (
            checkpoint["first_settings"] == self._settings and checkpoint["optimizer_layouts"] == layouts
        )
        if is_same and all(each.state.shows_all_settings for each in context.lr_schedulers):
            for scheduler, state in zip(context.lr_schedulers, states, strict=True):
                scheduler.load_state_dict(state)
        else:
            self._set_own_settings()
            self._advance([_steps_in(state) for state in states])
        if any(_has_run_out(each.scheduler) for each in context.lr_schedulers):
            log.warning("The learning-rate schedule had run out in source_checkpoint, so it starts again.")
            self._set_own_settings()

    def _set_own_settings(self) -> None:
        for optimizer, options in zip(self._context.optimizers, self._options, strict=True):
            for group, own in zip(optimizer.param_groups, options, strict=True):
                # The source's scheduler may have left keys, such as its initial_lr.
                for key in group.keys() - own.keys() - {"params"}:
                    del group[key]
                group.update(copy.deepcopy(own))
        for scheduler, state in zip(self._context.lr_schedulers, self._schedules, strict=True):
            scheduler.load_state_dict(copy.deepcopy(state))

    def _advance(self, steps: list[int]) -> None:
        """In turns, as training does: several schedulers may set one rate."""
        schedulers = [each.scheduler for each in self._context.lr_schedulers]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That the optimizer has not stepped yet.
            for step in range(max(steps, default=0)):
                for scheduler, count in zip(schedulers, steps, strict=False):
                    is_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
                    if step < count and not is_plateau and not _is_past_its_end(scheduler):
                        scheduler.step()

    def _layouts(self) -> list[str]:
        context = self._context
        index = {
            each: number for number, each in enumerate(parameters_of(context.models, context.optimizers))
        }

        def layout(group: dict[str, Any]) -> Any:
            return [index[each] for each in group["params"]], [
                bool(group.get(key)) for key in _STATE_SWITCHES
            ]

        return [
            f"{type(each).__name__} {list(map(layout, each.param_groups))}" for each in context.optimizers
        ]


def _steps_in(state: dict[str, Any]) -> int:
    # A ChainedScheduler has no count of its own.
    return int(state.get("last_epoch", state.get("_schedulers", [{}])[0].get("last_epoch", 0)))


def _is_past_its_end(scheduler: Any) -> bool:
    """A one-cycle schedule would raise from there on, and a cosine would rise again."""
    end = getattr(scheduler, "total_steps", getattr(scheduler, "T_max", None))
    return is_at_end_of_cycle(scheduler) or (
        end is not None and bool(getattr(scheduler, "last_epoch", 0) >= end)
    )


def _has_run_out(scheduler: Any) -> bool:
    groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", [])
    is_at_zero = bool(groups) and all(group["lr"] <= 1e-9 * group.get("initial_lr", 0) for group in groups)
    # A warm-up begins at zero.
    return _is_past_its_end(scheduler) or (is_at_zero and getattr(scheduler, "last_epoch", 1) > 0)
