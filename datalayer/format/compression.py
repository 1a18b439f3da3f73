"""zstd for columns, in frames small enough that a shuffled read unpacks little that it does not want."""

import itertools
from collections.abc import Sequence

import numpy as np
import zstandard

from datalayer.records.chunks import Lengths

FRAME_BYTES = 16 * 1024
_LARGEST_FRAME_BYTES = 2**30 + FRAME_BYTES


def compress(data: bytes | memoryview, offsets: Lengths) -> tuple[bytes, Lengths]:
    """Cut `data` into frames at some of its records' `offsets`. Returns the frames and their bounds."""
    starts = offsets[np.searchsorted(offsets, np.arange(0, len(data), FRAME_BYTES))]
    plain = np.unique(np.append(starts, len(data)))
    compressor, view = zstandard.ZstdCompressor(level=3), memoryview(data)
    frames = [compressor.compress(view[low:high]) for low, high in itertools.pairwise(plain.tolist())]
    packed = np.cumsum([0, *map(len, frames)])
    return b"".join(frames), np.stack([plain, packed], axis=1)


def frames_for(bounds: Lengths, starts: Lengths) -> tuple[Lengths, Lengths, Lengths, Lengths]:
    """The offsets and sizes of the frames that hold these plain offsets.

    Then come the `bounds` and `starts` for `extract`, if it is given just those frames end to end.
    """
    numbers, places = np.unique(
        np.searchsorted(bounds[:-1, 0], starts, side="right") - 1, return_inverse=True
    )
    sizes = bounds[numbers + 1] - bounds[numbers]
    own_bounds = np.concatenate([[[0, 0]], np.cumsum(sizes, axis=0)])
    return (
        bounds[numbers, 1],
        sizes[:, 1],
        own_bounds,
        starts + (own_bounds[:-1, 0] - bounds[numbers, 0])[places],
    )


def extract(frames: memoryview, bounds: Lengths, starts: Lengths, lengths: Lengths) -> Sequence[bytes]:
    """The strings at these offsets in the plain bytes. Raises ValueError if the frames do not hold them."""
    numbers = np.searchsorted(bounds[:-1, 0], starts, side="right") - 1
    by_frame = np.argsort(numbers, kind="stable")
    rows = np.column_stack([numbers, bounds[numbers], bounds[numbers + 1], starts, lengths])[by_frame]
    strings = [b""] * len(starts)
    decompressor = zstandard.ZstdDecompressor()
    current, plain = -1, b""
    for position, (number, plain_low, low, plain_high, high, start, length) in zip(
        by_frame.tolist(), rows.tolist(), strict=True
    ):
        if number != current:
            current = number
            plain = _unpack(decompressor, frames[low:high], plain_high - plain_low)
        if start + length > plain_high:
            raise ValueError("a record crosses the end of its frame")
        strings[position] = plain[start - plain_low : start - plain_low + length]
    return strings


def _unpack(decompressor: zstandard.ZstdDecompressor, frame: memoryview, size_bytes: int) -> bytes:
    try:
        if zstandard.frame_content_size(frame) != size_bytes or size_bytes > _LARGEST_FRAME_BYTES:
            raise ValueError("a frame has another size than its bounds say")
        return decompressor.decompress(frame)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
