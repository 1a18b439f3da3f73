"""The local end of a transfer. A disk's error must not be mistaken for the network's, and retried."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from datalayer.base.files import wrap_os_errors


def fill_in_place(path: Path, blocks: Iterator[bytes]) -> None:
    """Write the blocks over a file's content. The file is not touched until the first arrives."""
    first = next(blocks, b"")
    with wrap_os_errors("write", path):
        # Not truncated yet: its size may represent space that the caller has reserved.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        size_bytes = 0
        for block in itertools.chain([first], blocks):
            rest = memoryview(block)
            with wrap_os_errors("write", path):
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            size_bytes += len(block)
        with wrap_os_errors("write", path):
            os.ftruncate(descriptor, size_bytes)
    finally:
        with wrap_os_errors("write", path):  # NFS reports a full disk as late as this.
            os.close(descriptor)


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
