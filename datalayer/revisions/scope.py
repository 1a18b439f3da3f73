"""What a host program, such as a trial harness, adds to every call of a factory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Settings


@dataclass(frozen=True)
class Scope:
    """The settings that a factory may read, and the pins that its group of processes shares."""

    settings: Settings = field(default_factory=Settings)
    pins: Pins | None = None
    on_change: str = "rebuild"
    """For factories that do not say."""
    getters: Mapping[str, Any] = field(default_factory=dict)
    """What the host's methods of these names return. A factory that calls one has that in its fingerprint."""
    outputs: Sequence[str] = ()
    """The folders that the host writes to. They are not watched."""
