"""Resumes a download from where it broke off."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from datalayer.stores import retries

READ_BYTES = 1 << 18
_WRITE_BYTES = 1 << 20
# A connection that brings less than this in one time-out is as good as dead.
_MIN_BYTES = 8 << 10


class WrongChecksum(Exception):
    """The downloaded bytes do not match their checksum, so the download must start again."""


class Checksum(Protocol):
    def update(self, data: bytes) -> None: ...

    def digest(self) -> bytes: ...


class Target(Protocol):
    def seek(self, position: int, /) -> object: ...

    def write(self, data: bytes, /) -> object: ...

    def truncate(self) -> object: ...


@dataclass(frozen=True)
class Body:
    """A reply. `pieces` gives bytes as soon as they arrive."""

    pieces: Iterator[bytes]
    is_partial: bool
    tag: str | None
    """Tells this content from the object's others. None if it cannot be fetched from the middle."""
    checksum: tuple[Checksum, bytes] | None = None
    """A new checksum, and its value for the whole object."""
    content_range: str = ""


Open = Callable[[int], AbstractContextManager[Body | None]]
"""Asks for an object from this byte on. Gives None if it has no such byte."""


def range_header(start: int, last: int | None) -> dict[str, str]:
    if last is None:
        return {"Range": f"bytes={start}-"} if start else {}
    return {"Range": f"bytes={start}-{last}"}


class Download:
    def __init__(self, target: Target, note_progress: Callable[[], None]) -> None:
        self._target, self._note_progress = target, note_progress
        self._tag: str | None = None
        self._checksum: tuple[Checksum, bytes] | None = None
        self._position = self._furthest = 0

    def attempt(self, open_body: Open) -> None:
        if self._position and self._tag:
            with open_body(self._position) as body:
                if body and (body.tag == self._tag or not body.is_partial):
                    return self._receive(body)
        with open_body(0) as body:  # Also when the object was replaced meanwhile.
            assert body
            return self._receive(body)

    def _receive(self, body: Body) -> None:
        if not body.is_partial:
            self._position, self._tag, self._checksum = 0, body.tag, body.checksum
        try:
            self._copy(body.pieces)
            if self._checksum and self._checksum[0].digest() != self._checksum[1]:
                raise WrongChecksum
        except WrongChecksum:
            self._position = 0
            raise
        self._target.seek(self._position)
        self._target.truncate()

    def _copy(self, pieces: Iterator[bytes]) -> None:
        held: list[bytes] = []
        held_bytes, recent_bytes, since = 0, 0, time.monotonic()
        try:
            for piece in pieces:
                held.append(piece)
                held_bytes += len(piece)
                recent_bytes += len(piece)
                if held_bytes >= _WRITE_BYTES:
                    self._write(held)
                    held_bytes = 0
                if recent_bytes >= _MIN_BYTES:
                    recent_bytes, since = 0, time.monotonic()
                elif time.monotonic() - since > retries.TIMEOUT_S:
                    raise TimeoutError
        finally:
            self._write(held)

    def _write(self, pieces: list[bytes]) -> None:
        if not (data := b"".join(pieces)):
            return
        pieces.clear()
        self._target.seek(self._position)
        self._target.write(data)
        if self._checksum:
            self._checksum[0].update(data)
        self._position += len(data)
        if self._position >= self._furthest + _MIN_BYTES:
            self._furthest = self._position
            self._note_progress()
