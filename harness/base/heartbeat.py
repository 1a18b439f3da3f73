"""A log line now and then during work that has no time limit."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("harness")


@contextmanager
def heartbeat(activity: str, period_s: float = 60.0) -> Iterator[None]:
    """Logs "Still ACTIVITY" once a period for as long as the block runs."""
    done = threading.Event()
    started = time.monotonic()

    def beat() -> None:
        while not done.wait(period_s):
            log.info("Still %s (%.0f s so far)", activity, time.monotonic() - started)

    thread = threading.Thread(target=beat, name="harness-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
