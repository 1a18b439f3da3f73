"""Streams the files in a tar, and notices a broken or cut-off one, at which `tarfile` would just end."""

import re
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.sources.files.problems import CUT_OFF
from datalayer.sources.files.unpacking import is_cut_off

_SKIP_BYTES = 2**20
_END_BYTES = 2 * tarfile.BLOCKSIZE
_MAX_PADDING_BYTES = 2**20 + _END_BYTES
_ZEROS = tarfile.EOFHeaderError  # type: ignore[attr-defined]
_NO_MORE_BYTES = tarfile.EmptyHeaderError  # type: ignore[attr-defined]
# A regular file whose name has no prefix: the name, the size and the checksum.
_PLAIN_HEADER = re.compile(rb"(.{99}\0).{24}([0-7]{11})[\0 ].{12}([0-7]{6})\0 0.{188}\0.{166}", re.DOTALL)


class BrokenTarError(Exception):
    """Nothing after this place can be found."""


class Member:
    """A file in the tar. It can be read until the next is asked for."""

    def __init__(self, stream: BinaryIO, name: str, size: int, is_regular: bool) -> None:
        self.name, self.size, self._stream, self._is_regular = name, size, stream, is_regular
        self.bytes_read = 0

    def read(self) -> bytes:
        """Raises ValueError if it holds nothing that can be stored."""
        if not self._is_regular:
            raise ValueError(
                "is a link or another special file. Pack the folder again with "
                "`tar --sort=name --dereference --hard-dereference`."
            )
        if self.size > MAX_VALUE_BYTES:
            raise ValueError(
                f"takes {self.size:,} bytes, but the limit is 1 GiB. Cut it into several records."
            )
        data = self._stream.read(self.size)
        self.bytes_read = len(data)
        if len(data) < self.size:
            raise BrokenTarError(CUT_OFF)
        return data


class _Rewinding:
    """Gives `tarfile` a header that has been read already, and then the rest of the stream."""

    def __init__(self, stream: BinaryIO) -> None:
        self.unread, self._stream = b"", stream

    def read(self, size: int) -> bytes:
        head, self.unread = self.unread[:size], self.unread[size:]
        return head + self._stream.read(size - len(head))

    def tell(self) -> int:
        return self._stream.tell() - len(self.unread)


def _plain_member(stream: BinaryIO, header: bytes) -> Member | None:
    """`tarfile` takes longer over a header than all else does over a small record."""
    plain = _PLAIN_HEADER.fullmatch(header)
    # The checksum counts its own eight bytes as spaces.
    if not plain or int(plain[3], 8) != sum(header.translate(None, b"\0")) - sum(plain[3]) + 7 * ord(" "):
        return None
    return Member(
        stream, plain[1].partition(b"\0")[0].decode("utf-8", "surrogateescape"), int(plain[2], 8), True
    )


def members(stream: BinaryIO) -> Iterator[Member]:
    """Raises BrokenTarError. Goes on after the mark of the end, as tars may be joined with `cat`."""
    begun = zeros = 0

    class Header(tarfile.TarInfo):
        __slots__ = ()

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            nonlocal begun, zeros
            offset = archive.offset
            try:
                header = super().fromtarfile(archive)
            except _ZEROS:
                zeros += tarfile.BLOCKSIZE
                if zeros > _MAX_PADDING_BYTES:  # Such as a download that reserved its space.
                    raise _no_header(offset + tarfile.BLOCKSIZE - zeros) from None
                raise
            except _NO_MORE_BYTES:
                if zeros and not is_cut_off(stream):
                    raise
                raise BrokenTarError(CUT_OFF) from None
            except (tarfile.HeaderError, ValueError):
                raise _no_header(offset) from None
            if zeros:
                # A tar ends in two blocks of zeros, and may be padded. Other zeros have replaced members.
                ends_a_record = (offset - begun) % tarfile.RECORDSIZE == 0
                is_padded = ends_a_record and zeros < _END_BYTES + tarfile.RECORDSIZE
                if zeros != _END_BYTES and not is_padded:
                    raise _no_header(offset - zeros)
                begun, zeros = offset, 0
            return header

    source: Any = _Rewinding(stream)
    archive: Any = tarfile.TarFile(fileobj=source, tarinfo=Header, ignore_zeros=True, encoding="utf-8")
    while header := archive.next():
        archive.members.clear()  # It would keep every header.
        if not header.isdir():
            yield Member(stream, header.name, header.size, header.isreg() and not header.issparse())
        _skip(stream, archive.offset - stream.tell())
        # A global header may change the names and sizes of all that follow.
        is_changed = any(key in ("path", "size") or key.startswith("GNU.") for key in archive.pax_headers)
        while not is_changed:
            block = stream.read(tarfile.BLOCKSIZE)
            if (member := _plain_member(stream, block)) is None:
                source.unread, archive.offset = block, stream.tell() - len(block)
                break
            yield member
            _skip(stream, member.size + -member.size % tarfile.BLOCKSIZE - member.bytes_read)


def _skip(stream: BinaryIO, size: int) -> None:
    """`tarfile` would seek, which compressed data cannot."""
    while size > 0:
        if not (skipped := len(stream.read(min(size, _SKIP_BYTES)))):
            raise BrokenTarError(CUT_OFF)
        size -= skipped


def _no_header(offset: int) -> BrokenTarError:
    return BrokenTarError(
        f"byte {offset:,} starts no whole tar header, so the file is cut off or damaged, or is no tar. "
        "Copy or write it again."
    )
