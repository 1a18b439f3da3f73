"""Learning-rate schedulers, and when the harness steps them."""

import enum
import logging
from typing import Any

import torch

from harness.errors import HarnessError
from harness.pytorch.progress import Progress
from harness.pytorch.scheduler_state import SchedulerState

log = logging.getLogger("harness")


class LRScheduler:
    """A scheduler with its step mode, as `context.lr_schedulers` lists it.

    Example:
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=10)
        context.wrap_lr_scheduler(scheduler, LRScheduler.StepMode.STEP_EVERY_EPOCH)
    """

    class StepMode(enum.Enum):
        STEP_EVERY_EPOCH = 1
        STEP_EVERY_BATCH = 2
        MANUAL_STEP = 3
        STEP_EVERY_OPTIMIZER_STEP = 4

    def __init__(self, scheduler: Any, step_mode: StepMode, frequency: int = 1) -> None:
        if not isinstance(step_mode, self.StepMode):
            raise HarnessError(
                f"step_mode is {step_mode!r}, but must be a member of LRScheduler.StepMode: "
                f"{', '.join(self.StepMode.__members__)}."
            )
        if not isinstance(frequency, int) or frequency < 1:
            raise HarnessError(
                f"a scheduler's frequency is {frequency!r}, but must be a whole number from 1."
            )
        needs_metric = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        if needs_metric and step_mode is not self.StepMode.MANUAL_STEP:
            raise HarnessError(
                f"ReduceLROnPlateau needs a metric, so it cannot have {step_mode.name}. Use MANUAL_STEP, "
                "and call its step(metric) in a callback's on_validation_end."
            )
        if not hasattr(scheduler, "state_dict"):
            raise HarnessError(
                f"the scheduler is {scheduler!r}, which has no state_dict, so no checkpoint could hold it. "
                "Derive its class from torch.optim.lr_scheduler.LRScheduler."
            )
        self.scheduler, self.step_mode, self.frequency = scheduler, step_mode, frequency
        self.state = SchedulerState(scheduler)
        self._left_at: Any = None
        self._has_warned = False

    def step(self, *args: Any, **kwargs: Any) -> None:
        self.scheduler.step(*args, **kwargs)

    def step_as_due(self) -> None:
        """The harness's own step."""
        position = getattr(self.scheduler, "last_epoch", None)
        if self._left_at not in (None, position) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "the trial steps its %s itself, and so does the harness, for %s. Remove that call, or wrap "
                "it with MANUAL_STEP.",
                type(self.scheduler).__name__,
                self.step_mode.name,
            )
        step_once(self.scheduler)
        self._left_at = getattr(self.scheduler, "last_epoch", None)

    def get_last_lr(self) -> list[float]:
        return list(self.scheduler.get_last_lr())

    def state_dict(self) -> Any:
        return self.state.read()

    def load_state_dict(self, state_dict: Any) -> None:
        self.state.load(state_dict)


def step_once(scheduler: Any) -> None:
    """From its last rate on, OneCycleLR would go below zero and then raise. So it only counts there."""
    is_cycle = isinstance(scheduler, torch.optim.lr_scheduler.OneCycleLR)
    if is_cycle and scheduler.last_epoch >= scheduler.total_steps - 1:
        scheduler.last_epoch += 1
    else:
        scheduler.step()


def steps_due(scheduler: LRScheduler, progress: Progress, batches_per_update: int) -> int:
    """How often to step it after the present batch. None steps between two updates."""
    modes, done = LRScheduler.StepMode, progress.batch_idx + 1
    if done % batches_per_update:
        return 0
    if scheduler.step_mode is modes.STEP_EVERY_BATCH:
        before, after = done - batches_per_update, done
    elif scheduler.step_mode is modes.STEP_EVERY_OPTIMIZER_STEP:
        before, after = done // batches_per_update - 1, done // batches_per_update
    elif scheduler.step_mode is modes.STEP_EVERY_EPOCH:
        # The next update gets the rate of the epoch that it falls in.
        before = progress.epoch_idx if done > batches_per_update else 0
        after = progress.epoch_of(progress.batch_idx + batches_per_update)
    else:
        return 0
    return after // scheduler.frequency - before // scheduler.frequency
