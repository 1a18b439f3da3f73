"""One rank's work, from loading TensorFlow to the trial's result. It does not depend on who started it."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from datalayer.revisions.pins import PinStore
from harness.base.heartbeat import heartbeat
from harness.checkpoints.draws import restore_draws
from harness.checkpoints.manager import keeping
from harness.distributed.collective import Alone, Collective
from harness.distributed.stopping import Preemption, StopVote
from harness.errors import UsageError
from harness.experiment.resume_check import check_revisions, revisions_of
from harness.job.history import History
from harness.job.metrics import MetricsWriter
from harness.job.schedule import Schedule, plan_schedule
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.tf.startup import load_tensorflow
from harness.trial.context import TrialContext
from harness.trial.controller import Controller
from harness.trial.entrypoint import load_trial_class
from harness.trial.env import EnvContext
from harness.trial.feed.going_back import records_trained_again
from harness.worker.loop import Reporting, TrialLoop
from harness.worker.preparing import prepare_datasets
from harness.worker.tensorboard import EventWriter


def run_rank(
    job: Job,
    slot: Slot,
    preemption: Preemption | None = None,
    on_progress: OnProgress = lambda progress: None,
    pin_store: PinStore | None = None,
) -> TrialResult:
    if job.prepare_only:
        prepare_datasets(job)
        return TrialResult(0, 0, {})
    is_chief = slot.rank == 0
    with ExitStack() as stack:
        with heartbeat("setting up the trial"):
            load_tensorflow()
            collective = _join(slot)
            checkpoints = stack.enter_context(keeping(job, collective, is_chief))
            resumed = checkpoints.resume()
            history = resumed.history if resumed else History()
            position = resumed.data_position | {"revisions": resumed.revisions} if resumed else None
            env = EnvContext(
                job.config, job.trial, slot, history.batches, job.revisions_dir, position, pin_store
            )
            trial_class = load_trial_class(job.config, job.model_dir)
            checkpoints.note_code()
            context = trial_class.context_class(env, collective)
            env.seeds.same_on_all_ranks()
            controller = trial_class.make_controller(trial_class(context), context)
            history = _rewound(history, env, controller)
            schedule = _plan(env, controller, history)
            _check_same_data(collective.gather(_revisions(context)))
            if resumed:
                check_revisions(resumed.revisions, context.data_layer.opened)
                controller.restore(checkpoints.restored_state)
        # Where a callback may ask to stop, the batch at which that happens must not depend on timing.
        every_batch = any(collective.gather(controller.may_stop))
        vote = StopVote(
            collective, lambda: controller.stop_requested, preemption or Preemption(), every_batch
        )
        events = EventWriter(job.events_dir, history.batches)
        reporting = Reporting(MetricsWriter(job.metrics_path), on_progress, events) if is_chief else None
        loop = TrialLoop(
            controller, schedule, vote, checkpoints, partial(_revisions, context), reporting, history
        )

        def go_on_drawing() -> None:
            if resumed:
                restore_draws(checkpoints.restored_state, slot.rank, slot.size, env.seeds.python_differs)

        return loop.run(job.config.perform_initial_validation, after_begin=go_on_drawing)


def _rewound(history: History, env: EnvContext, controller: Controller) -> History:
    """Where the data goes back to an epoch's start, so does the count, or the last epoch would be cut."""
    epoch_records = env.config.records_per_epoch or controller.cached_training_records
    if env.data_position is None or epoch_records is None or history.stopped:
        return history
    resumed = controller.feed.position(history.batches)
    again = records_trained_again(env.data_position, resumed, history.records, epoch_records)
    return replace(history, records=history.records - again, epoch_batches=0) if again else history


def _plan(env: EnvContext, controller: Controller, history: History) -> Schedule:
    size = env.global_batch_size
    extra_records = history.records - history.batches * size
    watches = controller.watches_epochs
    validates = watches and controller.validates_epochs
    schedule = plan_schedule(
        env.config, size, controller.cached_training_records, watches, extra_records, validates
    )
    # A trial ends with a validation, which a checkpoint at its very end must therefore have had.
    shortest = history.batches + (history.fresh_validation is None)
    if schedule.total_batches < shortest:
        raise UsageError(
            f"searcher.max_length is {schedule.total_batches} batches, but this trial has trained "
            f"{history.batches} already. Set it to {shortest} or more."
        )
    return schedule


def _revisions(context: TrialContext) -> dict[str, list[str]]:
    return revisions_of(context.data_layer.opened)


def _check_same_data(by_rank: list[dict[str, list[str]]]) -> None:
    for rank, opened in enumerate(by_rank):
        for split in opened.keys() & by_rank[0].keys():
            if opened[split] != by_rank[0][split]:
                raise UsageError(
                    f"rank {rank} opened other {split} data than rank 0, so their shares would not add up. "
                    "Give a cached factory the same arguments and values on all ranks, and let it return "
                    "every record: the harness shares them out."
                )


def _join(slot: Slot) -> Collective:
    if slot.size == 1:
        return Alone()
    from harness.distributed.horovod.collective import HorovodCollective

    return HorovodCollective()
