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

# What this process has pickled. The key is a digest of the masked copy, so it is equal in every process.
_originals: dict[str, list[Any]] = {}


class SectionWithSecrets(Section):
    """Keeps its secrets if it is unpickled in the same process. Elsewhere it is `without_secrets()`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, cls._reduce_for_worker)

    def without_secrets(self) -> SectionWithSecrets:
        """A copy with no storage keys and with other secrets masked, or `self` if it has no secrets."""
        raise NotImplementedError

    @property
    def masked_keys(self) -> list[str]:
        """The dotted names of the settings that hold a mask in place of their value."""
        return []

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        masked = self.without_secrets()
        if masked is self:
            return self._reduce_for_worker()
        digest = _digest_of(masked)
        return _unpickle, (digest, _remember(digest, self), *masked._reduce_for_worker()[1])

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        """Pickle with the secrets. The library's `workers=` looks this method up by name."""
        return _rebuild, (type(self), self.__getstate__())


class DictWithSecrets(FrozenDict):
    """A mapping in a config that prints as `masked`, and pickles like a `SectionWithSecrets`."""

    def __init__(self, items: Mapping[Any, Any], masked: FrozenDict) -> None:
        super().__init__(items)
        self._masked = masked

    def __repr__(self) -> str:
        return repr(self._masked)

    def __reduce__(self) -> tuple[Any, ...]:
        digest = _digest_of(self._masked)
        return _unpickle_dict, (digest, _remember(digest, self), self._masked)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        return DictWithSecrets, (self._items, self._masked)


ForkingPickler.register(DictWithSecrets, DictWithSecrets._reduce_for_worker)


def protect_secrets(value: Any, masked: Any) -> Any:
    """A copy of `value` in which each mapping that holds a secret is a `DictWithSecrets`."""
    if not masks_in(masked):
        return value
    if isinstance(value, FrozenDict):
        items = {key: protect_secrets(item, masked[key]) for key, item in value.items()}
        return DictWithSecrets(items, masked)
    return tuple(map(protect_secrets, value, masked)) if type(value) is tuple else value


def _digest_of(masked: object) -> str:
    return hashlib.sha256(repr(masked).encode(errors="backslashreplace")).hexdigest()[:16]


def _remember(digest: str, section: object) -> int:
    candidates = _originals.setdefault(digest, [])
    with suppress(ValueError):  # It is new, or holds an array that cannot be compared.
        return candidates.index(section)
    candidates.append(section)
    return len(candidates) - 1


def _rebuild(model: type[SectionWithSecrets], state: dict[Any, Any]) -> SectionWithSecrets:
    section = model.__new__(model)
    section.__setstate__(state)
    return section


def _unpickle(digest: str, index: int, model: type[SectionWithSecrets], state: dict[Any, Any]) -> Section:
    with suppress(LookupError):
        original: Section = _originals[digest][index].model_copy()
        return original
    masked = _rebuild(model, state)
    if masked.masked_keys:
        _warn_about_masks(masked.masked_keys)
    return masked


def _unpickle_dict(digest: str, index: int, masked: FrozenDict) -> Any:
    with suppress(LookupError):
        return _originals[digest][index]
    _warn_about_masks(list(map(dotted, masks_in(masked))))
    return masked


def _warn_about_masks(keys: list[str]) -> None:
    log.warning(
        "A pickle holds no secrets, so this config has masks for %s. Load its file to get the values.",
        ", ".join(keys),
    )
