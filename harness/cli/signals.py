"""Turns Ctrl-C and SIGTERM into one exception."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def stop_on_signals() -> AbstractContextManager[None]:
    return _handled_by(_stop)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Raises `Stopped` only after the block. An extension module's import may swallow or replace it."""
    received: list[int] = []
    with _handled_by(received.append):
        yield
    if received:
        _stop(received[0])


def _stop(number: int) -> None:
    raise Stopped(number)


@contextmanager
def _handled_by(handle: Callable[[int], None]) -> Iterator[None]:
    previous = {
        each: signal.signal(each, lambda number, frame: handle(number))
        for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
