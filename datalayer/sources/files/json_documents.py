"""Streams JSON that is not a value a line: the items of one array, or values spread over lines."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.sources.files.blocks import Block, in_blocks
from datalayer.sources.files.problems import CUT_OFF, Report

TOO_LONG = "a record takes more than the limit of 1 GiB. Cut it into several records."

_SPACE = re.compile(r"[ \t\r\n]*")
# This close to the end of the text so far, a token may be half read: -Infinity, or an escaped pair.
_TOKEN_CHARS = 16
_NUMBER_MAY_GO_ON = re.compile(r"\d[.eE]?[+-]?\Z")
_scan = json.JSONDecoder().raw_decode


def explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        return f"not valid JSON: {error.msg.removesuffix(' at')} near {near!r}. Correct or remove it."
    if isinstance(error, UnicodeDecodeError):
        return f"the bytes {error.object[error.start : error.end]!r} are not UTF-8. Save the file as UTF-8."
    if isinstance(error, RecursionError):
        return "the value is nested too deeply. Flatten it."
    return str(error)


def document_blocks(pieces: Iterator[bytes], cut_off: Callable[[], bool], report: Report) -> Iterator[Block]:
    return in_blocks(_records(_Text(pieces), cut_off, report), "record {:,}".format)


def _records(text: "_Text", cut_off: Callable[[], bool], report: Report) -> Iterator[tuple[Any, int, int]]:
    """Nothing marks where the next record begins, so all that follows a mistake is lost."""
    number = 1
    try:
        for value, size in _items(text) if text.peek() == "[" else _values(text):
            yield value, number, size
            number += 1
        reason = CUT_OFF if cut_off() else None
    except (ValueError, RecursionError) as error:
        reason = CUT_OFF if cut_off() and text.ended else explain(error)
    if reason:
        report(f"from record {number:,} on (line {text.line:,})", reason)


def _values(text: "_Text") -> Iterator[tuple[Any, int]]:
    while text.peek():
        yield text.take_value()


def _items(text: "_Text") -> Iterator[tuple[Any, int]]:
    text.take_mark("[")
    mark = text.take_mark("]") if text.peek() == "]" else ","
    while mark == ",":
        item = text.take_value()
        mark = text.take_mark(",]")  # First, since a number may be cut off.
        yield item
    if text.peek():
        raise ValueError("more text follows the array. Keep one array a file, or write a record a line.")


class _Text:
    """A window that moves over the text."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.ended = False
        self._pieces, self._decode = pieces, codecs.getincrementaldecoder("utf-8")("surrogatepass").decode
        self._text, self._at, self._first_line = "", 0, 1
        self._not_utf8: UnicodeDecodeError | None = None

    @property
    def line(self) -> int:
        return self._first_line + self._text.count("\n", 0, self._at)

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take_mark(self, marks: str) -> str:
        mark = self.peek()
        if not mark:
            raise ValueError(CUT_OFF)
        if mark not in marks:
            raise json.JSONDecodeError("Expecting ',' or ']'", self._text, self._at)
        self._at += 1
        return mark

    def take_value(self) -> tuple[Any, int]:
        """The next value, and the length of its text."""
        self.peek()
        while True:
            try:
                value, end = _scan(self._text, self._at)
            except json.JSONDecodeError as error:
                is_near_the_end = error.pos + _TOKEN_CHARS > len(self._text)
                unfinished = error.msg.startswith("Unterminated") or is_near_the_end
                if unfinished and self._read_more():
                    continue
                self._at = error.pos
                raise
            if not (_NUMBER_MAY_GO_ON.match(self._text, end - 1) and self._read_more()):
                size, self._at = end - self._at, end
                return value, size

    def _read_more(self) -> bool:
        """At least doubles the unread text, so that a long value is parsed only a few times."""
        if self._not_utf8:
            self._at = len(self._text)
            raise self._not_utf8
        if self.ended:
            return False
        texts = [self._text[self._at :]]
        missing = len(texts[0])
        if missing > MAX_VALUE_BYTES:
            raise ValueError(TOO_LONG)
        while missing >= 0 and not self.ended and not self._not_utf8:
            piece = next(self._pieces, b"")
            self.ended = not piece
            try:
                texts.append(self._decode(piece, self.ended))
            except UnicodeDecodeError as error:
                self._not_utf8 = error
                texts.append(error.object[: error.start].decode("utf-8", "surrogatepass"))
            missing -= len(texts[-1])
        self._first_line, self._text, self._at = self.line, "".join(texts), 0
        return True
