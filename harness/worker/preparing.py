"""Builds and downloads a trial's datasets, and trains nothing."""

from harness.distributed.collective import Alone
from harness.job.spec import Job, Slot
from harness.tf.startup import load_tensorflow
from harness.trial.entrypoint import load_trial_class
from harness.trial.env import EnvContext


def prepare_datasets(job: Job) -> None:
    load_tensorflow()
    # As the chief of the real run, so that a factory reads the batch sizes that it would read there.
    env = EnvContext(job.config, job.trial, Slot(size=job.config.resources.slots_per_trial))
    trial_class = load_trial_class(job.config, job.model_dir)
    context = trial_class.context_class(env, Alone())
    env.seeds.same_on_all_ranks()
    trial_class.open_datasets(trial_class(context), context)
    for stream in context.data_layer.opened if job.downloads else ():
        stream.source.footprint.warm()
