"""Which trials an experiment runs. The plan depends on the config alone, so a resume makes the same one."""

import xxhash

from harness.job.spec import TrialSpec
from harness.search.grid import grid_points
from harness.search.random import random_points
from master_config import ExperimentConfig

# NumPy takes no seed above 32 bits, and some TensorFlow operations none above 31.
_SEEDS = 2**31
_SEARCHERS = {"single": random_points, "random": random_points, "grid": grid_points}


def plan_trials(config: ExperimentConfig) -> list[TrialSpec]:
    """The trials of the `single`, `random` or `grid` searcher, in the order in which they run."""
    seed = config.reproducibility.experiment_seed
    points = _SEARCHERS[config.searcher.name if config.searcher else "single"](config)
    return [
        TrialSpec(trial_id=trial_id, seed=_trial_seed(seed, trial_id), hparams=hparams)
        for trial_id, hparams in enumerate(points, 1)
    ]


def _trial_seed(experiment_seed: int, trial_id: int) -> int:
    # The first trial keeps the experiment's seed, so that it is the one that `single` would run.
    if trial_id == 1:
        return experiment_seed % _SEEDS
    return xxhash.xxh3_64_intdigest(f"trial {trial_id} of {experiment_seed}".encode()) % _SEEDS
