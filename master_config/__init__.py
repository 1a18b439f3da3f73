"""Experiment files, read into frozen and validated objects.

>>> config = load_experiment("const.yaml", ["hyperparameters.learning_rate=1e-4"])
>>> config.hyperparameter_values()["learning_rate"]
0.0001
"""

from master_config.errors import ConfigError
from master_config.experiment import ExperimentConfig
from master_config.load import load_data_layer, load_experiment, parse_experiment

__all__ = [
    "ConfigError",
    "ExperimentConfig",
    "load_data_layer",
    "load_experiment",
    "parse_experiment",
]
