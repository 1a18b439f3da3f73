"""A log line now and then during work that has no time limit."""

import logging
import time
from contextlib import AbstractContextManager

from datalayer.base.threads import every

log = logging.getLogger("harness")


def heartbeat(activity: str, period_s: float = 60.0) -> AbstractContextManager[None]:
    """Logs "Still ACTIVITY" once a period for as long as the block runs."""
    started = time.monotonic()
    return every(period_s, lambda: log.info("Still %s (%.0f s so far)", activity, time.monotonic() - started))
