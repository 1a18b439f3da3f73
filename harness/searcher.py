"""Which trials an experiment runs."""

from harness.job import TrialSpec
from master_config import ExperimentConfig


def plan_trials(config: ExperimentConfig) -> list[TrialSpec]:
    """The `single` searcher: one trial, with the experiment's seed."""
    # NumPy takes no seed above 32 bits, and some TensorFlow operations none above 31.
    seed = config.reproducibility.experiment_seed % 2**31
    return [TrialSpec(trial_id=1, seed=seed, hparams=config.hyperparameter_values())]
