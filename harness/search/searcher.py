"""Decides what trains next. It is asked and told, and does no I/O.

Every decision follows from the reports and their order. So the list of reports is the whole state, and
asking changes nothing that has to be saved.
"""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from harness.errors import HarnessError
from harness.job.schedule import searcher_of
from harness.job.spec import TrialSpec
from harness.search.brackets import deal_trials, exact_divisor, plan_brackets
from harness.search.halving import Halving
from harness.search.plan import draw_trial, plan_trials
from master_config import ExperimentConfig
from master_config.sections.length import Length

Status = Literal["waiting", "running", "paused", "stopped", "finished", "failed", "invalid"]
ENDED = ("stopped", "finished", "failed", "invalid")
# Ranges that hold next to nothing valid must not keep a search going for ever.
MAX_INVALID_PER_VALID = 50
_NAN_SCORE, _FAILED_SCORE = (1.0,), (2.0,)


@dataclass(frozen=True)
class Assignment:
    """Train `trial` up to a total length of `pause_at`, or to its end if that is None."""

    trial: TrialSpec
    pause_at: Length | None


@dataclass
class _Trial:
    spec: TrialSpec
    bracket: int
    status: Status = "waiting"
    rung: int = 0
    score: tuple[float, ...] | None = None
    ended_at_rung: int = 0


class Search:
    """Any of the searchers. Each `tell` method returns the trials that have thereby ended for good.

    Example:
        search = Search(config)
        while assignment := search.ask():
            search.tell(assignment.trial.trial_id, train(assignment))
            save(search.state())

    With a saved `state`, it hands out again whatever had been asked for and not yet told.
    """

    def __init__(self, config: ExperimentConfig, state: Iterable[Mapping[str, Any]] = ()) -> None:
        self._config, self._settings = config, searcher_of(config)
        planned = plan_trials(config)
        self.brackets = plan_brackets(self._settings, len(planned))
        divisor, stop_once = exact_divisor(self._settings), bool(self._settings.stop_once)
        self._standings = [Halving(b.trials, len(b.rungs), divisor, stop_once) for b in self.brackets]
        self._trials: dict[int, _Trial] = {}
        self._queue: list[tuple[int, int]] = []
        self._reports: list[dict[str, Any]] = []
        self._scored: set[int] = set()
        self._invalid = 0
        for spec, bracket in zip(planned, deal_trials(self.brackets), strict=True):
            self._add(spec, bracket)
        for report in state:
            try:
                self._apply(dict(report))
            except (KeyError, TypeError, ValueError):
                raise _unexpected(report) from None

    def ask(self) -> Assignment | None:
        """Promotions go before new trials. None if there is nothing to do until the next `tell`."""
        while self._queue:
            minus_rung, trial_id = heapq.heappop(self._queue)
            trial = self._trials[trial_id]
            if trial.status == "waiting" and trial.rung == -minus_rung:
                trial.status = "running"
                length = self.brackets[trial.bracket].rungs[trial.rung]
                return Assignment(trial.spec, None if length == self._settings.max_length else length)
        return None

    def tell(self, trial_id: int, metric: object, *, finished: bool = False) -> list[int]:
        """The trial's `searcher.metric` at the end of its assignment. What is no number counts as NaN.

        `finished` says that it ended before its pause, as by early stopping. This value then stands.
        """
        value = float(metric) if isinstance(metric, int | float) else math.nan
        saved = value if math.isfinite(value) else str(value)  # JSON has no NaN.
        return self._apply(
            {"trial_id": trial_id, "event": "finished" if finished else "result", "metric": saved}
        )

    def tell_failed(self, trial_id: int) -> list[int]:
        """The trial has failed, and scores worst."""
        return self._apply({"trial_id": trial_id, "event": "failed"})

    def tell_invalid(self, trial_id: int) -> list[int]:
        """The trial raised `InvalidHP`. It is not counted, and a search that draws values draws another."""
        return self._apply({"trial_id": trial_id, "event": "invalid"})

    def retry_failed(self) -> None:
        """Lets each failed trial try its assignment again, as after `--resume`."""
        for trial_id, status in self.statuses().items():
            if status == "failed":
                self._apply({"trial_id": trial_id, "event": "retried"})

    def state(self) -> list[dict[str, Any]]:
        """The reports so far, as strict JSON. The list only ever grows."""
        return list(self._reports)

    def statuses(self) -> dict[int, Status]:
        """Every trial by its id, those that have not started too. `stopped` is by the searcher."""
        return {trial_id: trial.status for trial_id, trial in self._trials.items()}

    def trial(self, trial_id: int) -> TrialSpec:
        return self._trials[trial_id].spec

    @property
    def is_done(self) -> bool:
        return all(trial.status in ENDED for trial in self._trials.values())

    def _apply(self, report: dict[str, Any]) -> list[int]:
        event, trial = report.get("event"), self._trials.get(report.get("trial_id", 0))
        if trial is None or trial.status not in (
            ["failed"] if event == "retried" else ["waiting", "running"]
        ):
            raise _unexpected(report)
        standings, trial_id = self._standings[trial.bracket], trial.spec.trial_id
        if event == "retried":
            trial.rung = trial.ended_at_rung
            standings.forget(trial_id, trial.rung)
            self._enqueue(trial)
        elif event == "invalid":
            standings.forget(trial_id)
            self._replace(trial)
        elif event == "failed":
            trial.ended_at_rung = trial.rung
            self._arrive(trial, "failed", _FAILED_SCORE)
        elif event in ("result", "finished"):
            is_whole = self.brackets[trial.bracket].rungs[trial.rung] == self._settings.max_length
            self._scored.add(trial_id)
            status: Status = "finished" if event == "finished" or is_whole else "paused"
            self._arrive(trial, status, self._score(float(report["metric"])))
        else:
            raise _unexpected(report)
        self._reports.append(report)
        return ([trial_id] if trial.status in ENDED else []) + self._settle(standings)

    def _score(self, metric: float) -> tuple[float, ...]:
        if math.isnan(metric):
            return _NAN_SCORE
        return (0.0, metric if self._settings.smaller_is_better else -metric)

    def _arrive(self, trial: _Trial, status: Status, score: tuple[float, ...]) -> None:
        trial.status, trial.score = status, score
        if trial.rung + 1 < len(self.brackets[trial.bracket].rungs):
            self._standings[trial.bracket].add(trial.spec.trial_id, trial.rung, score)

    def _settle(self, standings: Halving) -> list[int]:
        """Promotes and stops whoever is due. Returns those that it stopped."""
        while (trial_id := standings.take_promoted()) is not None:
            trial = self._trials[trial_id]
            rungs = self.brackets[trial.bracket].rungs
            trial.rung += 1
            if trial.score and (trial.status in ENDED or rungs[trial.rung] == rungs[trial.rung - 1]):
                # There is nothing to train, so its score stands in the next rung too.
                self._arrive(trial, trial.status, trial.score)
            else:
                self._enqueue(trial)
        stopped = [each for each in standings.take_stopped() if self._trials[each].status == "paused"]
        for each in stopped:
            self._trials[each].status = "stopped"
        return stopped

    def _replace(self, trial: _Trial) -> None:
        trial.status = "invalid"
        self._scored.discard(trial.spec.trial_id)
        self._invalid += 1
        draws = self._settings.name not in ("single", "grid")
        if draws and self._invalid <= MAX_INVALID_PER_VALID * (len(self._scored) + 1):
            self._add(draw_trial(self._config, len(self._trials) + 1), trial.bracket)
        else:
            self._standings[trial.bracket].trials -= 1

    def _add(self, spec: TrialSpec, bracket: int) -> None:
        self._trials[spec.trial_id] = _Trial(spec, bracket)
        self._enqueue(self._trials[spec.trial_id])

    def _enqueue(self, trial: _Trial) -> None:
        trial.status = "waiting"
        heapq.heappush(self._queue, (-trial.rung, trial.spec.trial_id))


def _unexpected(report: object) -> HarnessError:
    return HarnessError(f"the search expects no such report: {report}.")
