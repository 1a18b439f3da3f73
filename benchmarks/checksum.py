"""Tells whether two passes gave the same records, in whatever order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash


def checksum(records: Iterable[Sequence[Any]]) -> str:
    """Covers each field's dtype, shape and bytes. A sum, because under XOR a repeated pair would vanish."""
    total = 0
    for record in records:
        hasher = xxhash.xxh3_128()
        for field in map(np.asarray, record):
            hasher.update(f"{field.dtype.str}{field.shape}".encode())
            hasher.update(field.tobytes())
        total += hasher.intdigest()
    return f"{total % 2**128:032x}"


def unbatch(batches: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    for batch in batches:
        yield from zip(*map(np.asarray, batch), strict=True)
