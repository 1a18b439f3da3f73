"""Writes most of a shard while it fills, so that its memory is used again and little is left at its end.

A shard's file begins with its largest column, at a fixed offset. Where one column is most of the records,
it goes there at once. That is only a guess: the shard is encoded as always, from a mapping of what has been
written, and goes into a new file unless those bytes turn out to be in their place.
"""

import contextlib
import dataclasses
import mmap
import os
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import BinaryIO

import numpy as np

from datalayer.base.files import temporary_beside, wrap_os_errors, write_pieces
from datalayer.format.lmdb_file import FIRST_VALUE_OFFSET, Piece
from datalayer.format.shard_writer import EncodedShard, digest_of_pieces, encode_shard
from datalayer.records.chunks import Chunk, Column

# While one write runs, chunks collect for the next. At the larger size, the factory waits.
_MIN_WRITE_BYTES, _MAX_WRITE_BYTES = 2**22, 2**24
_MIN_SHARE = 2 / 3


class ShardDraft:
    """The chunks of one shard. It writes in `folder`, if there is one, on the threads of `pool`."""

    def __init__(self, folder: Path | None, pool: Executor, compress: bool) -> None:
        self._folder, self._pool, self._compress = None if compress else folder, pool, compress
        self._written: list[tuple[Chunk, int]] = []
        """Chunks without the data of the large column, and the size of that."""
        self._waiting: list[Chunk] = []
        self._waiting_bytes = self._large = 0
        self._writing: Future[None] | None = None
        self._file: BinaryIO | None = None
        self._resources = contextlib.ExitStack()

    def add(self, chunk: Chunk) -> None:
        self._waiting.append(chunk)
        self._waiting_bytes += sum(len(column.data) for column in chunk.columns)
        is_busy = self._writing is not None and not self._writing.done()
        enough_bytes = _MAX_WRITE_BYTES if is_busy else _MIN_WRITE_BYTES
        if self._folder is None or self._waiting_bytes < enough_bytes:
            return
        if not self._has_large_column():
            self._folder = None
            return
        if self._writing:
            self._writing.result()
        pieces = [np.ascontiguousarray(each.columns[self._large].data).data for each in self._waiting]
        self._writing = self._pool.submit(self._write, self._folder, pieces)
        for each, piece in zip(self._waiting, pieces, strict=True):
            self._written.append((self._with_data(each, b""), len(piece)))
        self._waiting, self._waiting_bytes = [], 0

    def encode(self) -> EncodedShard:
        """The shard's file. The draft keeps no chunk."""
        written, rest, self._written, self._waiting = self._written, self._waiting, [], []
        if self._writing is None:
            return encode_shard(rest, self._compress)
        self._writing.result()
        assert self._file
        with wrap_os_errors("read", self._file.name):
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE  # The pages are fetched now, without the GIL.
            mapping = mmap.mmap(self._file.fileno(), self._file.tell(), flags, mmap.PROT_READ)
        column, chunks, start = memoryview(mapping)[FIRST_VALUE_OFFSET:], [], 0
        for chunk, size_bytes in written:
            chunks.append(self._with_data(chunk, column[start : start + size_bytes]))
            start += size_bytes
        encoded = encode_shard(chunks + rest, self._compress)
        if (around := _split_around(column, encoded.pieces)) is None:
            with wrap_os_errors("write to", self._file.name):
                os.fsync(self._file.fileno())  # After a failed write, the mapping may show other bytes.
            return encoded
        head, tail = around
        pieces = [head, column, *tail]
        return _BegunShard(encoded.records, pieces, encoded.elements, encoded.header, file=self._file)

    def close(self) -> None:
        """Once no thread works on it. Removes the file, unless it has become the shard."""
        with contextlib.suppress(OSError):
            self._resources.close()

    def _has_large_column(self) -> bool:
        """Whether the waiting chunks have one, and it is the same as before."""
        first = self._written[0][0] if self._written else self._waiting[0]
        if any(len(chunk.columns) != len(first.columns) for chunk in self._waiting):
            return False
        columns = zip(*(chunk.columns for chunk in self._waiting), strict=True)
        sizes = [sum(len(each.data) for each in slices) for slices in columns]
        if not self._written:
            self._large = sizes.index(max(sizes))
        return sizes[self._large] >= _MIN_SHARE * self._waiting_bytes

    def _with_data(self, chunk: Chunk, data: Piece) -> Chunk:
        columns = list(chunk.columns)
        columns[self._large] = Column(np.frombuffer(data, np.uint8), columns[self._large].lengths)
        return dataclasses.replace(chunk, columns=columns)

    def _write(self, folder: Path, pieces: list[memoryview]) -> None:
        with wrap_os_errors("write to", folder):
            if self._file is None:
                folder.mkdir(parents=True, exist_ok=True)
                path = self._resources.enter_context(temporary_beside(folder / "shard"))
                self._file = self._resources.enter_context(path.open("x+b", buffering=0))
                self._file.seek(FIRST_VALUE_OFFSET)
            write_pieces(self._file.fileno(), pieces)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BegunShard(EncodedShard):
    """Its second piece is in `file` already. It can be written once, to a path in the same folder."""

    file: BinaryIO

    def write(self, path: Path) -> str:
        with self.file as file:
            write_pieces(file.fileno(), self.pieces[2:])
            file.seek(0)
            write_pieces(file.fileno(), self.pieces[:1])
        Path(file.name).replace(path)
        return digest_of_pieces(self.pieces)


def _split_around(column: memoryview, pieces: list[Piece]) -> tuple[bytes, list[Piece]] | None:
    """What comes before and after `column`, if the pieces have this very memory as their first value."""
    offset, origin, head = 0, _address(column) - FIRST_VALUE_OFFSET, list[Piece]()
    for number, piece in enumerate(pieces):
        if offset == FIRST_VALUE_OFFSET + len(column):
            return b"".join(head), pieces[number:]
        if offset + len(piece) <= FIRST_VALUE_OFFSET:
            head.append(piece)
        elif _address(piece) != origin + offset:
            break
        offset += len(piece)
    return None


def _address(piece: Piece) -> int:
    return np.frombuffer(piece, np.uint8).ctypes.data
