"""Reads JSON files, which hold a value a line or one array. A record is exactly what `json.loads` gives."""

import codecs
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from datalayer.records.chunks import Chunk
from datalayer.sources.files.blocks import encode_blocks
from datalayer.sources.files.json_documents import document_blocks
from datalayer.sources.files.json_lines import line_chunks, parse
from datalayer.sources.files.problems import Report
from datalayer.sources.files.unpacking import is_cut_off, unpacked

_READ_BYTES = 5 * 2**20


def read_jsonl(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return _read(unpacked(file), columns, report, prefer_array=False)


def read_json(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    return _read(unpacked(file), columns, report, prefer_array=True)


def _read(
    stream: BinaryIO, columns: Sequence[str] | None, report: Report, prefer_array: bool
) -> Iterator[Chunk]:
    head = _piece(stream).removeprefix(codecs.BOM_UTF8)
    pieces = itertools.chain([head], iter(lambda: _piece(stream), b""))
    cut_off = functools.partial(is_cut_off, stream)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        report("", "the text is UTF-16, but JSON must be UTF-8. Save it as UTF-8.")
    elif _holds_lines(head, prefer_array):
        yield from line_chunks(pieces, cut_off, columns, report)
    else:
        yield from encode_blocks(document_blocks(pieces, cut_off, report), columns, report)


def _piece(stream: BinaryIO) -> bytes:
    """If it can, it ends with a line, so that the text need not be copied again to join that."""
    if not stream.seekable():
        return stream.read(_READ_BYTES)
    start = stream.tell()
    stream.seek(start + _READ_BYTES)
    rest = len(stream.readline(_READ_BYTES // 16))
    stream.seek(start)
    return stream.read(_READ_BYTES + rest)


def _holds_lines(head: bytes, prefer_array: bool) -> bool:
    """Either extension is used for a value a line, and for values that are spread over lines."""
    first, ended, rest = head.lstrip().partition(b"\n")
    if not first.startswith((b"[", b"{")):
        return True
    if first.startswith(b"[") and prefer_array:
        return bool(rest.strip()) and _is_json(first)
    second = rest.partition(b"\n")[0]
    if first.startswith(b"[") and ended and not _is_json(first):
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
