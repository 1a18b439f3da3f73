"""Turns a file's parsed records into chunks, a block of them at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from datalayer.errors import RecordError
from datalayer.records.chunks import Chunk
from datalayer.records.encoder import Encoder
from datalayer.sources.files.json_columns import encode_columns
from datalayer.sources.files.problems import Report

BLOCK_BYTES = 2**20
_MAX_BLOCK_RECORDS = 2**14


class Block(NamedTuple):
    records: list[Any]
    place: Callable[[int], str]
    """Where in the file the record at an index is."""


def in_blocks(records: Iterable[tuple[Any, Any, int]], describe: Callable[[Any], str]) -> Iterator[Block]:
    """Each record comes with what `describe` needs to give its place, and with its size in bytes."""

    def block(values: list[Any], marks: list[Any]) -> Block:
        return Block(values, lambda index: describe(marks[index]))

    values, marks, total = [], [], 0
    for record, mark, size in records:
        values.append(record)
        marks.append(mark)
        total += size
        if total >= BLOCK_BYTES or len(values) == _MAX_BLOCK_RECORDS:
            yield block(values, marks)
            values, marks, total = [], [], 0
    yield block(values, marks)


def encode_blocks(blocks: Iterable[Block], columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    for block in blocks:
        yield from _encode(block if columns is None else _select(block, columns, report), report)


def _select(block: Block, columns: Sequence[str], report: Report) -> Block:
    records, indices = [], []
    for index, record in enumerate(block.records):
        if type(record) is dict:
            records.append({name: record.get(name) for name in columns})
            indices.append(index)
        else:
            report(block.place(index), "it is no JSON object, so it has no columns. Import it without them.")
    return Block(records, lambda index: block.place(indices[index]))


def _encode(block: Block, report: Report) -> Iterator[Chunk]:
    if block.records and (chunk := encode_columns(block.records)):
        yield chunk
        return
    low, high = 0, len(block.records)
    while low < high:
        encoder, first = Encoder(), low
        try:
            for chunk in encoder.encode_records(map(block.records.__getitem__, range(low, high))):
                low += len(chunk)
                yield chunk
        except RecordError as error:
            bad = first + encoder.count
            report(block.place(bad), re.sub(r"^record [\d,]+[,:] ", "", str(error)))
            yield from Encoder().encode_records(block.records[low:bad])
            low = bad + 1
