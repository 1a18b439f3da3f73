"""One rank's work, from loading TensorFlow to the trial's result. It does not depend on who started it."""

import logging

from harness.collective import Alone, Collective
from harness.entrypoint import load_trial_class
from harness.env import EnvContext
from harness.heartbeat import heartbeat
from harness.job import Job, Slot, TrialResult
from harness.loop import TrialLoop
from harness.metrics import MetricsWriter
from harness.preparing import prepare_datasets
from harness.schedule import plan_schedule
from harness.tensorflow_startup import load_tensorflow

log = logging.getLogger("harness")


def run_rank(job: Job, slot: Slot) -> TrialResult:
    if job.prepare_only:
        prepare_datasets(job)
        return TrialResult(0, 0, {})
    with heartbeat("setting up the trial"):
        load_tensorflow()
        collective = _join(slot)
        env = EnvContext(job.config, job.trial, slot, revisions_dir=job.revisions_dir)
        trial_class = load_trial_class(job.config, job.model_dir)
        context = trial_class.context_class(env, collective)
        env.seeds.same_on_all_ranks()
        controller = trial_class.make_controller(trial_class(context), context)
    schedule = plan_schedule(
        job.config, env.global_batch_size, controller.cached_training_records, controller.watches_epochs
    )
    writer = MetricsWriter(job.metrics_path) if slot.rank == 0 else None
    result = TrialLoop(controller, schedule, collective, writer, env.initial_batch).run()
    metric = job.config.searcher and job.config.searcher.metric
    if metric and metric not in result.metrics:
        log.warning(
            "searcher.metric is %s, but validation reports only %s.", metric, ", ".join(result.metrics)
        )
    return result


def _join(slot: Slot) -> Collective:
    if slot.size == 1:
        return Alone()
    from harness.horovod_collective import HorovodCollective

    return HorovodCollective()
