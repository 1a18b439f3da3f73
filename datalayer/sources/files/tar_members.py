"""Streams the files in a tar, and notices a broken or cut-off one, at which `tarfile` would just end."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.sources.files.problems import CUT_OFF
from datalayer.sources.files.unpacking import is_cut_off

_SKIP_BYTES = 2**20


class BrokenTarError(Exception):
    """Nothing after this place can be found."""


class Member:
    """A file in the tar. It can be read until the next is asked for."""

    def __init__(self, stream: BinaryIO, header: tarfile.TarInfo) -> None:
        self.name, self.size, self._stream, self._header = header.name, header.size, stream, header

    def read(self) -> bytes:
        """Raises ValueError if it holds nothing that can be stored."""
        if not self._header.isreg() or self._header.issparse():
            raise ValueError(
                "is a link or another special file. Pack the folder again with "
                "`tar --sort=name --dereference --hard-dereference`."
            )
        if self.size > MAX_VALUE_BYTES:
            raise ValueError(
                f"takes {self.size:,} bytes, but the limit is 1 GiB. Cut it into several records."
            )
        data = self._stream.read(self.size)
        if len(data) < self.size:
            raise BrokenTarError(CUT_OFF)
        return data


def members(stream: BinaryIO) -> Iterator[Member]:
    """Raises BrokenTarError. Goes on after the mark of the end, as tars may be joined with `cat`."""
    end_marked = False

    class Header(tarfile.TarInfo):
        __slots__ = ()

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            nonlocal end_marked
            try:
                header = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                    end_marked = True
                    raise
                damaged = isinstance(error, tarfile.InvalidHeaderError)  # type: ignore[attr-defined]
                if damaged or not end_marked or is_cut_off(stream) or stream.tell() % tarfile.BLOCKSIZE:
                    raise BrokenTarError(_no_header(archive.offset) if damaged else CUT_OFF) from None
                raise
            end_marked = False
            return header

    archive: Any = tarfile.TarFile(fileobj=stream, tarinfo=Header, ignore_zeros=True, encoding="utf-8")
    while header := archive.next():
        archive.members.clear()  # It would keep every header.
        if not header.isdir():
            yield Member(stream, header)
        # `tarfile` would seek, which compressed data cannot.
        while (rest := archive.offset - stream.tell()) > 0:
            if not stream.read(min(rest, _SKIP_BYTES)):
                raise BrokenTarError(CUT_OFF)


def _no_header(offset: int) -> str:
    return (
        f"byte {offset:,} starts no tar header, so the file is damaged or is no tar. Copy or write it again."
    )
