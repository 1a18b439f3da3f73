"""Does one job in a process of its own, so that no run inherits another's threads, heap or tuning."""

import dataclasses
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.checksum import checksum, unbatch
from benchmarks.errors import BenchmarkError
from benchmarks.loaders import import_loader
from benchmarks.measures import MEASURES
from benchmarks.workloads import WORKLOADS

PREPARE = "prepare"
_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Job:
    action: str
    """The name of a measure, or PREPARE: write the files, and read them once to warm up."""
    loader: str
    workload: str
    scale: float
    least_s: float
    root: str


def in_fresh_process(job: Job) -> dict[str, Any]:
    # Loaders keep notes in the user's cache folder, which would outlive the files that they are about.
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "XDG_CACHE_HOME": str(Path(job.root, "cache"))}
    what = f"The {job.action} job of {job.loader} on the {job.workload} workload"
    try:
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.worker", json.dumps(dataclasses.asdict(job))],
            cwd=Path(__file__).parents[1],
            env=environment,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S + job.least_s,
        )
    except subprocess.TimeoutExpired as error:
        raise BenchmarkError(f"{what} did not end within {error.timeout:.0f} s.") from None
    if done.returncode:
        raise BenchmarkError(f"{what} ended with status {done.returncode}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


def _do(job: Job) -> dict[str, Any]:
    loader, workload = import_loader(job.loader), WORKLOADS[job.workload].scaled(job.scale)
    folder = Path(job.root, job.loader)
    if job.action == PREPARE:
        folder.mkdir()
        loader.write(workload, folder)
        # Otherwise the kernel would write the files out during somebody's timed run.
        os.sync()
    batches = loader.read(workload, folder)
    value = None if job.action == PREPARE else MEASURES[job.action].take(batches, workload, job.least_s)
    # An epoch of its own, because hashing takes longer than reading.
    delivered = checksum(unbatch(batches))
    return {"value": value, "checksum": delivered, "shuffle": loader.shuffle_quality(workload)}


if __name__ == "__main__":
    print(json.dumps(_do(Job(**json.loads(sys.argv[1])))))
