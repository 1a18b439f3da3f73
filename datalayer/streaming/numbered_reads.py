"""Serves the reads of a pass by their numbers, as tf.data's threads ask for them, and still reads ahead."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from datalayer.base.threads import reset_after_fork
from datalayer.order.base import Span
from datalayer.records.selection.base import Selection
from datalayer.streaming.read_plan import ReadPlan
from datalayer.streaming.reads import StreamReads

# Parallel calls may overtake each other by this many reads.
_MAX_OVERTAKEN = 4
# Several iterators of one dataset may be in use at once. One that was abandoned is dropped in time.
_MAX_CURSORS = 3


@dataclass(eq=False)
class _Cursor:
    span: Span
    due: int
    rest: Iterator[Selection]
    passed: dict[int, Selection] = field(default_factory=dict)
    pid: int = field(default_factory=os.getpid)

    def has(self, span: Span, number: int) -> bool:
        is_near = number in self.passed or 0 <= number - self.due < _MAX_OVERTAKEN
        return is_near and (span, os.getpid()) == (self.span, self.pid)


class NumberedReads:
    def __init__(self, stream: StreamReads, plan: ReadPlan) -> None:
        self._stream, self._plan = stream, plan
        self._cursors: list[_Cursor] = []
        self._direct: Span | None = None
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def select(self, span: Span, number: int) -> Selection:
        stream, plan, count = self._stream, self._plan, self._plan.count(span.count)
        with self._lock:
            cursor = next((each for each in self._cursors if each.has(span, number)), None)
            if cursor is None and (span == self._direct or not stream.reads_ahead()):
                self._direct = span
            else:
                if cursor is None:
                    first = 0 if number < _MAX_OVERTAKEN else number
                    steps = (span.steps(*plan.at(span.count, each)) for each in range(first, count))
                    cursor = _Cursor(span, first, stream.read_with_schema(span, steps))
                    self._cursors = [cursor, *self._cursors[: _MAX_CURSORS - 1]]
                return self._take(cursor, number, count)
        return stream.select_at(span, span.steps(*plan.at(span.count, number)))

    def _take(self, cursor: _Cursor, number: int, count: int) -> Selection:
        self._cursors.remove(cursor)  # It does not come back if a read fails.
        while number not in cursor.passed:
            cursor.passed[cursor.due] = passed = next(cursor.rest)
            passed.unpin()
            cursor.due += 1
        selection = cursor.passed.pop(number)
        if cursor.passed or cursor.due < count:
            self._cursors.insert(0, cursor)
        selection.pin()
        return selection
