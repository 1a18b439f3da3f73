"""Experiment files, read into frozen and validated objects.

>>> config = load_experiment("const.yaml", ["hyperparameters.learning_rate=1e-4"])
>>> config.hyperparameter_values()["learning_rate"]
0.0001
"""

from master_config.errors import ConfigError
from master_config.loading.load import load_data_layer, load_experiment, parse_experiment
from master_config.sections.experiment import ExperimentConfig

__all__ = [
    "ConfigError",
    "ExperimentConfig",
    "load_data_layer",
    "load_experiment",
    "parse_experiment",
]
