"""Sections whose secrets stay out of a pickle, unless it goes to a worker process."""

from __future__ import annotations

import hashlib
import logging
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, SupportsIndex

from master_config.sections.base import Section

log = logging.getLogger("master_config")

# What this process has pickled, by a digest of all but its secrets. So a pickle is alike in every process.
_originals: dict[str, list[SectionWithSecrets]] = {}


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
        name = hashlib.sha256(repr(bare).encode(errors="backslashreplace")).hexdigest()[:16]
        return _recall, (name, _remember(name, self), *bare._reduce_for_worker()[1])

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        """The library's `workers=` finds this by its name."""
        return _rebuild, (type(self), self.__getstate__())


def _remember(name: str, section: SectionWithSecrets) -> int:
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
        return _originals[name][number].model_copy()
    bare = _rebuild(model, state)
    if bare.masked_keys:
        log.warning(
            "A pickle holds no secrets, so this config has masks for %s. Load its file to get the values.",
            ", ".join(bare.masked_keys),
        )
    return bare
