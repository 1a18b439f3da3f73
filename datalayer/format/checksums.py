"""Checksums for small chunks of a shard's file, so that a reader can check a range without the rest.

They are stored beside the data and are not checked themselves: a damaged one can only make a check fail.
Each is mixed with a salt from the shard's header, so the checksums of another shard fail too.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import numpy.typing as npt
import xxhash

from datalayer.format.lmdb_file import Piece

Checksums = npt.NDArray[np.uint32]

CHECKSUM_BYTES = 4
_SMALLEST_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 2**12, 2**16
# A read of one record fetches on average one chunk more than it needs.
_CHUNKS_PER_RECORD = 12


def chunk_bytes_for(record_bytes: int) -> int:
    size = 1 << max(0, (record_bytes // _CHUNKS_PER_RECORD).bit_length() - 1)
    return min(max(size, _SMALLEST_CHUNK_BYTES), _LARGEST_CHUNK_BYTES)


def checksums_of(chunks: Iterable[Piece]) -> Checksums:
    """Without a salt."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, chunks), np.uint64).astype("<u4")


def salted_checksums(pieces: Sequence[Piece], chunk_bytes: int) -> tuple[bytes, int]:
    """The stored checksums of the pieces end to end, and their salt."""
    plain = checksums_of(_chunks(pieces, chunk_bytes))
    salt = xxhash.xxh32_intdigest(plain.tobytes())
    return (plain ^ np.uint32(salt)).tobytes(), salt


def _chunks(pieces: Sequence[Piece], size: int) -> Iterator[Piece]:
    begun = bytearray()
    for piece in pieces:
        view, first = memoryview(piece), -len(begun) % size
        begun += view[:first]
        if len(begun) == size:
            yield bytes(begun)
            begun.clear()
        whole = range(first, len(view) - size + 1, size)
        yield from map(view.__getitem__, map(slice, whole, range(first + size, len(view) + 1, size)))
        begun += view[first + len(whole) * size :]
    if begun:
        yield bytes(begun)
