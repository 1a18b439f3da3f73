"""Decodes many short strings in one call. A call for each would be most of the time that a table takes."""

from collections.abc import Sequence

import numpy as np

from datalayer.records.selection.strings import Strings

SAMPLE_RECORDS = 8

_SHORT_BYTES = 512


def are_short(sample: Sequence[bytes | memoryview]) -> bool:
    return sum(map(len, sample)) <= _SHORT_BYTES * len(sample)


def decoded_together(strings: Strings) -> list[str] | None:
    """None unless they are UTF-8 without a zero byte."""
    sizes = strings.lengths + 1
    joined = np.zeros(sizes.sum(), np.uint8)
    strings.copy_to(joined, sizes.cumsum() - sizes)
    try:
        *texts, _ = str(joined.data, "utf-8", "surrogatepass").split("\0")
    except UnicodeDecodeError:
        return None
    return texts if len(texts) == len(sizes) else None
