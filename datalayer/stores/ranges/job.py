"""One call's ranges, and which of them have arrived."""

import itertools
import re
import threading
from collections.abc import Sequence

_CONTENT_RANGE = re.compile(r"\s*bytes[ =](\d+-\d+)/(?:\d+|\*)\s*")


class RangeJob:
    """A row is one range. Any thread may deliver one, until the job is closed."""

    def __init__(
        self, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
    ) -> None:
        self.keys, self.starts, self.sizes = keys, list(map(int, starts)), list(map(int, sizes))
        self.missing = set(range(len(keys)))
        self.is_closed = False
        self._places = list(itertools.accumulate(self.sizes, initial=0))
        self._out, self._lock = out, threading.Lock()

    def span(self, row: int) -> str:
        """The first and the last byte, as HTTP writes them."""
        return f"{self.starts[row]}-{self.starts[row] + self.sizes[row] - 1}"

    def is_answered_by(self, row: int, content_range: str) -> bool:
        match = _CONTENT_RANGE.fullmatch(content_range)
        return match is not None and match[1] == self.span(row)

    def deliver(self, row: int, data: bytes | memoryview) -> None:
        with self._lock:
            if not self.is_closed:
                self._out[self._places[row] : self._places[row + 1]] = data
                self.missing.discard(row)

    def missing_rows(self) -> list[int]:
        with self._lock:
            return sorted(self.missing)

    def close(self) -> None:
        with self._lock:
            self.is_closed, self._out = True, memoryview(b"")
