"""Streams JSON that has a value a line."""

import codecs
import collections
import contextlib
import functools
import gc
import importlib.util
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import msgspec

from datalayer.records.chunks import Chunk
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.sources.files.blocks import BLOCK_BYTES, Block, encode_blocks
from datalayer.sources.files.json_documents import TOO_LONG, explain
from datalayer.sources.files.problems import CUT_OFF, Report

# What it accepts, it reads as `json` does, integers of any size included. It refuses NaN and lone surrogates.
_parse_fast = msgspec.json.Decoder().decode
_PARSE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)
_THREADS = 4
_BYTES_AHEAD = 2**24
_MAX_PAUSE_BLOCKS = 64


def parse(text: bytes) -> Any:
    """What `json.loads` gives. Raises ValueError, which says what is wrong."""
    try:
        return _parse_fast(text)
    except _PARSE_ERRORS:
        pass
    try:
        return json.loads(text.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise ValueError(explain(error)) from None


def line_chunks(
    pieces: Iterator[bytes], cut_off: Callable[[], bool], columns: Sequence[str] | None, report: Report
) -> Iterator[Chunk]:
    number, problems = 1, list[str]()
    with ThreadPoolExecutor(_THREADS, thread_name_prefix="datalayer-json") as pool:
        ahead = _TablesAhead(pool, columns is None)
        for text, table in ahead.parse(_whole_lines(pieces, cut_off, problems.append)):
            if table is not None:
                from datalayer.sources.arrow import file_chunks

                yield from file_chunks([table], has_checked_text=True)
                number += table.num_rows
                continue
            for lines in _in_blocks(text):
                with _without_garbage_collection():
                    chunks = encode_blocks([_parse_lines(lines, number, report)], columns, report)
                    # Most blocks are one chunk. Nulls among long vectors make more than memory may hold.
                    first = list(itertools.islice(chunks, 2))
                for chunk in itertools.chain(first, chunks):
                    ahead.example = chunk
                    yield chunk
                number += len(lines)
    for reason in problems:
        report(f"from line {number:,} on", reason)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsed JSON has no cycles, yet looking for them would take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _whole_lines(
    pieces: Iterator[bytes], cut_off: Callable[[], bool], stop: Callable[[str], None]
) -> Iterator[bytes]:
    """The same bytes, cut only at the ends of lines."""
    begun, size = list[memoryview](), 0
    for piece in pieces:
        # A CR at the very end may be half of a CRLF.
        end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
        if end:
            yield b"".join([*begun, memoryview(piece)[:end]]) if size or end < len(piece) else piece
            begun, size = [], 0
        begun.append(memoryview(piece)[end:])
        size += len(piece) - end
        if size > MAX_VALUE_BYTES:
            stop(TOO_LONG)
            return
    if cut_off():
        stop(CUT_OFF)
    elif size:
        yield b"".join(begun)


def _in_blocks(text: bytes) -> Iterator[list[bytes]]:
    """The lines, in blocks whose values fit the processor's cache."""
    blocks = iter(functools.partial(io.BytesIO(text).readlines, BLOCK_BYTES), [])
    return (b"".join(lines).splitlines() for lines in blocks) if b"\r" in text else blocks


def _parse_lines(lines: list[bytes], first: int, report: Report) -> Block:
    numbers: Any = range(first, first + len(lines))
    try:
        records = list(map(_parse_fast, lines))
    except _PARSE_ERRORS:
        records, numbers = [], []
        for number, line in enumerate(lines, first):
            if line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    records.append(parse(line.rstrip(b"\n")))
                    numbers.append(number)
                except ValueError as error:
                    report(f"line {number:,}", str(error))
    return Block(records, lambda index: f"line {numbers[index]:,}")


class _TablesAhead:
    """Has pyarrow, if installed, parse the next blocks in the background while they are like the last."""

    def __init__(self, pool: ThreadPoolExecutor, enabled: bool) -> None:
        self.example: Chunk | None = None
        self._schema: Any = None
        self._pool, self._enabled = pool, enabled and importlib.util.find_spec("pyarrow") is not None

    def parse(self, texts: Iterator[bytes]) -> Iterator[tuple[bytes, Any]]:
        """Each text with its table, or with None. After each failure, pyarrow pauses for twice as long."""
        waiting: collections.deque[tuple[bytes, Future[Any]]] = collections.deque()
        pause, next_pause = 0, 1
        for text in texts:
            future = None if pause else self._start(text)
            pause = max(0, pause - 1)
            if future:
                waiting.append((text, future))
            while waiting and (not future or sum(len(each) for each, _ in waiting) > _BYTES_AHEAD):
                earlier, table = waiting[0][0], waiting.popleft()[1].result()
                failed = table is None
                pause, next_pause = (next_pause, min(2 * next_pause, _MAX_PAUSE_BLOCKS)) if failed else (0, 1)
                yield earlier, table
            if not future:
                yield text, None
        yield from ((text, future.result()) for text, future in waiting)

    def _start(self, text: bytes) -> Future[Any] | None:
        if not self._enabled or (self.example is None and self._schema is None):
            return None
        from datalayer.sources.files.json_by_arrow import arrow_schema, parse_table

        if self.example is not None:
            self._schema, self.example = arrow_schema(self.example), None
        return None if self._schema is None else self._pool.submit(parse_table, text, self._schema)
