"""Decodes many short strings in one call. A call for each would be most of the time that a table takes."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from datalayer.records.spec import Field
from datalayer.records.values import Array, objects

if TYPE_CHECKING:
    from datalayer.records.selection.base import Selection

_TEXT = Field("str")
_SHORT_BYTES = 512
_SAMPLE_RECORDS = 8


def text_columns(selection: "Selection", field: int, bounds: Sequence[int]) -> list[Array] | None:
    """As `Selection.columns`. None unless the values are short `str`, in UTF-8 without a zero byte."""
    if selection.schema.fields[field] != _TEXT:
        return None
    sample, _ = selection.encoded(field, slice(0, min(selection.count, _SAMPLE_RECORDS)))
    if sum(map(len, sample)) > _SHORT_BYTES * len(sample):
        return None
    strings = selection.strings(field)
    sizes = strings.lengths + 1
    joined = np.zeros(sizes.sum(), np.uint8)
    strings.copy_to(joined, sizes.cumsum() - sizes)
    try:
        *texts, _ = str(joined.data, "utf-8", "surrogatepass").split("\0")
    except UnicodeDecodeError:
        return None
    if len(texts) != len(sizes):
        return None
    return [objects(texts[low:high]) for low, high in itertools.pairwise(bounds)]
