"""Sections whose secrets stay out of a pickle, unless it goes to a worker process."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, SupportsIndex

from master_config.errors import dotted
from master_config.sections.base import Section
from master_config.sections.masking import masks_in
from master_config.values import FrozenDict

log = logging.getLogger("master_config")

# What this process has pickled, by a digest of all but its secrets. So a pickle is alike in every process.
_originals: dict[str, list[Any]] = {}


class SectionWithSecrets(Section):
    """Unpickled in the process that pickled it, it is whole. Elsewhere it is `without_secrets()`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, cls._reduce_for_worker)

    def without_secrets(self) -> SectionWithSecrets:
        """A copy with no storage keys, and with other secrets masked. Itself, if it has neither."""
        raise NotImplementedError

    @property
    def masked_keys(self) -> list[str]:
        """The dotted names of the settings that hold a mask in place of their value."""
        return []

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        bare = self.without_secrets()
        if bare is self:
            return self._reduce_for_worker()
        name = _name_of(bare)
        return _recall, (name, _remember(name, self), *bare._reduce_for_worker()[1])

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        """The library's `workers=` finds this by its name."""
        return _rebuild, (type(self), self.__getstate__())


class DictWithSecrets(FrozenDict):
    """A mapping of a config. It is printed as `masked`, and pickled as a `SectionWithSecrets` is."""

    def __init__(self, items: Mapping[Any, Any], masked: FrozenDict) -> None:
        super().__init__(items)
        self._masked = masked

    def __repr__(self) -> str:
        return repr(self._masked)

    def __reduce__(self) -> tuple[Any, ...]:
        name = _name_of(self._masked)
        return _recall_dict, (name, _remember(name, self), self._masked)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        return DictWithSecrets, (self._items, self._masked)


ForkingPickler.register(DictWithSecrets, DictWithSecrets._reduce_for_worker)


def guarded(value: Any, masked: Any) -> Any:
    """`value`, with a `DictWithSecrets` for each mapping in which `masked` hides something."""
    if not masks_in(masked):
        return value
    if isinstance(value, FrozenDict):
        return DictWithSecrets({key: guarded(item, masked[key]) for key, item in value.items()}, masked)
    return tuple(map(guarded, value, masked)) if type(value) is tuple else value


def _name_of(bare: object) -> str:
    return hashlib.sha256(repr(bare).encode(errors="backslashreplace")).hexdigest()[:16]


def _remember(name: str, section: object) -> int:
    alike = _originals.setdefault(name, [])
    with suppress(ValueError):  # It is new, or holds an array that cannot be compared.
        return alike.index(section)
    alike.append(section)
    return len(alike) - 1


def _rebuild(model: type[SectionWithSecrets], state: dict[Any, Any]) -> SectionWithSecrets:
    section = model.__new__(model)
    section.__setstate__(state)
    return section


def _recall(name: str, number: int, model: type[SectionWithSecrets], state: dict[Any, Any]) -> Section:
    with suppress(LookupError):
        whole: Section = _originals[name][number].model_copy()
        return whole
    bare = _rebuild(model, state)
    if bare.masked_keys:
        _warn_of_masks(bare.masked_keys)
    return bare


def _recall_dict(name: str, number: int, masked: FrozenDict) -> Any:
    with suppress(LookupError):
        return _originals[name][number]
    _warn_of_masks(list(map(dotted, masks_in(masked))))
    return masked


def _warn_of_masks(keys: list[str]) -> None:
    log.warning(
        "A pickle holds no secrets, so this config has masks for %s. Load its file to get the values.",
        ", ".join(keys),
    )
