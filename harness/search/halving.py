"""Asynchronous successive halving: which of a bracket's trials go on to the next rung."""

import bisect
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple


class _Entry(NamedTuple):
    """Sorts the best first, and the earlier of two equals."""

    score: tuple[float, ...]
    arrival: int
    trial_id: int


@dataclass
class _Rung:
    results: list[_Entry] = field(default_factory=list)
    paused: list[_Entry] = field(default_factory=list)
    stopped: set[int] = field(default_factory=set)

    def place(self, entry: _Entry) -> int:
        return bisect.bisect_left(self.results, entry)


class Halving:
    """The standings of one bracket of `trials` trials. It knows scores, and nothing of training."""

    def __init__(self, trials: int, rungs: int, divisor: Fraction, stop_once: bool) -> None:
        self.trials = trials
        self._rungs = [_Rung() for _ in range(rungs - 1)]  # Nobody goes on from the last.
        self._divisor = divisor
        self._stop_once = stop_once
        self._arrivals = 0

    def add(self, trial_id: int, rung: int, score: tuple[float, ...]) -> None:
        """Pauses a trial at a rung before the last. A smaller `score` is better."""
        self._arrivals += 1
        entry = _Entry(score, self._arrivals, trial_id)
        bisect.insort(self._rungs[rung].results, entry)
        bisect.insort(self._rungs[rung].paused, entry)

    def forget(self, trial_id: int, from_rung: int = 0) -> None:
        """Takes a trial's results out of the standings."""
        for rung in self._rungs[from_rung:]:
            rung.results = [entry for entry in rung.results if entry.trial_id != trial_id]
            rung.paused = [entry for entry in rung.paused if entry.trial_id != trial_id]
            rung.stopped.discard(trial_id)

    def take_promoted(self) -> int | None:
        """A paused trial that is among the best `1 / divisor` of its rung, if there is one."""
        for rung in self._rungs:
            quota = max(len(rung.results) // self._divisor, 1 if self._stop_once else 0)
            if rung.paused and rung.place(rung.paused[0]) < quota:
                return rung.paused.pop(0).trial_id
        return None

    def take_stopped(self) -> list[int]:
        """The paused trials that no later result can promote. Call it when there is nobody to promote."""
        stopped = []
        max_results = self.trials
        for rung in self._rungs:
            largest_quota = 0 if self._stop_once else max_results // self._divisor
            while rung.paused and rung.place(rung.paused[-1]) >= largest_quota:
                stopped.append(rung.paused.pop().trial_id)
                rung.stopped.add(stopped[-1])
            max_results -= len(rung.stopped)
        return stopped
