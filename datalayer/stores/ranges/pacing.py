"""How many requests to keep in flight, and when one is late enough to be sent a second time."""

import collections
import math

_FIRST_LIMIT, _MIN_LIMIT, _MIN_WHEN_THROTTLED = 64, 32, 8
_HEADROOM = 2.5
_THROTTLED_SHARE = 0.1
_SOONEST_HEDGE_S, _FIRST_HEDGE_S = 0.1, 1.0
_HEDGED_SHARE, _SAVED_HEDGES = 0.05, 16
_SLOW_SIZE_BYTES = 1 << 20


class Pacing:
    """Sets `limit` after each round of replies.

    The rate of replies times an idle server's latency is the number in flight that sustains that rate. A few
    times as many raise the rate until the link, the server or the CPU is full, and then stop growing.
    """

    def __init__(self, max_limit: int) -> None:
        self.limit = min(_FIRST_LIMIT, max_limit)
        self.is_reached = False
        """The caller sets this when requests wait for the limit. Only then may a round change it."""
        self._max_limit, self._ceiling = max_limit, float(max_limit)
        self._idle_latency_s = math.inf
        self._latencies_s: list[float] = []
        self._busy_s, self._throttled = 0.0, 0
        self._recent_s: collections.deque[float] = collections.deque(maxlen=256)
        self._hedges = 2.0

    def note_reply(self, latency_s: float, total_s: float, size_bytes: int) -> None:
        """`latency_s` is the wait for the first byte, and `total_s` all the time that it was in flight."""
        self._latencies_s.append(latency_s)
        self._busy_s += total_s
        self._recent_s.append(total_s / _weight(size_bytes))
        self._hedges += _HEDGED_SHARE
        self._end_round_if_due()

    def note_throttled(self) -> None:
        self._throttled += 1
        self._end_round_if_due()

    def late(self, ages_s: list[float], sizes: list[int], passed_s: float) -> list[int]:
        """Which of these requests to send again, `passed_s` after this was last asked.

        However slow the server has become, they are a small share of the replies, and one more each second.
        """
        self._hedges = min(self._hedges + passed_s, _SAVED_HEDGES)
        if self._hedges < 1 or max(ages_s, default=0) < _SOONEST_HEDGE_S:
            return []
        recent_s = sorted(self._recent_s)
        usual_s = recent_s[len(recent_s) * 9 // 10] if recent_s else _FIRST_HEDGE_S / 3
        late = [
            index
            for index, (age_s, size_bytes) in enumerate(zip(ages_s, sizes, strict=True))
            if age_s >= max(3 * usual_s * _weight(size_bytes), _SOONEST_HEDGE_S)
        ][: int(self._hedges)]
        self._hedges -= len(late)
        return late

    def _end_round_if_due(self) -> None:
        replies = len(self._latencies_s)
        if replies + self._throttled < max(self.limit, _MIN_LIMIT):
            return
        wanted = float(self.limit)
        if self._throttled > _THROTTLED_SHARE * (replies + self._throttled):
            self._ceiling, self._hedges = max(self.limit / 2, _MIN_WHEN_THROTTLED), 0
        else:
            self._ceiling = min(self._ceiling * 1.1 + 1, self._max_limit)
            latency_s = sorted(self._latencies_s)[replies // 4]
            # So few requests cause no queue, so a higher latency means that the server has become slower.
            is_idle = self.limit <= _MIN_LIMIT
            self._idle_latency_s = latency_s if is_idle else min(self._idle_latency_s, latency_s)
            if self.is_reached:
                factor = _HEADROOM * self._idle_latency_s * replies / max(self._busy_s, 1e-6)
                wanted *= min(max(factor, 0.5), 2)
        self.limit = int(min(max(wanted, _MIN_LIMIT), self._ceiling, self._max_limit))
        self._latencies_s, self._busy_s, self._throttled, self.is_reached = [], 0.0, 0, False


def _weight(size_bytes: int) -> float:
    """About how many times longer than a small one a reply takes."""
    return 1 + size_bytes / _SLOW_SIZE_BYTES
