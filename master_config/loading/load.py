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
from master_config.sections.base import Mistake, Section, ValidationContext, mistakes_in
from master_config.sections.checkpoints import DATA_LAYER_SPELLINGS
from master_config.sections.data_layer import DataLayer, SharedFsStorage
from master_config.sections.experiment import ExperimentConfig
from master_config.sections.ignored import MASTER_SECTIONS, split_ignored
from master_config.sections.likely_mistakes import likely_mistakes
from master_config.sections.masking import MASK, Secrets
from master_config.sections.storage import WithKeys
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
    return _supported_experiment(_merged(path, overrides, template, master_config))


def load_saved_experiment(path: File, overrides: Iterable[str] = ()) -> ExperimentConfig:
    """Read the config in a checkpoint. Storage keys that were saved as masks are left out.

    The checks for typos are skipped, because the values must stay as the trial had them.
    """
    config = _experiment(merge([replace(file_layer(path), problems=()), override_layer(overrides)]))
    storages = {name: section for name, section in config if isinstance(section, WithKeys)}
    masked = (name for name, storage in storages.items() if storage.secret_key == SecretStr(MASK))
    return config.model_copy(update={name: storages[name].without_secrets() for name in masked})


def parse_experiment(settings: Mapping[str, Any]) -> ExperimentConfig:
    """Validate settings that a program holds. `entrypoint` and `searcher` may be absent.

    >>> parse_experiment({"hyperparameters": {"global_batch_size": 32}}).data_layer.type
    'shared_fs'
    """
    return _supported_experiment(mapping_layer(settings), for_run=False)


@dataclass(frozen=True)
class Preview:
    """A valid experiment, for display. `obstacles` are the settings that `harness run` would refuse."""

    yaml: str
    mounts: list[tuple[Path, Path]]
    ignored_keys: list[str]
    obstacles: list[Problem]
    likely_mistakes: list[str]


def preview_experiment(
    path: File,
    overrides: Iterable[str] = (),
    *,
    template: File | None = None,
    master_config: File | None = None,
) -> Preview:
    """Like `load_experiment`, but also accepts settings that only Determined can run."""
    layer = _merged(path, overrides, template, master_config)
    unsupported = Unsupported(layer.settings)
    config = _experiment(_with_placeholders(layer, unsupported, refused=[]))
    return Preview(
        write_yaml(unsupported.restore(config.to_dict(), config.secrets())),
        list(dict.fromkeys(config.data_layer.mounts() + config.checkpoint_storage.mounts())),
        [key for key in config.ignored_keys if not unsupported.is_restored(key)],
        _as_problems(unsupported.reasons, layer),
        likely_mistakes(config),
    )


class _DataLayerAlone(Section):
    data_layer: DataLayer = SharedFsStorage()

    @classmethod
    def explain_unknown(cls, key: object) -> str:
        return ExperimentConfig.explain_unknown(key)


def load_data_layer(path: File) -> DataLayer:
    """The `data_layer` section of an experiment file, a template or a master config.

    An unknown section is still refused: if it is `data_layer` misspelt, the wrong storage would be used.

    >>> load_data_layer("master.yaml").location
    's3://team/cache'
    """
    layer = file_layer(path)
    others = {*ExperimentConfig.spellings(), *MASTER_SECTIONS} - {"data_layer"}
    settings = {key: value for key, value in layer.settings.items() if key not in others}
    return _validate(_DataLayerAlone, replace(layer, settings=settings), for_run=False).data_layer


def _merged(path: File, overrides: Iterable[str], template: File | None, master_config: File | None) -> Layer:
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


def _supported_experiment(layer: Layer, *, for_run: bool = True) -> ExperimentConfig:
    unsupported = Unsupported(layer.settings)
    return _experiment(_with_placeholders(layer, unsupported, unsupported.reasons), for_run=for_run)


def _with_placeholders(layer: Layer, unsupported: Unsupported, refused: list[Mistake]) -> Layer:
    problems = _as_problems(refused + ambiguous_values(layer.settings), layer)
    return replace(layer, settings=unsupported.settings, problems=(*layer.problems, *problems))


def _experiment(layer: Layer, *, for_run: bool = True) -> ExperimentConfig:
    settings, ignored_keys = split_ignored(layer.settings)
    config = _validate(ExperimentConfig, replace(layer, settings=settings), for_run=for_run)
    config._ignored_keys = tuple(sorted({*ignored_keys, *layer.skipped}))
    return config


def _validate(model: type[_Model], layer: Layer, *, for_run: bool) -> _Model:
    folders: dict[object, Path | None] = {}
    for key, origin in layer.origins.items():
        if key[:-1] in (("data_layer",), ("searcher",)):
            folders[key[-1]] = origin.folder
        elif key[:-1] == ("checkpoint_storage",):
            folders[DATA_LAYER_SPELLINGS.get(str(key[-1]), key[-1])] = origin.folder
    problems = list(layer.problems)
    try:
        section = model.model_validate(layer.settings, context=ValidationContext(for_run, folders))
    except ValidationError as error:
        problems += _as_problems(mistakes_in(error), layer)
    if problems:
        raise ConfigError(*sorted(problems, key=lambda p: (p.origin.source, p.origin.line or 0)))
    return section


def _as_problems(mistakes: Sequence[Mistake], layer: Layer) -> list[Problem]:
    if not mistakes:
        return []
    secrets = Secrets(layer.settings)
    return [
        Problem(
            layer.origin_of(key), key, _QUOTED.sub(lambda quoted: secrets.masked_text(quoted[0]), message)
        )
        for key, message in mistakes
    ]
