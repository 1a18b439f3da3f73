"""Times a trial and the script that it is compared with. Each writes its steps a second to a file.

A shared machine's speed drifts by more than the target allows. So two sides that read nothing ahead can
be started together, and pass the machine to each other every few steps.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.processes import OFFLINE, in_turns

_TARGET = 0.95
_TURNS = 20
# Of the whole run, and of each turn, which begins with the other side's data in the processor's caches.
_UNTIMED_SHARE = 0.1
_LIMIT_S = 900
_HERE = Path(__file__).parent
_SIDES = ("trial", "script")


class StepTimer:
    """The variables that `_run` sets tell it its side, and whether that takes turns."""

    def __init__(self, steps: int) -> None:
        self._folder, self._side = Path(os.environ["BENCHMARK_FOLDER"]), os.environ["BENCHMARK_SIDE"]
        self._takes_turns = bool(os.environ["BENCHMARK_TURNS"])
        self._steps, self._turn_steps = steps, max(2, steps // _TURNS) if self._takes_turns else steps
        self._begun, self._began_s, self._times_s = 0, 0.0, list[float]()

    def begin_step(self) -> None:
        ended, now_s = self._begun - 1, time.perf_counter()
        is_warm = ended % self._turn_steps >= int(self._turn_steps * _UNTIMED_SHARE)
        if is_warm and ended >= int(self._steps * _UNTIMED_SHARE):
            self._times_s.append(now_s - self._began_s)
        is_last = self._begun == self._steps - 1
        if self._takes_turns and (is_last or self._begun % self._turn_steps == 0):
            self._pass_turn(is_last)
        if is_last:
            (self._folder / f"{self._side}.rate").write_text(str(1 / statistics.fmean(self._times_s)))
        self._begun, self._began_s = self._begun + 1, time.perf_counter()

    def _pass_turn(self, is_last: bool) -> None:
        """The trial goes first, once the script is ready, and ends only after the script's last turn."""
        is_trial = self._side == "trial"
        if self._begun or not is_trial:
            (self._folder / _SIDES[is_trial]).write_bytes(b".")
        if is_trial or not is_last:
            (self._folder / self._side).read_bytes()


def compare_rates(
    folder: Path, config: Mapping[str, Any], script: Sequence[object], runs: int, together: bool = False
) -> list[str]:
    """Median steps a second of the trial and of `python -m SCRIPT`, the runs' ratios, and their target."""
    experiment = folder / "trial.yaml"
    storage = {"type": "shared_fs", "host_storage_path": str(folder / "datasets")}
    experiment.write_text(json.dumps({**config, "data": {"folder": str(folder)}, "data_layer": storage}))
    rates: dict[str, list[float]] = {side: [] for side in _SIDES}
    for sides in [_SIDES] * runs if together else [(side,) for side in in_turns(_SIDES, runs)]:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            trial = ["harness", "run", experiment, _HERE, "--output", Path(scratch, "run")]
            _run({side: trial if side == "trial" else script for side in sides}, Path(scratch), folder)
            for side in sides:
                rates[side].append(float(Path(scratch, f"{side}.rate").read_text()))
    ratios = sorted(ours / plain for ours, plain in zip(*rates.values(), strict=True))
    ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    return [*(f"{statistics.median(each):,.0f}" for each in rates.values()), ratio, f"{_TARGET}"]


def _run(commands: Mapping[str, Sequence[object]], scratch: Path, cache: Path) -> None:
    """Runs them at once. If one fails, the other would wait for its turn for ever."""
    shared = {**os.environ, **OFFLINE, "XDG_CACHE_HOME": str(cache), "BENCHMARK_FOLDER": str(scratch)}
    shared["BENCHMARK_TURNS"] = "yes" if len(commands) > 1 else ""
    running, deadline = {}, time.monotonic() + _LIMIT_S
    with ExitStack() as stack:
        for side in commands:
            os.mkfifo(scratch / side)
        for side, command in commands.items():
            running[side] = process = subprocess.Popen(
                [sys.executable, "-m", *map(str, command)],
                cwd=_HERE.parents[1],
                env={**shared, "BENCHMARK_SIDE": side},
                stdout=subprocess.DEVNULL,
                stderr=stack.enter_context((scratch / f"{side}.log").open("w")),
                start_new_session=True,
            )
            stack.callback(_end, process)
        while running:
            time.sleep(0.5)
            for side, process in list(running.items()):
                if process.poll() or time.monotonic() > deadline:
                    how = f"ended with status {process.returncode}" if process.returncode else "took too long"
                    raise BenchmarkError(f"the {side} {how}:\n{(scratch / f'{side}.log').read_text()}")
                if process.returncode == 0:
                    del running[side]


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
