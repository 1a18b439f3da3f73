"""Runs `examples/digits/adaptive.yaml` with `harness run`, on the Keras and the PyTorch example.

`compare` gives the same draws to the adaptive and the random searcher. Each run is another experiment seed.
`compare_pauses` trains one trial unbroken, and again with pauses. The difference in the commands' wall time
holds all that a pause costs: validating, saving, ending the ranks, starting others and restoring.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.processes import OFFLINE, in_turns
from datalayer.base.progress import table

_EXAMPLES = Path(__file__).parents[2] / "examples"
_MODELS = {"PyTorch": _EXAMPLES / "digits_pytorch", "Keras": _EXAMPLES / "digits"}
_TRIALS, _PAUSES = 32, 4
_MAX_POINTS_BEHIND, _MAX_SHARE, _MAX_PAUSE_S = 1.0, 1 / 3, 5.0


@dataclass(frozen=True)
class _Run:
    best_percent: float
    batches: int
    wall_s: float


def compare(options: Options) -> str:
    trials = f"searcher.max_trials={max(round(_TRIALS * options.scale), 2)}"
    rows = [["", "seed", "searcher", "best accuracy", "batches", "seconds", "target"]]
    for framework, model in _MODELS.items():
        for seed in range(1, (options.runs or 1) + 1):
            settings = (trials, f"reproducibility.experiment_seed={seed}")
            random = _run(options.folder, model, "searcher.name=random", *settings)
            adaptive = _run(options.folder, model, *settings)
            behind, share = random.best_percent - adaptive.best_percent, adaptive.batches / random.batches
            is_met = behind <= _MAX_POINTS_BEHIND and share <= _MAX_SHARE
            verdict = f"{behind:.2f} points behind for {share:.0%} of the batches: {_verdict(is_met)}"
            for name, run, note in (("random", random, ""), ("adaptive_asha", adaptive, verdict)):
                figures = [f"{run.best_percent:.2f}%", f"{run.batches:,}", f"{run.wall_s:.0f}"]
                rows.append([framework, str(seed), name, *figures, note])
    return "\n".join(table(rows))


def compare_pauses(options: Options) -> str:
    # With stop_once, a lone trial is promoted from every rung.
    halving = "searcher={name: async_halving, stop_once: true, max_trials: 1, divisor: 2, num_rungs: %d}"
    rows = [["", "unbroken, s", f"with {_PAUSES} pauses, s", "a pause, s", f"under {_MAX_PAUSE_S:g} s"]]
    for framework, model in _MODELS.items():
        _run(options.folder, model, halving % 1, "searcher.max_length={batches: 1}")  # Builds the datasets.
        times: dict[int, list[float]] = {0: [], _PAUSES: []}
        for pauses in in_turns(list(times), options.runs or 3):
            times[pauses].append(_run(options.folder, model, halving % (pauses + 1)).wall_s)
        unbroken_s, paused_s = map(statistics.median, times.values())
        pause_s = (paused_s - unbroken_s) / _PAUSES
        figures = [f"{each:.1f}" for each in (unbroken_s, paused_s, pause_s)]
        rows.append([framework, *figures, _verdict(pause_s < _MAX_PAUSE_S)])
    return "\n".join(table(rows))


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _run(folder: Path, model: Path, *settings: str) -> _Run:
    storage = f"data_layer.host_storage_path={json.dumps(str(folder / model.name))}"
    command = [sys.executable, "-m", "harness", "run", str(_EXAMPLES / "digits/adaptive.yaml"), str(model)]
    with tempfile.TemporaryDirectory(dir=folder) as output:
        started_s = time.monotonic()
        done = subprocess.run(
            [*command, f"--output={output}", *(f"--set={each}" for each in (storage, *settings))],
            cwd=_EXAMPLES.parent,
            env={**os.environ, **OFFLINE, "XDG_CACHE_HOME": str(folder), "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
        wall_s = time.monotonic() - started_s
        if done.returncode:
            raise BenchmarkError(f"the search ended with status {done.returncode}:\n{done.stderr}")
        files = Path(output).glob("trial-*/metrics.jsonl")
        trials = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    validations = (line["metrics"] for lines in trials for line in lines if line["kind"] == "validation")
    best = max(metrics["val_accuracy"] for metrics in validations)
    return _Run(100 * best, sum(lines[-1]["batches"] for lines in trials), wall_s)
