"""Experiment files, read into frozen and validated objects.

>>> config = load_experiment("const.yaml", ["hyperparameters.learning_rate=1e-4"])
>>> config.hyperparameter_values()["learning_rate"]
0.0001
"""

from master_config.errors import ConfigError
from master_config.experiment import ExperimentConfig
from master_config.length import Length
from master_config.load import load_experiment, parse_experiment
from master_config.storage import GcsStorage, S3Storage, SharedFsStorage

__all__ = [
    "ConfigError",
    "ExperimentConfig",
    "GcsStorage",
    "Length",
    "S3Storage",
    "SharedFsStorage",
    "load_experiment",
    "parse_experiment",
]
