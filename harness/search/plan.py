"""Each trial's hyperparameters and seed. They depend on the config alone, so a resume gets the same."""

import xxhash

from harness.job.spec import TrialSpec
from master_config import ExperimentConfig
from master_config.sections.ranges import draw_values, grid_values

# NumPy takes no seed above 32 bits, and some TensorFlow operations none above 31.
_SEEDS = 2**31


def plan_trials(config: ExperimentConfig) -> list[TrialSpec]:
    """The trials in the order in which they start, without those that replace invalid ones."""
    searcher = config.searcher
    if searcher and searcher.name == "grid":
        points = enumerate(grid_values(config.hyperparameters), 1)
        return [TrialSpec(trial_id, _trial_seed(config, trial_id), hparams) for trial_id, hparams in points]
    count = (searcher and searcher.max_trials) or 1
    return [draw_trial(config, trial_id) for trial_id in range(1, count + 1)]


def draw_trial(config: ExperimentConfig, trial_id: int) -> TrialSpec:
    """A trial of any searcher but `grid`. One that replaces an invalid trial has an id above `max_trials`."""
    hparams = draw_values(config.hyperparameters, config.reproducibility.experiment_seed, trial_id)
    return TrialSpec(trial_id, _trial_seed(config, trial_id), hparams)


def _trial_seed(config: ExperimentConfig, trial_id: int) -> int:
    experiment_seed = config.reproducibility.experiment_seed
    # The first trial keeps the experiment's seed, so that it is the one that `single` would run.
    if trial_id == 1:
        return experiment_seed % _SEEDS
    return xxhash.xxh3_64_intdigest(f"trial {trial_id} of {experiment_seed}".encode()) % _SEEDS
