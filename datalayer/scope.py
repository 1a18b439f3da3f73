"""What a host program, such as a trial harness, adds to every call of a factory."""

from dataclasses import dataclass, field

from datalayer.pins import Pins
from datalayer.settings import Settings


@dataclass(frozen=True)
class Scope:
    """The settings that a factory may read, and the pins that its group of processes shares."""

    settings: Settings = field(default_factory=Settings)
    pins: Pins | None = None
