"""Times a trial and the script that it is compared with. Each writes its steps a second to a file."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.processes import OFFLINE, in_turns

_TARGET = 0.95
_UNTIMED_SHARE = 0.1
_HERE = Path(__file__).parent


class StepTimer:
    def __init__(self, folder: str, steps: int) -> None:
        self._folder, self._steps, self._times = folder, steps, list[float]()

    def begin_step(self) -> None:
        self._times.append(time.perf_counter())
        if len(self._times) == self._steps:
            timed = self._times[int(self._steps * _UNTIMED_SHARE) :]
            Path(self._folder, "rate").write_text(str((len(timed) - 1) / (timed[-1] - timed[0])))


def compare_rates(folder: Path, config: Mapping[str, Any], script: Sequence[object], runs: int) -> list[str]:
    """Median steps a second of the trial and of `python -m SCRIPT`, their ratio, and its target."""
    experiment = folder / "trial.yaml"
    storage = {"type": "shared_fs", "host_storage_path": str(folder / "datasets")}
    experiment.write_text(json.dumps({**config, "data": {"folder": str(folder)}, "data_layer": storage}))
    rates: dict[str, list[float]] = {"harness run": [], str(script[0]): []}
    for name in in_turns(list(rates), runs):
        with tempfile.TemporaryDirectory(dir=folder) as output:
            trial = ["harness", "run", experiment, _HERE, "--output", Path(output, "run")]
            done = subprocess.run(
                [sys.executable, "-m", *map(str, trial if name == "harness run" else script)],
                cwd=_HERE.parents[1],
                env={**os.environ, **OFFLINE, "XDG_CACHE_HOME": str(folder)},
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise BenchmarkError(f"{name} ended with status {done.returncode}:\n{done.stderr}")
        rates[name].append(float((folder / "rate").read_text()))
        (folder / "rate").unlink()
    ours, plain = map(statistics.median, rates.values())
    return [f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.2f}", f"{_TARGET}"]
