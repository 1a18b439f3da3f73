"""One rank's work, from loading the framework to the trial's result, whichever launcher started it."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from datalayer.revisions.pins import PinStore
from harness.base.heartbeat import heartbeat
from harness.checkpoints.manager import open_checkpoint_manager
from harness.checkpoints.random_state import restore_random_state
from harness.checkpoints.source import source_of
from harness.checkpoints.uploads import OnUpload
from harness.distributed.collective import Alone, Collective
from harness.distributed.stopping import Preemption, StopVote
from harness.errors import HarnessError, UsageError
from harness.job.history import History
from harness.job.metrics import MetricsWriter
from harness.job.schedule import Schedule, plan_schedule
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.trial.base import Trial
from harness.trial.code import ignoring_edits
from harness.trial.controller import Closing, Controller, WarmStarting
from harness.trial.entrypoint import load_trial_class
from harness.trial.env import EnvContext
from harness.trial.feed.revisions import check_revisions, revisions_of
from harness.trial.feed.rewind import records_trained_again
from harness.trial.find_framework import find_framework
from harness.trial.framework import Framework
from harness.trial.seeding import seed_for_import
from harness.worker.loop import Reporting, TrialLoop
from harness.worker.tensorboard import EventWriter


def run_rank(
    job: Job,
    slot: Slot,
    preemption: Preemption | None = None,
    on_progress: OnProgress = lambda progress: None,
    pin_store: PinStore | None = None,
    on_upload: OnUpload = lambda is_uploading: None,
) -> TrialResult:
    is_chief = slot.rank == 0
    with ignoring_edits(job.code, job.model_dir), ExitStack() as stack:
        if job.prepare_only:
            _prepare_datasets(job)
            return TrialResult(0, 0, {})
        with heartbeat("setting up the trial"):
            framework = _start_framework(job)
            collective = _join(framework, slot)
            checkpoints = stack.enter_context(open_checkpoint_manager(job, collective, is_chief, on_upload))
            restorer = checkpoints.restorer
            resumed = restorer.resume()
            is_warm = resumed is None and restorer.fetch_source()
            history = resumed.history if resumed else History()
            position = resumed.data_position | {"revisions": resumed.revisions} if resumed else None
            env = EnvContext(
                job.config, job.trial, slot, history.batches, job.revisions_dir, position, pin_store
            )
            trial_class = _load_trial(job, framework)
            checkpoints.snapshot_code()
            context = trial_class.context_class(env, collective)
            context.seeds.same_on_all_ranks()
            controller = trial_class.make_controller(trial_class(context), context)
            if isinstance(controller, Closing):
                stack.callback(controller.close)
            history = _rewound(history, env, controller)
            schedule = _plan(job, env, controller, history)
            revisions = partial(revisions_of, context.data_layer.opened)
            _check_same_data(collective.gather(revisions()))
            if position is not None:
                check_revisions(position, context.data_layer.opened)
                controller.restore(restorer.state)
            if is_warm:
                _warm_start(job, controller, restorer.state)
        # Where a callback may ask to stop, the batch at which that happens must not depend on timing.
        every_batch = any(collective.gather(controller.may_stop))
        vote = StopVote(
            collective, lambda: controller.stop_requested, preemption or Preemption(), every_batch
        )
        events = EventWriter(job.events_dir, history.batches)
        reporting = Reporting(MetricsWriter(job.metrics_path), on_progress, events) if is_chief else None
        loop = TrialLoop(controller, schedule, vote, checkpoints, revisions, reporting, history)

        def resume_random_state() -> None:
            if resumed:
                restore_random_state(restorer.state, slot.rank, slot.size, context.seeds.python_differs)

        return loop.run(job.config.perform_initial_validation, after_begin=resume_random_state)


def _prepare_datasets(job: Job) -> None:
    """Builds and downloads the trial's datasets, and trains nothing."""
    framework = _start_framework(job)
    # As the chief of the real run, so that a factory reads the batch sizes that it would read there.
    env = EnvContext(job.config, job.trial, Slot(size=job.config.resources.slots_per_trial))
    trial_class = _load_trial(job, framework)
    context = trial_class.context_class(env, Alone())
    context.seeds.same_on_all_ranks()
    trial_class.open_datasets(trial_class(context), context)
    for stream in context.data_layer.opened if job.downloads else ():
        stream.source.footprint.warm()


def _warm_start(job: Job, controller: Controller, state: Path) -> None:
    load = controller.warm_start if isinstance(controller, WarmStarting) else controller.restore
    try:
        load(state)
    except HarnessError as error:
        raise type(error)(f"cannot start from {source_of(job.config)}: {error}") from None


def _rewound(history: History, env: EnvContext, controller: Controller) -> History:
    """If the data rewinds to an epoch's start, the record count does too, or the last epoch would be cut."""
    epoch_records = env.config.records_per_epoch or controller.feed.cached_records
    if env.data_position is None or epoch_records is None or history.stopped:
        return history
    resumed = controller.feed.position(history.batches)
    again = records_trained_again(env.data_position, resumed, history.records, epoch_records)
    return replace(history, records=history.records - again, epoch_batches=0) if again else history


def _plan(job: Job, env: EnvContext, controller: Controller, history: History) -> Schedule:
    size = env.global_batch_size
    extra_records = history.records - history.batches * size
    watches = controller.watches_epochs
    validates = watches and controller.validates_epochs
    cached_records = controller.feed.cached_records
    schedule = plan_schedule(
        env.config, size, cached_records, watches, extra_records, validates, job.pause_at, job.end_at
    )
    # A trial ends with a validation, so a checkpoint without one needs at least one more batch.
    shortest = history.batches + (history.fresh_validation is None and not history.interrupted)
    if schedule.total_batches < shortest:
        raise UsageError(
            f"searcher.max_length is {schedule.total_batches} batches, but this trial has trained "
            f"{history.batches} already. Set it to {shortest} or more."
        )
    return schedule


def _check_same_data(by_rank: list[dict[str, list[str]]]) -> None:
    for rank, opened in enumerate(by_rank):
        for split in opened.keys() & by_rank[0].keys():
            if opened[split] != by_rank[0][split]:
                raise UsageError(
                    f"rank {rank} opened other {split} data than rank 0, so their shares would not add up. "
                    "Give a cached factory the same arguments and values on all ranks, and let it return "
                    "every record: the harness shares them out."
                )


def _start_framework(job: Job) -> Framework:
    """Before the trial is imported, unless only its class can tell which framework it uses."""
    framework = find_framework(job.code) or _load_trial(job, Framework()).context_class.framework
    framework.start()
    return framework


def _load_trial(job: Job, framework: Framework) -> type[Trial]:
    seed_for_import(job.config.reproducibility.experiment_seed, framework)
    return load_trial_class(job.config, job.model_dir)


def _join(framework: Framework, slot: Slot) -> Collective:
    if slot.size == 1:
        return Alone()
    framework.check(slot.size)
    joined, collective = framework.join()
    if joined.size != slot.size:
        raise UsageError(f"this trial's framework cannot train on {slot.size} slots. Use one slot.")
    return collective
