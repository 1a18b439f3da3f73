"""Decodes many short strings in one call. A call for each would be most of the time that a table takes."""

import itertools
from collections.abc import Sequence

import numpy as np

from datalayer.records.selection.strings import Strings
from datalayer.records.values import Array, objects

_SHORT_BYTES = 512


def text_columns(strings: Strings, bounds: Sequence[int]) -> list[Array] | None:
    """The `str` values of each batch. None if they are long, or one has a zero byte or is not UTF-8."""
    sizes = strings.lengths + 1
    if sizes.sum() > _SHORT_BYTES * len(sizes):
        return None
    joined = np.zeros(sizes.sum(), np.uint8)
    strings.copy_to(joined, sizes.cumsum() - sizes)
    try:
        *texts, _ = str(joined.data, "utf-8", "surrogatepass").split("\0")
    except UnicodeDecodeError:
        return None
    if len(texts) != len(sizes):
        return None
    return [objects(texts[low:high]) for low, high in itertools.pairwise(bounds)]
