"""How a null is stored: as a layout of one byte, its marker. Other layouts are made of int64.

A marker has a height. At 0 the field's own value is None, at 1 the dict or tuple that holds it, and so on.
It also says whether the key was missing. The data of a null is zeros of the field's common shape, so
that its rows stay equally wide. If the field had none when the null was written, it is empty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from datalayer.records.chunks import Column
from datalayer.records.nesting import Node

Markers = npt.NDArray[np.uint8]
"""For each record, the byte of its marker, or 0 if it has a value."""


class Null(bytes):
    """A marker, where it stands for a leaf of a record."""


def marker(height: int = 0, missing: bool = False) -> Null:
    return _MARKERS[2 * height + missing]


_MARKERS = [Null([number]) for number in range(1, 256)]
NONE, MISSING = marker(), marker(missing=True)


def null_leaves(node: Node, null: Null) -> list[Null]:
    """The leaves of a dict or tuple that is null itself."""
    return [_MARKERS[null[0] - 1 + 2 * depth] for depth in node.depths]


def markers_of(layouts: Column) -> Markers:
    markers, is_null = np.zeros(len(layouts.lengths), np.uint8), layouts.lengths == 1
    markers[is_null] = layouts.data[(np.cumsum(layouts.lengths) - 1)[is_null]]
    return markers


def with_markers(layouts: Column, markers: Markers) -> Column:
    """The layouts, with each marker other than 0 in place of its record's."""
    is_null = markers != 0
    if not is_null.any():
        return layouts
    lengths = np.where(is_null, 1, layouts.lengths)
    is_marker = np.repeat(is_null, lengths)
    data = np.empty(len(is_marker), np.uint8)
    data[is_marker] = markers[is_null]
    data[~is_marker] = layouts.data[np.repeat(~is_null, layouts.lengths)]
    return Column(data, lengths)


def build(node: Node, leaves: Sequence[Any], markers: Sequence[int], keep_missing: bool = True) -> Any:
    """The record with these leaves. A dict or tuple is None if a marker below it reaches its height."""
    record = _build(node, leaves, markers, keep_missing)
    return none_if_null(record) if record is not MISSING else {}


def _build(node: Node, leaves: Sequence[Any], markers: Sequence[int], keep_missing: bool) -> Any:
    for byte, depth in zip(markers, node.depths, strict=True):
        if byte > 2 * depth:
            return MISSING if byte == 2 * depth + 2 else NONE
    if node.kind == "field":
        return leaves[0]
    items = [
        _build(child, leaves[span], markers[span], keep_missing)
        for child, span in zip(node.children, node.spans, strict=True)
    ]
    if not keep_missing and node.is_dict:
        return {
            key: none_if_null(item) for key, item in zip(node.keys, items, strict=True) if item is not MISSING
        }
    return node.wrap(list(map(none_if_null, items)))


def none_if_null(item: Any) -> Any:
    return None if type(item) is Null else item
