"""Marks each line with its trial, where several trials share the terminal."""

import contextvars
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.job.spec import Job

log = logging.getLogger("harness")

_MAX_LINE_BYTES = 1 << 20
# A process that a rank has started in a session of its own may keep the pipe open for ever.
_WAIT_FOR_LAST_LINES_S = 2.0


def _tag(job: Job) -> str:
    return f"[trial {job.trial.trial_id}] "


_current_tag = contextvars.ContextVar("tag", default="")


def _add_tag(record: logging.LogRecord) -> bool:
    if tag := _current_tag.get():
        record.msg, record.args = tag + record.getMessage(), ()
    return True


@contextmanager
def tagged_logs(job: Job) -> Iterator[None]:
    """For what this thread logs, which includes the lines that it passes on from the ranks."""
    log.addFilter(_add_tag)
    token = _current_tag.set(_tag(job))
    try:
        yield
    finally:
        _current_tag.reset(token)


@contextmanager
def tagged_output(job: Job) -> Iterator[int]:
    """A descriptor for the ranks to print to. Each whole line goes to standard error."""
    reading, writing = os.pipe()
    reader = threading.Thread(target=_show_lines, args=(reading, job), name="rank-output", daemon=True)
    reader.start()
    try:
        yield writing
    finally:
        os.close(writing)
        reader.join(_WAIT_FOR_LAST_LINES_S)


def _show_lines(descriptor: int, job: Job) -> None:
    secrets = job.secrets
    with open(descriptor, "rb") as pipe:
        while line := pipe.readline(_MAX_LINE_BYTES):
            # A progress bar redraws its line many times. A terminal would keep the last drawing too.
            text = line.decode(errors="replace").rstrip().rpartition("\r")[2]
            with suppress(OSError, ValueError):  # The ranks must not block because the terminal has gone.
                sys.stderr.write(f"{_tag(job)}{secrets.masked_text(text)}\n")
                sys.stderr.flush()
