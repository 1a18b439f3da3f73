"""Judges each case by the medians of one run, and writes the table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.processes import Answer
from benchmarks.report import figure
from benchmarks.targets.cases import Case
from datalayer.base.progress import table


@dataclass(frozen=True)
class Result:
    case: Case
    runs: dict[str, list[Answer]]
    """By the side's name."""

    def median(self, side: str, key: str = "value") -> float:
        return float(statistics.median(run[key] for run in self.runs[side]))

    @property
    def fastest_other(self) -> str | None:
        return max((side for side in self.runs if side != self.case.ours.name), key=self.median, default=None)

    @property
    def ratio(self) -> float | None:
        other = self.fastest_other
        return self.median(self.case.ours.name) / self.median(other) if other else None

    @property
    def is_met(self) -> bool | None:
        """None without a target, or without the other side."""
        if self.case.target is None:
            return None
        if self.case.is_wait:
            return self.median(self.case.ours.name) <= self.case.target
        return None if self.ratio is None else self.ratio >= self.case.target


def report(results: Sequence[Result]) -> str:
    rates = [
        ["case", "1,000 records/s", "against", "its rate", "CPU us a record", "its", "ratio", "target", ""]
    ]
    waits = [["case", "ms", "target", ""]]
    for result in results:
        ours, other, target = result.case.ours.name, result.fastest_other, result.case.target
        verdict = [f"{target:g}" if target else "", {True: "met", False: "MISSED", None: ""}[result.is_met]]
        if result.case.is_wait:
            waits.append([result.case.name, _spread(result, ours, 1), *verdict])
            continue
        theirs = [other, _spread(result, other, 1e-3)] if other else ["", ""]
        cpu = [figure(result.median(side, "cpu_us")) if side else "" for side in (ours, other)]
        ratio = f"{result.ratio:.2f}" if other else ""
        rates.append([result.case.name, _spread(result, ours, 1e-3), *theirs, *cpu, ratio, *verdict])
    judged = [result.is_met for result in results if result.is_met is not None]
    summary = f"{sum(judged)} of {len(judged)} targets met. A figure is a median, with half the runs' range."
    return "\n\n".join([*("\n".join(table(rows)) for rows in (rates, waits) if len(rows) > 1), summary])


def _spread(result: Result, side: str, factor: float) -> str:
    values, median = [run["value"] for run in result.runs[side]], result.median(side)
    spread = f" ±{(max(values) - min(values)) / 2 / median:.0%}" if len(values) > 1 else ""
    return figure(median * factor) + spread
