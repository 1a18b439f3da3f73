"""Runs the loaders on one workload, in turns."""

import dataclasses
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.bucket import Bucket, find_minio, serving
from benchmarks.checksum import checksum
from benchmarks.errors import BenchmarkError
from benchmarks.jobs import Answer, Job
from benchmarks.loaders import Entry
from benchmarks.processes import Processes
from benchmarks.results import Results
from benchmarks.source import Source
from benchmarks.workloads import WORKLOADS

JOBS = ("build", "cold", "warm", "resume", "bucket")
BUCKET_WORKLOAD = "large"


@dataclass(frozen=True)
class Plan:
    loaders: Sequence[Entry]
    jobs: Sequence[str]
    scale: float
    runs: int
    seconds: float


class Comparison:
    def __init__(self, name: str, plan: Plan, root: Path, processes: Processes, results: Results) -> None:
        self._name, self._plan, self._root = name, plan, root
        self._processes, self._results = processes, results
        self._loaders = [entry for entry in plan.loaders if name in entry.workloads]
        self._settings: dict[str, str] = {}

    def run(self) -> None:
        workload = WORKLOADS[self._name].scaled(self._plan.scale)
        source = Source(workload, self._root)
        raw_bytes, expected = source.generate(), checksum(workload, source.batches())
        for entry in self._loaders:
            self._warm_up(entry, raw_bytes, expected)
        for action in self._plan.jobs:
            turns = [entry for entry in self._loaders if action in entry.jobs]
            if action != "bucket":
                self._take_turns(action, turns)
            elif self._name == BUCKET_WORKLOAD and turns:
                self._from_bucket(turns)

    def _warm_up(self, entry: Entry, raw_bytes: int, expected: str) -> None:
        found = self._do("prepare", entry)
        if "resume" in entry.jobs:
            self._results.add("size", self._name, entry.name, found["size"] / raw_bytes)
        settings, rates = found["settings"], {}
        for setting in settings if len(settings) > 1 else ():
            rates[setting] = self._do("warm", entry, setting=setting, seconds=self._plan.seconds / 2)["warm"]
        self._settings[entry.name] = best = max(settings, key=lambda setting: rates.get(setting, 0))
        self._results.describe(self._name, entry.name, best, found["shuffle"])
        if self._do("check", entry)["checksum"] not in (expected, None):
            raise BenchmarkError(f"{entry.name} gave other records than those of the {self._name} workload.")
        if "resume" in entry.jobs and "resume" in self._plan.jobs:
            self._do("save position", entry)

    def _from_bucket(self, turns: Sequence[Entry]) -> None:
        if not (minio := find_minio()):
            print("NOT MEASURED: the epoch from a bucket, because minio is not on PATH.", file=sys.stderr)
            return
        with serving(minio, self._root / "minio") as bucket:
            for files in {entry.files for entry in turns}:
                bucket.upload(self._root / files)
            self._take_turns("bucket", turns, bucket)

    def _take_turns(self, action: str, turns: Sequence[Entry], bucket: Bucket | None = None) -> None:
        for run in range(self._plan.runs if turns else 0):
            # Who goes first rotates, so that a machine that speeds up or slows down favours nobody.
            first = run * len(turns) // self._plan.runs
            for entry in [*turns[first:], *turns[:first]]:
                downloads = self._root / "downloads"
                downloads.mkdir()
                for measure, value in self._do(action, entry, bucket=bucket).items():
                    self._results.add(measure, self._name, entry.name, value)
                shutil.rmtree(downloads)

    def _do(self, action: str, entry: Entry, **changes: Any) -> Answer:
        plan = self._plan
        job = Job(action, entry.name, self._name, plan.scale, plan.seconds, self._root)
        job = dataclasses.replace(job, **{"setting": self._settings.get(entry.name, ""), **changes})
        print(f"{self._name}: {entry.name}, {action}", file=sys.stderr)
        return self._processes.run(job)
