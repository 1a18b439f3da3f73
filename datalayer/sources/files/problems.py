"""How a reader says that a part of a file is broken."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class BadInput:
    """`place` is such as "line 7" or "from record 12 on", and empty where the whole file is meant."""

    file: str
    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, {self.place}: {self.reason}" if self.place else f"{self.file}: {self.reason}"


Report = Callable[[str, str], None]
"""Takes a place in the file that is being read, and a reason. If it returns, that place is skipped."""

CUT_OFF = "the file is cut off. Copy or write it again."


def is_disk_error(error: Exception) -> bool:
    """Parsers raise a plain OSError for bad bytes too, but that has no number. Only bad bytes are skipped."""
    network = isinstance(error, ConnectionError | TimeoutError)
    return network or (isinstance(error, OSError) and error.errno is not None)
