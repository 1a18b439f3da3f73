"""Makes columns of the values in the names of folders, such as `year=2024/`, as Hive and Spark write them."""

import decimal
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from datalayer.errors import RecordError, UsageError
from datalayer.records.chunks import Chunk, Column
from datalayer.records.encoder import Encoder
from datalayer.records.nesting import Node
from datalayer.records.selection.chunked import ChunkSelection
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.sources.files.listing import File

Values = dict[str, int | str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only what reads the same as a number, so not 007 or +7.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def partition_values(files: Sequence[File], columns: Sequence[str] | None) -> list[Values]:
    """For each file, the values of the folders below the one that holds all that was given."""
    given = {f"{file.place.url}{file.folder}/".removesuffix(file.matched) for file in files}
    start = os.path.commonprefix(list(given)).rfind("/") + 1  # noqa: RUF071
    texts = [_texts(file.location, start, columns) for file in files]
    not_numbers = {key for each in texts for key, text in each.items() if not _is_integer(text)}
    return [
        {key: text if text is None or key in not_numbers else int(text) for key, text in each.items()}
        for each in texts
    ]


def _texts(location: str, start: int, columns: Sequence[str] | None) -> dict[str, str | None]:
    texts: dict[str, str | None] = {}
    for folder in location[start:].split("/")[:-1]:
        name, equals, value = folder.partition("=")
        key, text = _unquoted(name), None if value == _NULL else _unquoted(value)
        if key and equals and (columns is None or key in columns) and texts.setdefault(key, text) != text:
            raise UsageError(f"The folders of {location!r} give {key!r} two values. Rename one of them.")
    return texts


def _unquoted(text: str) -> str:
    try:
        return urllib.parse.unquote(text, errors="strict")
    except UnicodeDecodeError:  # Then the percent sign stands for itself.
        return text


def _is_integer(text: str | None) -> bool:
    return text is None or bool(_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63)


def with_values(chunks: Iterable[Chunk], values: Values, location: str) -> Iterator[Chunk]:
    """A column that the file has too keeps its type, and must agree with the folder."""
    (row,) = Encoder().encode_records([values])
    for chunk in chunks:
        try:
            if chunk.shaped_schema.schema.tree.is_dict:
                yield _with_columns(chunk, row, values)
            else:
                yield from Encoder().encode_records(_with_keys(chunk, values))
        except _ClashError as error:
            raise RecordError(f"{location}: {error}") from None


class _ClashError(Exception):
    pass


class _Member(NamedTuple):
    """One key of a chunk's records."""

    node: Node
    chunk: Chunk
    numbers: range


def _members(chunk: Chunk) -> dict[Any, _Member]:
    tree, numbers = chunk.shaped_schema.schema.tree, range(len(chunk.columns) // 2)
    triples = zip(tree.keys, tree.children, tree.spans, strict=True)
    return {key: _Member(node, chunk, numbers[span]) for key, node, span in triples}


def _with_columns(chunk: Chunk, row: Chunk, values: Values) -> Chunk:
    members, count = _members(chunk), len(chunk)
    for key, of_folder in _members(row).items():
        members[key] = (key in members and _own_value(members[key], key, values[key])) or of_folder
    leaves = [(member.chunk, number) for member in members.values() for number in member.numbers]
    columns = [
        column if len(source) == count else Column.of_rows(np.tile(column.data, count), count)
        for source, number in leaves
        for column in source.columns[2 * number : 2 * number + 2]
    ]
    tree = Node("dict", tuple(members), tuple(member.node for member in members.values()))
    fields = tuple(source.shaped_schema.schema.fields[number] for source, number in leaves)
    shapes = tuple(source.shaped_schema.common_shapes[number] for source, number in leaves)
    return Chunk(columns, ShapedSchema(Schema(tree, fields), shapes))


def _own_value(member: _Member, key: str, expected: int | str | None) -> _Member | None:
    """The file's own column in one record that has a value there, if any does."""
    node, chunk, numbers = member
    if node.kind != "field":
        raise _clash(key, "a dict", expected)
    is_constant = all(map(_is_constant, chunk.columns[2 * numbers[0] : 2 * numbers[0] + 2]))
    found = ChunkSelection(chunk).values(numbers[0], slice(0, 1 if is_constant else len(chunk)))
    rows = [row for row, value in enumerate(found) if value is not None]
    for row in rows:
        _check(key, found[row], expected)
    return member._replace(chunk=chunk.slice(rows[0], rows[0] + 1)) if rows else None


def _is_constant(column: Column) -> bool:
    width = column.width
    return width is not None and np.array_equal(column.data[width:], column.data[: len(column.data) - width])


def _with_keys(chunk: Chunk, values: Values) -> Iterator[Any]:
    """For records that have no key at all, or so many that they are kept whole."""
    selection, rows = ChunkSelection(chunk), slice(0, len(chunk))
    is_empty = chunk.shaped_schema.schema.fields[0].dtype == "null"
    for record in [{}] * len(chunk) if is_empty else selection.values(0, rows):
        if not isinstance(record, dict):
            raise _ClashError(
                f"a record is no JSON object, so it cannot take the value of {next(iter(values))!r}. "
                "Rename the folder, or import it by itself."
            )
        for key in values.keys() & record.keys():
            _check(key, record[key], values[key])
        yield record | {key: value for key, value in values.items() if record.get(key) is None}


def _check(key: str, value: Any, expected: int | str | None) -> None:
    if value is not None and (expected is None or not _is_spelled(value, str(expected))):
        raise _clash(key, repr(value.item() if isinstance(value, np.number) else value)[:80], expected)


def _is_spelled(value: Any, text: str) -> bool:
    if isinstance(value, np.ndarray):  # A feature of a TFRecord is a vector.
        return value.size == 1 and _is_spelled(value.flat[0], text)
    if isinstance(value, bool | np.bool_):
        return str(value).lower() == text.lower()
    if isinstance(value, int | float | np.number | np.datetime64 | decimal.Decimal):
        try:
            return bool(type(value)(text.removesuffix("Z")) == value)
        except (ValueError, ArithmeticError):
            return False
    return text == (value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _clash(key: str, found: str, expected: int | str | None) -> _ClashError:
    return _ClashError(
        f"its column {key!r} holds {found}, but the name of its folder says {expected!r}. Rename the folder, "
        "or leave the column out with columns= (--columns)."
    )
