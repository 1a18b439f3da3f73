"""The local end of a transfer. A disk's error must not be mistaken for the network's, and retried."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from datalayer.base.files import wrap_os_errors


class InPlaceFile:
    """Writes over a file's content. The file is not touched until there is something to write."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0
        self._descriptor: int | None = None

    def seek(self, position: int) -> None:
        self._position = position

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with wrap_os_errors("write", self._path):
            while rest:
                written = os.pwrite(self._open(), rest, self._position)
                rest, self._position = rest[written:], self._position + written

    def truncate(self) -> None:
        with wrap_os_errors("write", self._path):
            os.ftruncate(self._open(), self._position)

    def close(self) -> None:
        if self._descriptor is not None:
            with wrap_os_errors("write", self._path):  # NFS reports a full disk as late as this.
                os.close(self._descriptor)

    def _open(self) -> int:
        if self._descriptor is None:
            # Not truncated yet: its size may represent space that the caller has reserved.
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
        return self._descriptor


class _UploadFile(io.BufferedReader):
    failure: OSError | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        try:
            return super().read(size)
        except OSError as error:
            self.failure = error
            raise


@contextlib.contextmanager
def opened_for_upload(path: Path) -> Iterator[BinaryIO]:
    """Open a file for an SDK. A failed read is raised as such, where the SDK would blame the connection."""
    with wrap_os_errors("read", path):
        file = _UploadFile(io.FileIO(path))
    with file:
        try:
            yield file
        except Exception:
            if file.failure is None:
                raise
    if file.failure is not None:
        with wrap_os_errors("read", path):
            raise file.failure
