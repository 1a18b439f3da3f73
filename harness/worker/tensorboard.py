"""A trial's metrics and speed as TensorBoard event files."""

import logging
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

log = logging.getLogger("harness")


class EventWriter:
    """Encodes the few fields itself: tensorboardX would import PyTorch and both cloud SDKs into the chief."""

    def __init__(self, folder: Path, batches_done: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        first_step = batches_done + 1 if batches_done else 0
        # A session start makes TensorBoard drop what an earlier attempt wrote past the checkpoint.
        self._header = _event(0, 3, b"brain.Event:2") + _event(first_step, 7, b"\x08\x01")
        self._has_failed = False

    def write(self, group: str, step: int, values: Mapping[str, Any]) -> None:
        """A failure ends the charts, but not the run."""
        if self._has_failed:
            return
        event = scalars_event(step, {f"{group}/{name}": value for name, value in values.items()})
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(self._header + event)
            self._header = b""
        except OSError as error:
            self._has_failed = True
            log.warning("No more TensorBoard events will be written to %s: %s", self._path.parent, error)


@np.errstate(over="ignore")
def scalars_event(step: int, values: Mapping[str, Any]) -> bytes:
    """The single numbers among `values`, as bytes to append to an event file."""
    scalars = (
        _field(1, _field(1, tag.encode()) + b"\x15" + np.array(value, "<f4").tobytes())
        for tag, value in values.items()
        if isinstance(value, int | float)
    )
    return _event(step, 5, b"".join(scalars))


def _event(step: int, field_number: int, content: bytes) -> bytes:
    """A TFRecord of an `Event` message. Field 3 is its file version, 5 its summary and 7 its session log."""
    event = struct.pack("<Bd", 0x09, time.time()) + b"\x10" + _varint(step) + _field(field_number, content)
    length = struct.pack("<Q", len(event))
    return length + _masked_crc32c(length) + event + _masked_crc32c(event)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _masked_crc32c(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
