"""Trains and validates one rank's copy of a PyTorch trial."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from harness.checkpoints.store import checkpoint_name
from harness.errors import HarnessError, UsageError
from harness.job.metrics import Metrics
from harness.job.schedule import Schedule
from harness.pytorch.batches import map_leaves, on_cpu
from harness.pytorch.callbacks import Callbacks
from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.feed.feeds import make_feeds
from harness.pytorch.lr_scheduler import LRScheduler, steps_due
from harness.pytorch.metrics import BatchMetrics, require_dict
from harness.pytorch.modes import Modes, start_training_modes
from harness.pytorch.omissions import FirstWeights, warn_of_unwrapped
from harness.pytorch.plain_state import plain_state
from harness.pytorch.random_state import TorchState, keeping_random_state, read_torch_state, set_torch_state
from harness.pytorch.reducers import reset_all, with_reduced
from harness.pytorch.replicas import copy_weights_from_chief, match_chief
from harness.pytorch.saved_state import SavedState, uncompiled, write_file
from harness.pytorch.schedules import Schedules
from harness.pytorch.unwrapped import Unwrapped
from harness.pytorch.validation import Validator
from harness.pytorch.warm_start import describe_optimizers, warm_start_optimizers
from harness.trial.seeding import rank_seed, resumed_seed


class PyTorchController:
    """Calls the trial's `train_batch`, and does all that lies between two such calls."""

    verbose = True
    # A vote after each batch would slow a small model down, so the gradient exchange carries a wish to stop.
    validates_epochs = may_stop = False

    def __init__(self, trial: Any, own_methods: set[str], context: PyTorchTrialContext) -> None:
        self._trial, self._context, self._collective = trial, context, context.collective
        env = context.env
        for kind, wrapped in (("model", context.models), ("optimizer", context.optimizers)):
            if not wrapped:
                raise HarnessError(f"the trial has no {kind}. Pass one to context.wrap_{kind} in __init__.")
        loaders = build_loaders(trial, context)
        self.feed, self._validation_feed = make_feeds(
            *loaders,
            env,
            context.data_layer.opened,
            self._collective,
            allow_plain=context.experimental.allows_plain_loaders,
        )
        context.seeds.same_on_all_ranks()
        self._callbacks = Callbacks(trial.build_callbacks())
        # The loop then pauses at each epoch's end, where all ranks hear of a callback's wish to stop.
        self.watches_epochs = self._callbacks.any_defines("on_training_epoch_end")
        self._validator = Validator(trial, own_methods, context, self._validation_feed, self._callbacks)
        self._epoch_records = env.config.records_per_epoch or self.feed.cached_records
        self._require_epochs()
        self._state = SavedState(context, self._callbacks)
        self._batches_done = env.initial_batch
        self._restored_random_state: TorchState | None = None
        self._modes = Modes(context.models)
        self._loss: Any = None
        self._has_checked_state = self._is_training = self._was_asked_to_stop = False
        self._is_alone, self.gave_only_means = env.size == 1, True
        context.updates.exchange.wants_stop = self._wants_stop
        resumed_from = checkpoint_name(env.initial_batch) if env.initial_batch else None
        start_training_modes(context.models, context.optimizers, context.wrapped_in_eval_mode)
        self._callbacks.call("on_trial_startup", env.initial_batch, resumed_from)
        copy_weights_from_chief(self._collective, context.models, context.optimizers)
        self._schedules = Schedules(context)
        self._unwrapped = Unwrapped(trial, context)
        if env.rank == 0:
            warn_of_unwrapped(trial, context)

    def _require_epochs(self) -> None:
        modes = [scheduler.step_mode for scheduler in self._context.lr_schedulers]
        if self._epoch_records is None and LRScheduler.StepMode.STEP_EVERY_EPOCH in modes:
            raise UsageError(
                "a scheduler has STEP_EVERY_EPOCH, but the training loader has no length, so an epoch's size "
                "is unknown. Set records_per_epoch."
            )

    @property
    def stop_requested(self) -> bool:
        if self._is_training:
            # Ranks then vote by the clock, which must not decide where a trial ends.
            return self._is_alone and self._was_asked_to_stop
        return self._wants_stop() or self._context.updates.exchange.heard_stop

    def _wants_stop(self) -> bool:
        return self._was_asked_to_stop or self._context.get_stop_requested()

    @property
    def latest_loss(self) -> float | None:
        with suppress(TypeError, ValueError, RuntimeError):
            return float(torch.as_tensor(self._loss).detach().double().mean())
        return None

    def restore(self, folder: Path) -> None:
        checkpoint = self._state.read(folder)
        self._unwrapped.load_modules(checkpoint)
        self._unwrapped.load_schedulers(checkpoint)
        self._state.load_all(checkpoint)
        self._schedules.follow_new_length(checkpoint)
        self._modes.restored = checkpoint["modes"]
        by_rank, rank = checkpoint["rng_state"], self._context.env.rank
        self._restored_random_state = by_rank[rank] if rank < len(by_rank) else None

    def warm_start(self, folder: Path) -> None:
        checkpoint = self._state.read(folder)
        self._unwrapped.load_modules(checkpoint)
        self._state.load_weights(checkpoint)
        warm_start_optimizers(self._context, self._schedules, checkpoint)
        self._state.load_scaler_and_callbacks(checkpoint)

    def begin(self, schedule: Schedule) -> None:
        context, env = self._context, self._context.env
        context.progress.begin(schedule, self._epoch_records, self._batches_done)
        self._callbacks.call("on_training_start")
        self._modes.begin()
        self._first_weights = FirstWeights([] if env.rank or env.initial_batch else context.models)
        context.seeds.own_python_seed()
        # Not the trial's seed itself, or the first dropout masks would repeat the first weights' draws.
        torch.manual_seed(resumed_seed(rank_seed(env.trial_seed, env.rank), self._batches_done + 1))
        if self._restored_random_state is not None:
            set_torch_state(self._restored_random_state)

    def train(self, batches: int, should_continue: Callable[[], bool]) -> tuple[int, Metrics]:
        reset_all(self._context.reducers)
        totals, first, exchange = BatchMetrics(), self._batches_done, self._context.updates.exchange
        self._is_training = True
        while self._batches_done < first + batches:
            totals.add(self._train_batch())
            self._batches_done += 1
            if not self._has_checked_state:
                self._check_state()
            self._was_asked_to_stop = self._wants_stop()
            if not should_continue() or exchange.heard_stop:
                break
        self._is_training, trained = False, self._batches_done - first
        # A warm-up's first update has the rate 0.
        if self._batches_done >= 2 * self._context.updates.batches_per_update:
            self._first_weights.warn_if_unchanged(self._batches_done)
        metrics = totals.merged(self._collective)
        means = totals.names_with_weight(trained * self._context.env.size)
        if reducers := [each for each in self._context.reducers if each.for_training]:
            with keeping_random_state():
                metrics = with_reduced(metrics, reducers, self._collective)
        self.gave_only_means = metrics.keys() <= means
        return trained, metrics

    def _train_batch(self) -> Mapping[str, Any]:
        context, batch_idx = self._context, self._batches_done
        progress, updates = context.progress, context.updates
        progress.begin_batch(batch_idx)
        updates.exchange.begin_batch(batch_idx)
        if progress.starts_epoch:
            with self.feed.warning_of_changes():
                self._callbacks.call("on_training_epoch_start", progress.epoch_idx)
        batch = context.to_device(self.feed.next())
        returned = self._trial.train_batch(batch=batch, epoch_idx=progress.epoch_idx, batch_idx=batch_idx)
        is_loss = isinstance(returned, torch.Tensor)
        values = {"loss": returned} if is_loss else require_dict(returned, "train_batch")
        self._loss = values.get("loss")
        updates.update_scale()
        for scheduler in context.lr_schedulers:
            for _ in range(steps_due(scheduler, progress, updates.batches_per_update)):
                scheduler.step_as_due()
        if progress.ends_epoch:
            with self.feed.warning_of_changes():
                self._callbacks.call("on_training_epoch_end", progress.epoch_idx)
        return values

    def _check_state(self) -> None:
        """After the first batch, when the optimizers have their state."""
        self._has_checked_state = True
        if self._context.env.rank == 0:
            with keeping_random_state():
                self._state.check()
                self._unwrapped.read()

    def validate(self) -> Metrics:
        return self._validator.run()

    def save(self, folder: Path | None) -> None:
        match_chief(self._collective, self._context.models)
        # The ranks' mean of gradients that wait for a step resumes on any number of ranks.
        self._context.updates.exchange.average()
        by_rank = self._collective.gather(read_torch_state())
        if folder is not None:
            more: dict[str, Any] = {"rng_state": by_rank, "modes": self._modes.changes()}
            more |= self._schedules.description() | describe_optimizers(self._context)
            with keeping_random_state():
                self._state.write(folder, more | self._unwrapped.read())

    def end_epoch(self, metrics: Metrics) -> None:
        """Callbacks have heard of it already, before the validation."""

    def end(self, metrics: Metrics) -> None:
        """Ending changes no weights."""

    def export(self, folder: Path | None) -> None:
        if folder is None:
            return
        models = self._context.models
        for number, model in enumerate(models, start=1):
            name = "model.pt" if len(models) == 1 else f"model-{number}.pt"
            write_file(_weights_on_cpu(model), folder / name)

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.feed.close)
            stack.callback(self._validation_feed.close)
            self._callbacks.call("on_trial_shutdown")


def build_loaders(trial: Any, context: PyTorchTrialContext) -> tuple[Any, Any]:
    """Each under the same seed, so that a random split comes out the same in both, and on all ranks."""
    context.seeds.same_on_all_ranks()
    training = trial.build_training_data_loader()
    context.seeds.same_on_all_ranks()
    return training, trial.build_validation_data_loader()


def _weights_on_cpu(model: torch.nn.Module) -> Any:
    return plain_state(map_leaves(on_cpu, uncompiled(model).state_dict()), "the model's state")
