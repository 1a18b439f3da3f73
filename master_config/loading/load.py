"""From sources to one validated experiment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr, ValidationError

from master_config.errors import ConfigError, Problem
from master_config.loading.ambiguous import ambiguous_values
from master_config.loading.layers import Layer, merge
from master_config.loading.sources import file_layer, mapping_layer, override_layer
from master_config.parsing.yaml_writer import write_yaml
from master_config.sections.base import Mistake, Reading, Section, mistakes_in
from master_config.sections.checkpoints import DATA_LAYER_SPELLINGS
from master_config.sections.data_layer import DataLayer, SharedFsStorage
from master_config.sections.experiment import ExperimentConfig
from master_config.sections.ignored import MASTER_SECTIONS, split_ignored
from master_config.sections.masking import MASK, Secrets
from master_config.sections.storage_section import WithKeys
from master_config.sections.unsupported import Unsupported

File = str | os.PathLike[str]
_Model = TypeVar("_Model", bound=Section)
_QUOTED = re.compile(r"""(?<=found )(?:'.*'|".*")""")


def load_experiment(
    path: File,
    overrides: Iterable[str] = (),
    *,
    template: File | None = None,
    master_config: File | None = None,
) -> ExperimentConfig:
    """Read an experiment file. Raises one `ConfigError` that lists every mistake.

    `overrides` beat the file, which beats `template`, which beats `master_config`.

    >>> load_experiment("const.yaml", ["resources.slots_per_trial=2"]).resources.slots_per_trial
    2
    """
    return _runnable(_read(path, overrides, template, master_config), complete=True)


def load_saved_experiment(path: File, overrides: Iterable[str] = ()) -> ExperimentConfig:
    """Read a checkpoint's copy, whose values stay as its trial had them. A storage loses its masked keys."""
    config = _experiment(_read(path, overrides, None, None), complete=True)
    places = {name: place for name, place in config if isinstance(place, WithKeys)}
    masked = (name for name, place in places.items() if place.secret_key == SecretStr(MASK))
    return config.model_copy(update={name: places[name].without_secrets() for name in masked})


def parse_experiment(settings: Mapping[str, Any]) -> ExperimentConfig:
    """Validate settings that a program holds. `entrypoint` and `searcher` may be absent.

    >>> parse_experiment({"hyperparameters": {"global_batch_size": 32}}).data_layer.type
    'shared_fs'
    """
    return _runnable(mapping_layer(settings), complete=False)


@dataclass(frozen=True)
class Preview:
    """An experiment without mistakes, to look at. `obstacles` are what would keep it from running."""

    yaml: str
    mounts: list[tuple[Path, Path]]
    ignored_keys: list[str]
    obstacles: list[Problem]


def preview_experiment(
    path: File,
    overrides: Iterable[str] = (),
    *,
    template: File | None = None,
    master_config: File | None = None,
) -> Preview:
    """As `load_experiment`, but it also takes what only Determined could run."""
    layer = _read(path, overrides, template, master_config)
    unsupported = Unsupported(layer.settings)
    problems = (*layer.problems, *_located(ambiguous_values(layer.settings), layer))
    config = _experiment(replace(layer, settings=unsupported.settings, problems=problems), complete=True)
    return Preview(
        write_yaml(unsupported.restore(config.to_dict(), config.secrets())),
        list(dict.fromkeys(config.data_layer.mounts() + config.checkpoint_storage.mounts())),
        [key for key in config.ignored_keys if not unsupported.is_shown(key)],
        _located(unsupported.reasons, layer),
    )


class _DataLayerAlone(Section):
    data_layer: DataLayer = SharedFsStorage()

    @classmethod
    def explain_unknown(cls, key: object) -> str:
        return ExperimentConfig.explain_unknown(key)


def load_data_layer(path: File) -> DataLayer:
    """The `data_layer` section of an experiment file, a template or a master config.

    An unknown section is still refused: it may be this one misspelt, and the default is another storage.

    >>> load_data_layer("master.yaml").location
    's3://team/cache'
    """
    layer = file_layer(path)
    others = {*ExperimentConfig.spellings(), *MASTER_SECTIONS} - {"data_layer"}
    settings = {key: value for key, value in layer.settings.items() if key not in others}
    return _validate(_DataLayerAlone, replace(layer, settings=settings), complete=False).data_layer


def _read(path: File, overrides: Iterable[str], template: File | None, master_config: File | None) -> Layer:
    layers: list[Layer] = []
    unreadable: list[Problem | str] = []
    for file, skipped in ((master_config, MASTER_SECTIONS), (template, ()), (path, ())):
        try:
            if file is not None:
                layers.append(file_layer(file).without(skipped))
        except ConfigError as error:
            unreadable += error.problems
    if unreadable:
        raise ConfigError(*unreadable)
    return merge([*layers, override_layer(overrides)])


def _runnable(layer: Layer, *, complete: bool) -> ExperimentConfig:
    unsupported = Unsupported(layer.settings)
    problems = (*layer.problems, *_located(unsupported.reasons + ambiguous_values(layer.settings), layer))
    return _experiment(replace(layer, settings=unsupported.settings, problems=problems), complete=complete)


def _experiment(layer: Layer, *, complete: bool) -> ExperimentConfig:
    settings, ignored_keys = split_ignored(layer.settings)
    config = _validate(ExperimentConfig, replace(layer, settings=settings), complete=complete)
    config._ignored_keys = tuple(sorted({*ignored_keys, *layer.skipped}))
    return config


def _validate(model: type[_Model], layer: Layer, *, complete: bool) -> _Model:
    folders = {key[-1]: origin.folder for key, origin in layer.origins.items() if key[:-1] == ("data_layer",)}
    for key, origin in layer.origins.items():
        if key[:-1] == ("checkpoint_storage",):
            folders[DATA_LAYER_SPELLINGS.get(str(key[-1]), key[-1])] = origin.folder
    problems = list(layer.problems)
    try:
        section = model.model_validate(layer.settings, context=Reading(complete, folders))
    except ValidationError as error:
        problems += _located(mistakes_in(error), layer)
    if problems:
        raise ConfigError(*sorted(problems, key=lambda p: (p.origin.source, p.origin.line or 0)))
    return section


def _located(mistakes: Sequence[Mistake], layer: Layer) -> list[Problem]:
    if not mistakes:
        return []
    secrets = Secrets(layer.settings)
    return [
        Problem(
            layer.origin_of(key), key, _QUOTED.sub(lambda quoted: secrets.masked_text(quoted[0]), message)
        )
        for key, message in mistakes
    ]
