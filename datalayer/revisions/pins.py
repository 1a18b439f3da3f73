"""Keeps the ranks and trials of an experiment on the same revision for each call."""

import time
from collections.abc import Callable, Collection
from typing import Protocol

import pydantic

from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Fingerprint, Inputs
from datalayer.revisions.parts import PartListing


class PinStore(Protocol):
    """As much of a store as pins need."""

    def locate(self, key: str) -> str: ...

    def read(self, key: str) -> bytes | None: ...

    def create(self, key: str, data: bytes) -> bool: ...


class Pin(pydantic.BaseModel, frozen=True):
    """The revision that the group uses for calls with these inputs."""

    inputs: Inputs
    revision: str
    listing: PartListing | None = None
    fingerprint: Fingerprint | None = None
    """The values and environment variables of the call that made the pin."""


class Pins:
    """Numbered create-if-absent objects in a store that the whole group can reach.

    The first pin that fits a call wins, so no locks are needed.
    """

    def __init__(
        self,
        store: PinStore,
        is_resuming: bool = False,
        clock_ns: Callable[[], int] = time.time_ns,
        resumed_revisions: Collection[str] = (),
    ) -> None:
        self.resumed_revisions = resumed_revisions
        """Those that the checkpoint of a resumed trial names."""
        self.clock_ns = clock_ns
        self._store, self.is_resuming = store, is_resuming
        self.claims: dict[tuple[str, str], str] = {}
        """For each pin that this process has used, the values of the call that used it."""

    def read(self, call_id: str) -> list[Pin]:
        """The pins for one call, oldest first."""
        pins: list[Pin] = []
        while (data := self._store.read(key := _key(call_id, len(pins)))) is not None:
            try:
                pins.append(Pin.model_validate_json(data))
            except pydantic.ValidationError:
                raise DamagedDataError(
                    f"{self._store.locate(key)} should name the revision that this experiment uses, but "
                    "is damaged. Restore the file, or delete it to go on with the newest revision."
                ) from None
        return pins

    def add(self, call_id: str, seen: int, pin: Pin) -> bool:
        """Add a pin after the `seen` ones. False if somebody else added one first."""
        return self._store.create(_key(call_id, seen), pin.model_dump_json().encode())


def _key(call_id: str, index: int) -> str:
    return f"{call_id}-{index + 1}.json"
