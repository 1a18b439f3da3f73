"""The figures of the five jobs, and what they mean for the targets."""

import statistics
from dataclasses import dataclass, field

from benchmarks.whole.loaders import LOADERS, OURS
from benchmarks.whole.loaders.base import Setting


@dataclass
class Outcome:
    """Of one loader on one job."""

    absent: str = ""
    """Why it has no figures."""
    is_wrong: bool = False
    setting: Setting = field(default_factory=dict)
    failed_settings: list[str] = field(default_factory=list)
    shuffle: str = ""
    runs: list[dict[str, float]] = field(default_factory=list)

    def median(self, measure: str = "records_per_s") -> float:
        return statistics.median(run[measure] for run in self.runs)


Results = dict[str, dict[str, Outcome]]
"""By job and loader."""


def ranked(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Those with figures, from the fastest down."""
    measured = [(name, outcome) for name, outcome in outcomes.items() if outcome.runs]
    return dict(sorted(measured, key=lambda item: -item[1].median()))


def lead(outcomes: dict[str, Outcome]) -> tuple[str, float] | None:
    """The fastest peer, and how many times as fast datalayer is."""
    measured = ranked(outcomes)
    peer = next((name for name in measured if LOADERS[name].is_peer), None)
    if peer is None or OURS.name not in measured:
        return None
    return peer, measured[OURS.name].median() / measured[peer].median()


def describe(setting: Setting) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items()) or "default"
