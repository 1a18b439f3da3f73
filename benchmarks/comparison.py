"""Runs every loader on one workload, in turns."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.checksum import checksum
from benchmarks.errors import BenchmarkError
from benchmarks.loaders import LOADERS
from benchmarks.measures import MEASURES
from benchmarks.worker import PREPARE, Job, in_fresh_process
from benchmarks.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class Result:
    """One measure of one loader on one workload, with a value for each run."""

    measure: str
    workload: Workload
    loader: str
    shuffle: str
    values: list[float]


def compare(name: str, scale: float, runs: int, least_s: float, parent: Path | None) -> list[Result]:
    workload = WORKLOADS[name].scaled(scale)
    expected = checksum(workload.records())
    with tempfile.TemporaryDirectory(prefix="datalayer-benchmark-", dir=parent) as root:

        def do(action: str, loader: str, note: str = "") -> dict[str, Any]:
            print(f"{name}: {loader}, {action}{note}", file=sys.stderr)
            answer = in_fresh_process(Job(action, loader, name, scale, least_s, str(Path(root).absolute())))
            if answer["checksum"] != expected:
                raise BenchmarkError(f"{loader} gave other records than those of the {name} workload.")
            return answer

        shuffles = {loader: do(PREPARE, loader)["shuffle"] for loader in LOADERS}
        results = []
        for measure in MEASURES:
            turns = [Result(measure, workload, loader, shuffles[loader], []) for loader in LOADERS]
            for run in range(runs):
                # Who goes first rotates, so that a machine that speeds up or slows down favours nobody.
                first = run % len(turns)
                for result in turns[first:] + turns[:first]:
                    result.values.append(do(measure, result.loader, f" {run + 1} of {runs}")["value"])
            results += turns
    return results
