"""Grid search: one trial for each combination of values."""

from typing import Any

from master_config import ExperimentConfig
from master_config.sections.ranges import grid_values


def grid_points(config: ExperimentConfig) -> list[dict[str, Any]]:
    return grid_values(config.hyperparameters)
