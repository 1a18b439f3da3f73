"""Compares a trial on one slot with `model.fit` on arrays in memory."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.processes import OFFLINE, in_turns
from benchmarks.targets.source import Source
from benchmarks.targets.workloads import WORKLOADS
from datalayer.base.progress import table

_EPOCHS = 2
_TARGET = 0.95
_HARNESS, _PLAIN_FIT = "harness run", "model.fit"


def compare(options: Options) -> str:
    workload, folder = WORKLOADS["small"].scaled(options.scale), options.folder
    Source(workload, folder).generate()
    steps = _EPOCHS * (workload.count // workload.batch_size)
    config = {
        "entrypoint": "trial:Trial",
        "hyperparameters": {"global_batch_size": workload.batch_size, "steps": steps},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": steps}},
        "data": {"folder": str(folder)},
        "data_layer": {"type": "shared_fs", "host_storage_path": str(folder / "datasets")},
    }
    (folder / "trial.yaml").write_text(json.dumps(config))
    here = Path(__file__).parent
    rates: dict[str, list[float]] = {_HARNESS: [], _PLAIN_FIT: []}
    for run, name in enumerate(in_turns(list(rates), options.runs or 3)):
        commands = {
            _HARNESS: ["harness", "run", folder / "trial.yaml", here, "--output", folder / f"run-{run}"],
            _PLAIN_FIT: ["benchmarks.training.trial", folder, workload.batch_size, steps],
        }
        done = subprocess.run(
            [sys.executable, "-m", *map(str, commands[name])],
            cwd=here.parents[1],
            env={**os.environ, **OFFLINE, "XDG_CACHE_HOME": str(folder)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise BenchmarkError(f"{name} ended with status {done.returncode}:\n{done.stderr}")
        rates[name].append(float((folder / "rate").read_text()))
        (folder / "rate").unlink()
    ours, plain = map(statistics.median, rates.values())
    figures = [f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.2f}", f"{_TARGET}"]
    return "\n".join(table([["", *rates, "ratio", "target"], ["steps a second", *figures]]))
