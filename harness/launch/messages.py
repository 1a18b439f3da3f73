"""What a rank tells its launcher."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LogLine:
    level: int
    text: str


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Failure:
    """`is_echo` marks an error that says no more than that another rank has gone."""

    rank: int
    text: str
    is_echo: bool = False
    is_usage: bool = False
