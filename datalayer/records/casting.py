"""Gives encoded records another schema that holds them, such as one that later records have widened."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from datalayer.records import codec, nulls
from datalayer.records.chunks import CHUNK_BYTES, Chunk, Column, stacked_columns
from datalayer.records.flattening import flatten
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Selection
from datalayer.records.selection.chunked import ChunkSelection
from datalayer.records.selection.joined_fields import JoinedFields
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.records.struct_lists import as_lists_of_dicts, has_struct_lists
from datalayer.records.values import Ragged, conformed, to_value
from datalayer.records.widening import CommonShape

_Pair = tuple[Column, Column]


class _Step(NamedTuple):
    """How the fields below one node of the target are made. `source` is None if the key is missing."""

    target: Node
    numbers: range
    source: Node | None = None
    source_numbers: range = range(0)
    keeps_bytes: bool = False


def same_bytes(source: ShapedSchema, target: ShapedSchema) -> bool:
    """Whether the columns of `source` can be read as those of `target`."""
    if source is target:
        return True
    ours, theirs = source.schema, target.schema
    return ours.tree == theirs.tree and all(
        map(_keeps_bytes, ours.fields, source.common_shapes, theirs.fields, target.common_shapes)
    )


def may_have_widened(source: ShapedSchema, target: ShapedSchema) -> bool:
    """False if some field of `target` cannot have come from that of `source`."""

    def fits(ours: int, theirs: int) -> bool:
        fields = source.schema.fields[ours], target.schema.fields[theirs]
        if any(field.is_object for field in fields):
            return True
        are_numbers = all(field.numpy_dtype.kind in "iuf" for field in fields)
        keeps_shape = target.common_shapes[theirs] in (None, source.common_shapes[ours])
        return keeps_shape and (are_numbers or fields[0].is_empty or fields[0].dtype == fields[1].dtype)

    leaves = (step for step in _steps(source, target) if step.source and step.source.kind == step.target.kind)
    return all(fits(step.source_numbers[0], step.numbers[0]) for step in leaves)


def cast_chunk(chunk: Chunk, target: ShapedSchema) -> Chunk:
    if same_bytes(chunk.shaped_schema, target):
        return chunk if chunk.shaped_schema is target else Chunk(chunk.columns, target)
    columns: list[Column] = []
    for cast in _cast_fields(ChunkSelection(chunk), chunk.shaped_schema, target):
        columns += chunk.columns[2 * cast : 2 * cast + 2] if isinstance(cast, int) else cast
    return Chunk(columns, target)


def cast_in_pieces(chunk: Chunk, target: ShapedSchema) -> Iterator[Chunk]:
    """As `cast_chunk`, but in bounded memory even where nulls of one byte become large arrays of zeros.

    `target` must be merged from the chunk's measured schema.
    """
    growth = sum(target.widths.values()) - sum(chunk.shaped_schema.widths.values())
    step = max(1, CHUNK_BYTES // growth) if growth > 0 else len(chunk)
    for low in range(0, len(chunk), step):
        piece = cast_chunk(chunk.slice(low, min(low + step, len(chunk))), target)
        yield Chunk(piece.columns, target, is_measured=True)


def cast_selection(selection: Selection, target: ShapedSchema) -> Selection:
    """The same records in the schema `target`. Only the fields that change are copied."""
    source = selection.shaped_schema
    if same_bytes(source, target):
        return selection
    fields: list[tuple[Selection, int]] = []
    for number, cast in enumerate(_cast_fields(selection, source, target)):
        if isinstance(cast, int):
            fields.append((selection, cast))
        else:
            alone = Schema(Node(), (target.schema.fields[number],))
            fields.append(
                (ChunkSelection(Chunk(cast, ShapedSchema(alone, (target.common_shapes[number],)))), 0)
            )
    return JoinedFields(target.schema, fields)


def _keeps_bytes(source: Field, shape: CommonShape, target: Field, target_shape: CommonShape) -> bool:
    if target_shape is not None and shape != target_shape:
        return False
    if source.dtype == "null":
        return True
    if source.dtype != target.dtype and not (source.is_empty and not source.is_text and _is_numeric(target)):
        return False
    ranks = [None if field.shape is None else len(field.shape) for field in (source, target)]
    return ranks[0] == ranks[1] and (source.kind, source.ragged_rank) == (target.kind, target.ragged_rank)


def _is_numeric(field: Field) -> bool:
    return not field.numpy_dtype.hasobject


@functools.lru_cache(maxsize=64)
def _steps(source: ShapedSchema, target: ShapedSchema) -> list[_Step]:
    def walk(ours: Node, our_numbers: range, theirs: Node, numbers: range) -> Iterator[_Step]:
        if "field" in (ours.kind, theirs.kind):
            keeps = ours.kind == theirs.kind and _keeps_bytes(
                source.schema.fields[our_numbers[0]],
                source.common_shapes[our_numbers[0]],
                target.schema.fields[numbers[0]],
                target.common_shapes[numbers[0]],
            )
            yield _Step(theirs, numbers, ours, our_numbers, keeps)
            return
        own = dict(zip(ours.keys, zip(ours.children, ours.spans, strict=True), strict=True))
        for key, child, span in zip(theirs.keys, theirs.children, theirs.spans, strict=True):
            if key in own:
                yield from walk(own[key][0], our_numbers[own[key][1]], child, numbers[span])
            else:
                yield _Step(child, numbers[span])

    numbers = [range(len(shaped.common_shapes)) for shaped in (source, target)]
    return list(walk(source.schema.tree, numbers[0], target.schema.tree, numbers[1]))


def _cast_fields(selection: Selection, source: ShapedSchema, target: ShapedSchema) -> Iterator[int | _Pair]:
    """For each field of the target, its columns, or the number of the source's field that has its bytes."""
    rows = slice(0, selection.count)
    for step in _steps(source, target):
        first = source.schema.fields[step.source_numbers[0]] if step.source_numbers else None
        is_leaf = step.source is not None and step.source.kind == "field"
        if step.keeps_bytes:
            yield step.source_numbers[0]
        elif step.source is None:
            yield from _all_null(np.full(selection.count, nulls.MISSING[0], np.uint8), step, target)
        elif is_leaf and first and first.dtype == "null":
            markers = selection.markers(step.source_numbers[0], rows)
            assert markers is not None
            if source.schema.tree.kind == "field" and step.target.is_dict:
                markers = markers - np.uint8(2) * (markers == nulls.MISSING[0])  # The record was {}.
            yield from _all_null(markers, step, target)
        elif is_leaf and step.target.kind == "field" and _only_dtype_differs(source, target, step):
            field, number = target.schema.fields[step.numbers[0]], step.source_numbers[0]
            with np.errstate(invalid="ignore"):
                data, layouts = stacked_columns(
                    field, selection.stacked(number, rows).astype(field.numpy_dtype)
                )
            markers = selection.markers(number, rows)
            yield data, layouts if markers is None else nulls.with_markers(layouts, markers)
        else:
            yield from _value_by_value(selection, step, target)


def _only_dtype_differs(source: ShapedSchema, target: ShapedSchema, step: _Step) -> bool:
    shape = source.common_shapes[step.source_numbers[0]]
    return shape is not None and shape == target.common_shapes[step.numbers[0]]


def _all_null(markers: nulls.Markers, step: _Step, target: ShapedSchema) -> Iterator[_Pair]:
    count = len(markers)
    for number, depth in zip(step.numbers, step.target.depths, strict=True):
        zeros = np.zeros(count * target.widths.get(number, 0), np.uint8)
        yield Column.of_rows(zeros, count), Column.of_rows(markers + np.uint8(2 * depth), count)


def _value_by_value(selection: Selection, step: _Step, target: ShapedSchema) -> Iterator[_Pair]:
    assert step.source is not None
    rows, count, node = slice(0, selection.count), selection.count, step.source
    columns = [selection.values(number, rows) for number in step.source_numbers]
    if step.numbers and target.schema.fields[step.numbers[0]].is_object:
        columns = [
            column if selection.schema.fields[number].is_object else list(map(_as_python, column))
            for number, column in zip(step.source_numbers, columns, strict=True)
        ]
    markers = np.zeros((count, len(columns)), np.int64)
    for place, number in enumerate(step.source_numbers):
        if (found := selection.markers(number, rows)) is not None:
            markers[:, place] = found
    # Where this node or a parent of it is null, the marker is kept, with its height counted from this node.
    outer = (markers - 2 * np.array(node.depths, np.int64)).max(axis=1, initial=0).tolist()
    values = (
        nulls.Null([outer[row]])
        if outer[row]
        else nulls.build(node, [column[row] for column in columns], own, keep_missing=False)
        for row, own in enumerate(markers.tolist())
    )
    if step.target.kind == "field" and has_struct_lists(node):
        values = (as_lists_of_dicts(node, value) for value in values)
    leaves = zip(*(flatten(step.target, value) for value in values), strict=True)
    for number, column in zip(step.numbers, leaves, strict=True):
        field, zeros = target.schema.fields[number], bytes(target.widths.get(number, 0))
        data, layouts = zip(*(_encoded(field, zeros, leaf) for leaf in column), strict=True)
        yield Column.of_strings(data), Column.of_strings(layouts)


def _encoded(field: Field, zeros: bytes, leaf: Any) -> tuple[bytes, bytes]:
    if leaf is None or type(leaf) is nulls.Null:
        return zeros, leaf or nulls.NONE
    return codec.encode(field, leaf if field.is_object else conformed(field, to_value(leaf)))


def _as_python(value: Any) -> Any:
    """Arrays become lists, as they would have been stored had the field been an object from the start."""
    if isinstance(value, Ragged):
        return value.to_list()
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.kind in "Mm":  # `tolist` would turn nanoseconds into plain integers.
        return list(map(_as_python, value)) if isinstance(value, np.ndarray) else value
    return value.tolist()
