"""Random search. The `single` searcher is a random search with one trial."""

from typing import Any

from master_config import ExperimentConfig
from master_config.sections.ranges import draw_values


def random_points(config: ExperimentConfig) -> list[dict[str, Any]]:
    seed = config.reproducibility.experiment_seed
    count = (config.searcher and config.searcher.max_trials) or 1
    return [draw_values(config.hyperparameters, seed, trial_id) for trial_id in range(1, count + 1)]
