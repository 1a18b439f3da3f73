"""How long to train, or how often to do something."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo, model_validator

from master_config.errors import ConfigError, describe
from master_config.sections.base import Section
from master_config.sections.fields import Count, read_whole

DEFAULT_BATCHES_PER_STEP = 100


class Length(Section):
    """An amount of training, in exactly one of three units.

    >>> Length(epochs=2).to_batches(global_batch_size=64, records_per_epoch=1000)
    32
    """

    batches: Count | None = None
    records: Count | None = None
    epochs: Count | None = None

    @model_validator(mode="after")
    def _has_one_unit(self) -> Length:
        units = [unit for unit, count in self if count is not None]
        if len(units) != 1:
            found = " and ".join(units) or "no unit"
            raise ValueError(f"found {found}, expected exactly one of batches, records and epochs.")
        return self

    @property
    def unit(self) -> str:
        return next(unit for unit, count in self if count is not None)

    @property
    def count(self) -> int:
        return int(getattr(self, self.unit))

    def to_batches(self, global_batch_size: int, records_per_epoch: int | None = None) -> int:
        """The number of global batches that covers this length. A part of a batch counts as one."""
        if self.batches is not None:
            return self.batches
        if self.records is not None:
            return -(-self.records // global_batch_size)
        if self.epochs is None or not records_per_epoch:
            raise ConfigError(
                "a length is given in epochs, but the size of an epoch is unknown. "
                "Set records_per_epoch, or give the length in batches or records."
            )
        return -(-self.epochs * records_per_epoch // global_batch_size)


def steps_as_length(steps: int, info: ValidationInfo) -> Length:
    """Convert Determined's steps to batches. `info` comes from a validator of `ExperimentConfig`."""
    return Length(batches=steps * info.data.get("batches_per_step", DEFAULT_BATCHES_PER_STEP))


def _read_length(value: object) -> object:
    if not isinstance(value, Mapping | Length):
        raise ValueError(
            f"found {describe(value)}, expected {{batches: N}}, {{records: N}} or {{epochs: N}}."
        )
    return value


def _read_period(value: Any, info: ValidationInfo) -> object:
    # Determined spells "never" as a period of zero.
    if value in (0, *({unit: 0} for unit in Length.model_fields)):
        return None
    if isinstance(value, int | float) or str(value).isdigit():
        return steps_as_length(read_whole(value, minimum=1), info)
    return _read_length(value)


Duration = Annotated[Length, BeforeValidator(_read_length)]
Period = Annotated[Length | None, BeforeValidator(_read_period)]
