"""What a rank and its launcher tell each other."""

from dataclasses import dataclass
from typing import Any

from harness.errors import HarnessError, RankError
from harness.job.spec import Job, Slot

GREETING = b"\0harness relay\0"


@dataclass(frozen=True)
class Placement:
    """To a relay: the rank to start, the number of ranks on its host, and the launcher's environment."""

    job: Job
    slot: Slot
    local_slots: int
    environ: dict[str, str]
    rendezvous: dict[str, str]
    working_dir: str
    first_slot: int = 0
    """Other trials have the host's slots before this one."""


@dataclass(frozen=True)
class ForkRequest:
    """To a fork server: start a rank with these variables. Its socket follows, and perhaps its output."""

    variables: dict[str, str]
    keeps_stdin: bool


@dataclass(frozen=True)
class PinRequest:
    """From a rank: read a revision pin, or create it if there is `data`."""

    key: str
    data: bytes | None = None


@dataclass(frozen=True)
class PinReply:
    value: bytes | bool | None
    error: str = ""


@dataclass(frozen=True)
class Preempt:
    """To a rank: save a checkpoint after the next batch, and finish."""


@dataclass(frozen=True)
class LogLine:
    level: int
    text: str


@dataclass(frozen=True)
class Upload:
    """The chief has begun to upload a checkpoint, or has ended."""

    is_under_way: bool


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Failure:
    """`kind` is the error that the launcher raises. `is_secondary` marks one caused by another rank's end."""

    rank: int
    text: str
    kind: type[HarnessError] = RankError
    is_secondary: bool = False
    host: str = ""
