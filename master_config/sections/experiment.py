"""The experiment file's settings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from master_config.errors import describe, dotted
from master_config.parsing.yaml_writer import write_yaml
from master_config.sections.base import MISSING, Section, validation_error
from master_config.sections.checkpoints import CheckpointStorage, SharedFsCheckpoints
from master_config.sections.data_layer import DataLayer, SharedFsStorage
from master_config.sections.environment import VARIABLES, Environment
from master_config.sections.fields import Count, Flag, Natural, Text, one_of, read_text
from master_config.sections.hyperparameters import read_hyperparameters, smallest_batch_size
from master_config.sections.ignored import IGNORED_SECTIONS, IGNORED_WITHIN
from master_config.sections.length import DEFAULT_BATCHES_PER_STEP, Period
from master_config.sections.masking import Secrets, masks_in
from master_config.sections.pickling import SectionWithSecrets, protect_secrets
from master_config.sections.ranges import draw_values
from master_config.sections.searcher import Searcher, check_grid, read_searcher
from master_config.sections.storage import StorageSection, WithKeys
from master_config.values import FrozenDict, freeze, thaw

_Policy = Literal["best", "all", "none"]


def _read_entrypoint(value: object) -> str:
    text = read_text(value).strip()
    if not re.fullmatch(r"[\w.-]+:[\w.]+", text) or ".py:" in text:
        raise ValueError(
            f"found {describe(value)}, expected module:Class with no .py, such as model_def:MnistTrial."
        )
    return text


def _read_data(value: object) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError(f"found {describe(value)}, expected `name: value` lines.")
    return freeze(value)


class Resources(Section):
    slots_per_trial: Count = 1

    @classmethod
    def spellings(cls) -> list[str]:
        return [*cls.model_fields, *IGNORED_WITHIN["resources"]]


class Optimizations(Section):
    """How often and in what form the ranks exchange gradients."""

    aggregation_frequency: Count = 1
    average_aggregated_gradients: Flag = True
    gradient_compression: Flag = False

    @classmethod
    def spellings(cls) -> list[str]:
        return [*cls.model_fields, *IGNORED_WITHIN["optimizations"]]


class Reproducibility(Section):
    experiment_seed: Natural = 0


class ExperimentConfig(SectionWithSecrets):
    """A validated experiment. Nothing in it can be changed, at any depth.

    >>> config = parse_experiment({"hyperparameters": {"global_batch_size": 64}})
    >>> config.resources.slots_per_trial, config.hyperparameter_values()
    (1, {'global_batch_size': 64})
    """

    # Order matters: the validators of later fields read `resources` and `batches_per_step`.
    name: Text | None = None
    description: Text | None = None
    entrypoint: Annotated[str, BeforeValidator(_read_entrypoint)] | None = Field(None, validate_default=True)
    resources: Resources = Resources()
    hyperparameters: Annotated[Mapping[str, Any], PlainValidator(read_hyperparameters)]
    batches_per_step: Count = DEFAULT_BATCHES_PER_STEP
    searcher: Searcher | None = Field(None, validate_default=True)
    records_per_epoch: Annotated[Count | None, BeforeValidator(lambda n: None if n == 0 else n)] = None
    min_validation_period: Period = None
    min_checkpoint_period: Period = None
    perform_initial_validation: Flag = False
    checkpoint_policy: Annotated[_Policy, one_of(_Policy)] = "best"
    checkpoint_storage: CheckpointStorage = SharedFsCheckpoints()
    max_restarts: Natural = 0
    optimizations: Optimizations = Optimizations()
    reproducibility: Reproducibility = Reproducibility()
    data: Annotated[Mapping[str, Any], PlainValidator(_read_data)] = FrozenDict()
    data_layer: DataLayer = SharedFsStorage()
    environment: Environment | None = None

    _ignored_keys: tuple[str, ...] = PrivateAttr(default=())

    @classmethod
    def spellings(cls) -> list[str]:
        return [*cls.model_fields, *IGNORED_SECTIONS]

    @field_validator("entrypoint", "searcher")
    @classmethod
    def _require_for_run(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.context and info.context.for_run:
            raise ValueError(MISSING)
        return value

    @field_validator("searcher", mode="before")
    @classmethod
    def _read_searcher(cls, given: object, info: ValidationInfo) -> object:
        if given is None or isinstance(given, Searcher):
            return given
        return read_searcher(given, info)

    @model_validator(mode="after")
    def _check_grid(self) -> ExperimentConfig:
        if self.searcher is not None and self.searcher.name == "grid":
            check_grid(self.hyperparameters)
        return self

    @model_validator(mode="after")
    def _protect_sections(self) -> ExperimentConfig:
        """A section that is printed or pickled on its own hides what the whole config would."""
        masked = self._masked()
        for name in ("hyperparameters", "data"):
            vars(self)[name] = protect_secrets(getattr(self, name), getattr(masked, name))
        if self.environment and masked.environment:
            shown = masked.environment.environment_variables
            variables = protect_secrets(self.environment.environment_variables, shown)
            vars(self)["environment"] = self.environment.model_copy(update={VARIABLES: variables})
        return self

    @field_validator("hyperparameters")
    @classmethod
    def _check_batch_size(cls, value: Mapping[str, Any], info: ValidationInfo) -> Mapping[str, Any]:
        size, slots = smallest_batch_size(value), info.data.get("resources", Resources()).slots_per_trial
        if size < slots:
            message = f"{size} records cannot fill {slots} slots. Raise it, or lower slots_per_trial."
            raise validation_error([(("global_batch_size",), message)])
        return value

    @property
    def ignored_keys(self) -> tuple[str, ...]:
        """The dotted names of the given keys that have no effect here."""
        return self._ignored_keys

    def hyperparameter_values(self, seed: int | None = None) -> dict[str, Any]:
        """One trial's hyperparameters as a plain copy. `seed` defaults to the experiment's."""
        seed = self.reproducibility.experiment_seed if seed is None else seed
        return draw_values(self.hyperparameters, seed)

    def data_values(self) -> dict[str, Any]:
        """The `data` section as a plain copy."""
        return dict(thaw(self.data))

    def environment_variables(self) -> dict[str, str]:
        """What the experiment adds to this process's environment."""
        return self.environment.variables(os.environ) if self.environment else {}

    def secrets(self) -> Secrets:
        """This experiment's secrets, for masking whatever is printed or saved."""
        connections = (self.data_layer.connection(), self.checkpoint_storage.connection())
        keys = [each[key] for each in connections for key in ("access_key", "secret_key") if key in each]
        return Secrets(self._user_settings(), keys)

    @property
    def masked_keys(self) -> list[str]:
        storages = {name: each.connection() for name, each in self if isinstance(each, StorageSection)}
        return [dotted(key) for key in masks_in(self._user_settings() | storages)]

    def without_secrets(self) -> ExperimentConfig:
        storages = {name: each for name, each in self if isinstance(each, WithKeys) and each.secret_key}
        masked = self._masked()
        if not storages and not masked.masked_keys:
            return self
        return masked.model_copy(update={name: each.without_secrets() for name, each in storages.items()})

    def _user_settings(self) -> dict[str, Any]:
        """The settings that take any text, and so may hold a secret."""
        settings = {name: getattr(self, name) for name in ("name", "description", "hyperparameters", "data")}
        return settings | ({"environment": dict(self.environment)} if self.environment else {})

    def _masked(self) -> ExperimentConfig:
        masked = self.secrets().masked(self._user_settings())
        if self.environment:
            masked["environment"] = self.environment.model_copy(update=masked["environment"])
        return self.model_copy(update=masked)

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return list(self._masked())

    def to_dict(self) -> dict[str, Any]:
        """All settings as a plain copy, with defaults filled in and secrets masked."""
        return dict(_plain(self._masked()))

    def to_yaml(self) -> str:
        """`to_dict()` as an experiment file, in which `1.10` is still `1.10`."""
        return write_yaml(self.to_dict())


def _plain(value: object) -> Any:
    if isinstance(value, Section):
        return {key: _plain(item) for key, item in value if item is not None}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, SecretStr | Path) else thaw(value)
