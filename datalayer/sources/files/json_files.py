"""Reads JSON Lines. A record is exactly what `json.loads` gives."""

import codecs
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from datalayer.records.chunks import Chunk
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.sources.files.blocks import BLOCK_BYTES, Block, encode_blocks
from datalayer.sources.files.json_documents import TOO_LONG, document_blocks, explain
from datalayer.sources.files.problems import CUT_OFF, Report
from datalayer.sources.files.unpacking import is_cut_off, unpacked

# What it accepts, it reads as `json` does, integers of any size included. It refuses NaN and lone surrogates.
_parse_fast = msgspec.json.Decoder().decode
_PARSE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)


def read_jsonl(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return encode_blocks(_blocks(unpacked(file), report, prefer_array=False), columns, report)


def read_json(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return encode_blocks(_blocks(unpacked(file), report, prefer_array=True), columns, report)


def parse(text: bytes) -> Any:
    """Raises ValueError, which says what is wrong."""
    try:
        return _parse_fast(text)
    except _PARSE_ERRORS:
        pass
    try:
        return json.loads(text.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise ValueError(explain(error)) from None


def _blocks(stream: BinaryIO, report: Report, prefer_array: bool) -> Iterator[Block]:
    head = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        report("", "the text is UTF-16, but JSON must be UTF-8. Save it as UTF-8.")
        return
    pieces = itertools.chain([head], iter(lambda: stream.read(BLOCK_BYTES), b""))
    read = _line_blocks if _holds_lines(head, prefer_array) else document_blocks
    yield from read(pieces, lambda: is_cut_off(stream), report)


def _holds_lines(head: bytes, prefer_array: bool) -> bool:
    """Either extension is used for a value a line, and for values that are spread over lines."""
    first, _, rest = head.lstrip().partition(b"\n")
    if not first.startswith((b"[", b"{")):
        return True
    if first.startswith(b"[") and prefer_array:
        return bool(rest.strip()) and _is_json(first)
    second = rest.partition(b"\n")[0]
    if first.startswith(b"[") and not _is_json(first):
        return not (
            first.strip() == b"[" or first.rstrip().endswith(b",") or second.startswith((b" ", b"\t"))
        )
    return _is_json(first) or _is_json(second) or not second.startswith((b" ", b"\t", b'"'))


def _is_json(text: bytes) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _line_blocks(pieces: Iterator[bytes], cut_off: Callable[[], bool], report: Report) -> Iterator[Block]:
    number, begun, after_cr = 1, list[bytes](), False
    for piece in pieces:
        if after_cr:
            piece = piece.removeprefix(b"\n")
        after_cr = piece.endswith(b"\r")
        lines = piece.splitlines() if b"\r" in piece else io.BytesIO(piece).readlines()
        if piece[-1:] in b"\r\n":
            lines.append(b"")  # So that the last is always a line that has not ended yet.
        begun.append(lines[0])
        if len(lines) > 1:
            lines[0], begun = b"".join(begun), [lines.pop()]
            yield _parse_lines(lines, number, report)
            number += len(lines)
        elif len(begun) * BLOCK_BYTES > MAX_VALUE_BYTES:
            report(f"from line {number:,} on", TOO_LONG)
            return
    if cut_off():
        report(f"from line {number:,} on", CUT_OFF)
    else:
        yield _parse_lines([b"".join(begun)], number, report)


def _parse_lines(lines: list[bytes], first: int, report: Report) -> Block:
    records: list[Any] = []
    numbers: Any = range(first, first + len(lines))
    try:
        records.extend(map(_parse_fast, lines))
    except _PARSE_ERRORS:
        records, numbers = [], []
        for number, line in enumerate(lines, first):
            if line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    records.append(parse(line))
                    numbers.append(number)
                except ValueError as error:
                    report(f"line {number:,}", str(error))
    return Block(records, lambda index: f"line {numbers[index]:,}")
