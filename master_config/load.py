"""From sources to one validated experiment."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from master_config.checkpoints import DATA_LAYER_SPELLINGS
from master_config.errors import ConfigError, Problem
from master_config.experiment import ExperimentConfig
from master_config.ignored import split_ignored
from master_config.layers import Layer, merge
from master_config.section import Reading, mistakes_in
from master_config.sources import file_layer, mapping_layer, override_layer


def load_experiment(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> ExperimentConfig:
    """Read an experiment file. Raises one `ConfigError` that lists every mistake.

    >>> load_experiment("const.yaml", ["resources.slots_per_trial=2"]).resources.slots_per_trial
    2
    """
    return _validate(merge([file_layer(path), override_layer(overrides)]), runnable=True)


def parse_experiment(settings: Mapping[str, Any]) -> ExperimentConfig:
    """Validate settings that a program holds. `entrypoint` and `searcher` may be absent.

    >>> parse_experiment({"hyperparameters": {"global_batch_size": 32}}).data_layer.type
    'shared_fs'
    """
    return _validate(mapping_layer(settings), runnable=False)


def _validate(layer: Layer, *, runnable: bool) -> ExperimentConfig:
    settings, ignored_keys = split_ignored(layer.settings)
    folders = {key[-1]: origin.folder for key, origin in layer.origins.items() if key[:-1] == ("data_layer",)}
    for key, origin in layer.origins.items():
        if key[:-1] == ("checkpoint_storage",):
            folders[DATA_LAYER_SPELLINGS.get(str(key[-1]), key[-1])] = origin.folder
    problems = list(layer.problems)
    try:
        config = ExperimentConfig.model_validate(settings, context=Reading(runnable, folders))
    except ValidationError as error:
        problems += [Problem(layer.origin_of(key), key, message) for key, message in mistakes_in(error)]
    if problems:
        raise ConfigError(*sorted(problems, key=lambda p: (p.origin.source, p.origin.line or 0)))
    config._ignored_keys = ignored_keys
    return config
