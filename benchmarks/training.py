"""Compares a trial on one slot with `model.fit` on arrays in memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.comparison import Plan
from benchmarks.errors import BenchmarkError
from benchmarks.processes import OFFLINE
from benchmarks.results import Results
from benchmarks.source import Source
from benchmarks.targets import HARNESS, PLAIN_FIT
from benchmarks.workloads import WORKLOADS

_EPOCHS = 2


def compare(plan: Plan, folder: Path, results: Results) -> None:
    workload = WORKLOADS["small"].scaled(plan.scale)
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
    for run in range(plan.runs):
        commands = {
            HARNESS: ["harness", "run", folder / "trial.yaml", here, "--output", folder / f"run-{run}"],
            PLAIN_FIT: ["benchmarks.trial", folder, workload.batch_size, steps],
        }
        for name in sorted(commands, reverse=run % 2 == 1):
            print(f"training: {name}", file=sys.stderr)
            done = subprocess.run(
                [sys.executable, "-m", *map(str, commands[name])],
                cwd=here.parent,
                env={**os.environ, **OFFLINE, "XDG_CACHE_HOME": str(folder)},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise BenchmarkError(f"{name} ended with status {done.returncode}:\n{done.stderr}")
            results.add("training", workload.name, name, float((folder / "rate").read_text()))
            (folder / "rate").unlink()
