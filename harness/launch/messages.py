"""What a rank and its launcher tell each other."""

from dataclasses import dataclass, replace
from typing import Any

from harness.job.spec import Job, Slot

GREETING = b"\0harness relay\0"


@dataclass(frozen=True)
class Placement:
    """To a relay: the rank to start, the number of ranks on its host, and the launcher's surroundings."""

    job: Job
    slot: Slot
    local_slots: int
    environ: dict[str, str]
    horovod: dict[str, str]
    working_dir: str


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
class Finished:
    result: Any


@dataclass(frozen=True)
class Failure:
    """`is_echo` marks an error that says no more than that another rank has gone.

    `would_recur` marks a mistake in the experiment or the trial, which a restart would only meet again.
    """

    rank: int
    text: str
    is_echo: bool = False
    is_usage: bool = False
    would_recur: bool = False
    host: str = ""
    ends_search: bool = False

    def on_host(self, host: str) -> "Failure":
        return replace(self, host=host)
