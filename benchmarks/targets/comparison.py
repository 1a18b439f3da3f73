"""Runs the sides of each case in turns, each time in a fresh process."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import page_cache
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.processes import Answer, Processes, in_turns
from benchmarks.targets import measures
from benchmarks.targets.cases import CASES, NUMPY, Case, Side
from benchmarks.targets.checksum import generate_with_hashes
from benchmarks.targets.verdicts import Result, report
from benchmarks.targets.workloads import WORKLOADS

_RUNS, _BUILD_RUNS = 5, 3
_TRIAL_SHARE = 0.1
# A trial is one short run. So the runner-up is timed too, if it reached this share of the best rate.
_CLOSE = 0.7


def compare_all(options: Options) -> str:
    return report(list(measure(list(CASES.values()), options)))


def measure(cases: Sequence[Case], options: Options, kept: Path | None = None) -> Iterator[Result]:
    with Processes(options.folder) as processes:
        comparison = _Comparison(options, (kept or options.folder).resolve(), processes)
        for case in cases:
            print(case.name, file=sys.stderr)
            yield comparison.run(case)


class _Comparison:
    def __init__(self, options: Options, data: Path, processes: Processes) -> None:
        self._options, self._data, self._processes = options, data, processes
        self._checked: set[tuple[Side, str]] = set()

    def run(self, case: Case) -> Result:
        if not self._root(case).exists():
            generate_with_hashes(WORKLOADS[case.workload].scaled(self._options.scale), self._root(case))
        if case.measure == "build":
            page_cache.fill(self._root(case) / "source")
        trials = {side: self._try(case, side) for side in (case.ours, *case.against)}
        best = sorted(case.against, key=trials.__getitem__, reverse=True)[:2]
        sides = [case.ours, *(side for side in best if trials[side] >= _CLOSE * trials[best[0]])]
        arguments: list[Any] = {"read": [self._options.seconds / 2], "build": [case.share]}.get(
            case.measure, []
        )
        if case.measure == "resume":
            arguments = [self._do(case, NUMPY, measures.half_way)]
        result = Result(case, {side.name: [] for side in sides})
        for side in in_turns(
            sides, self._options.runs or (_BUILD_RUNS if case.measure == "build" else _RUNS)
        ):
            result.runs[side.name].append(self._do(case, side, getattr(measures, case.measure), *arguments))
        return result

    def _try(self, case: Case, side: Side) -> float:
        """Fails unless the side gives the source's records. The result ranks it among the peers."""
        if case.measure == "build":
            return float(self._do(case, side, measures.build, _TRIAL_SHARE * case.share, True)["value"])
        if not (self._root(case) / side.files).exists():
            self._do(case, side, measures.store)
        page_cache.fill(self._root(case) / side.files)  # A virtual machine may drop the pages of idle files.
        if (side, case.workload) not in self._checked:
            self._do(case, side, measures.check)
            self._checked.add((side, case.workload))
        if side == case.ours or len(case.against) == 1:
            return 0
        return float(self._do(case, side, measures.read, self._options.seconds / 2)["value"])

    def _root(self, case: Case) -> Path:
        return self._data / f"{case.workload}-{WORKLOADS[case.workload].scaled(self._options.scale).count}"

    def _do(self, case: Case, side: Side, step: Callable[..., Answer], *arguments: Any) -> Answer:
        job = measures.Job(side, case.workload, self._options.scale, self._root(case), self._options.folder)
        try:
            return self._processes.call(side.module, functools.partial(step, job, *arguments))
        except BenchmarkError as error:
            raise BenchmarkError(
                f"{case.name}: the {step.__name__} step of {side.name} failed: {error}"
            ) from None
