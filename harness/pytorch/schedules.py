"""Puts a trial's own learning-rate schedules at the step where a checkpoint's stood."""

import copy
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.lr_scheduler import LRScheduler, step_once
from harness.pytorch.options import options_of
from harness.pytorch.scheduler_state import is_scheduler

log = logging.getLogger("harness")


class Schedules:
    """Made once the trial is set up, before anything has changed its settings."""

    def __init__(self, context: PyTorchTrialContext) -> None:
        self._optimizers, self._schedulers = list(context.optimizers), list(context.lr_schedulers)
        self._options = [copy.deepcopy(options_of(optimizer)) for optimizer in self._optimizers]
        self._states = [copy.deepcopy(each.state_dict()) for each in self._schedulers]
        kinds = [
            (type(each.scheduler).__name__, each.step_mode.name, each.frequency) for each in self._schedulers
        ]
        self._settings = repr((self._options, self._states, kinds))
        searcher = context.env.config.searcher
        length = searcher and searcher.max_length
        self._length = length and [length.batches, length.records, length.epochs]

    def description(self) -> dict[str, Any]:
        """What a later trial needs to know of these, beyond their state."""
        return {
            "first_settings": self._settings,
            "first_schedules": list(map(repr, self._states)),
            "max_length": self._length,
            "schedule_has_run_out": self._has_run_out(),
        }

    def follow_new_length(self, checkpoint: dict[str, Any]) -> None:
        """After a resume, which has brought back a T_max or the like that was made for the old length."""
        if checkpoint.get("max_length", self._length) == self._length:
            return
        changed = [
            each.scheduler.optimizer
            for each, now, then in zip(
                self._schedulers, self._states, checkpoint["first_schedules"], strict=True
            )
            if _is_by_step(each) and (repr(now) != then or not each.state.shows_all_settings)
        ]
        self._restart(changed)
        self._advance(changed, checkpoint["lr_schedulers_state_dict"])

    def take_over(self, checkpoint: dict[str, Any], has_same_optimizers: bool) -> None:
        """For a warm start, after the optimizers have loaded the source's options."""
        states = checkpoint["lr_schedulers_state_dict"]
        # A plateau's reductions belong to the source's data and metrics.
        is_known = all(each.state.shows_all_settings and not _is_plateau(each) for each in self._schedulers)
        if is_known and has_same_optimizers and checkpoint["first_settings"] == self._settings:
            for scheduler, state in zip(self._schedulers, states, strict=True):
                scheduler.load_state_dict(state)
        else:
            self._restart(self._optimizers)
            self._advance(self._optimizers, states)
        if self._schedulers and (checkpoint.get("schedule_has_run_out") or self._has_run_out()):
            log.warning("The learning-rate schedule had run out in source_checkpoint, so it starts again.")
            self._restart(self._optimizers)
            return
        for scheduler in (_last_part(each.scheduler) for each in self._schedulers):
            if (end := _end_of(scheduler)) is not None and scheduler.last_epoch > 0:
                log.warning(
                    "%s goes on from source_checkpoint's step %d, so only %d of its steps are left.",
                    type(scheduler).__name__,
                    scheduler.last_epoch,
                    end - scheduler.last_epoch,
                )

    def _restart(self, optimizers: Sequence[Any]) -> None:
        """Gives these optimizers and their schedulers what the trial's code gave them."""
        for optimizer, options in zip(self._optimizers, self._options, strict=True):
            for group, own in zip(
                optimizer.param_groups, options if optimizer in optimizers else (), strict=False
            ):
                # The source's scheduler may have left keys, such as its initial_lr.
                for key in group.keys() - own.keys() - {"params"}:
                    del group[key]
                group.update(copy.deepcopy(own))
        for scheduler, state in zip(self._schedulers, self._states, strict=True):
            if self._drives(scheduler, optimizers):
                scheduler.load_state_dict(copy.deepcopy(state))

    def _advance(self, optimizers: Sequence[Any], states: Sequence[dict[str, Any]]) -> None:
        """In turns, as training does: several schedulers may set one rate."""
        counts = [
            (each.scheduler, _steps_in(state))
            for each, state in zip(self._schedulers, states, strict=False)
            if self._drives(each, optimizers) and not _is_plateau(each)
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That the optimizer has not stepped yet.
            for step in range(max((count for _, count in counts), default=0)):
                for scheduler, count in counts:
                    if step < count:
                        step_once(scheduler)

    def _drives(self, scheduler: LRScheduler, optimizers: Sequence[Any]) -> bool:
        return getattr(scheduler.scheduler, "optimizer", self._optimizers[0]) in optimizers

    def _has_run_out(self) -> bool:
        return any(_has_run_out(each.scheduler) for each in self._schedulers)


def _is_plateau(scheduler: LRScheduler) -> bool:
    return isinstance(scheduler.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)


def _is_by_step(scheduler: LRScheduler) -> bool:
    return is_scheduler(scheduler.scheduler) and not _is_plateau(scheduler)


def _steps_in(state: dict[str, Any]) -> int:
    # A ChainedScheduler has no count of its own.
    return int(state.get("last_epoch", state.get("_schedulers", [{}])[0].get("last_epoch", 0)))


def _last_part(scheduler: Any) -> Any:
    is_sequence = isinstance(scheduler, torch.optim.lr_scheduler.SequentialLR)
    return scheduler._schedulers[-1] if is_sequence else scheduler


def _end_of(scheduler: Any) -> int | None:
    """The step from which a one-cycle schedule would raise, and a cosine would rise again."""
    end = getattr(scheduler, "total_steps", getattr(scheduler, "T_max", None))
    return end if hasattr(scheduler, "last_epoch") else None


def _has_run_out(scheduler: Any) -> bool:
    groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", [])
    is_at_zero = bool(groups) and all(group["lr"] <= 1e-9 * group.get("initial_lr", 0) for group in groups)
    last = _last_part(scheduler)
    is_at_end = (end := _end_of(last)) is not None and last.last_epoch >= end
    # A warm-up begins at zero.
    return bool(is_at_end or (is_at_zero and getattr(scheduler, "last_epoch", 1) > 0))
