"""What a rank and its launcher tell each other."""

from dataclasses import dataclass
from typing import Any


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
