"""Runs PyTorch trials on one slot in this process."""

from dataclasses import dataclass
from pathlib import Path

import torch

from harness.job.spec import TrialResult
from tests.support.harness_runs import lines_in
from tests.support.keras_runs import run_here


@dataclass
class Run:
    trial: object
    result: TrialResult
    output: Path

    @property
    def weights(self):
        return [model.state_dict() for model in self.trial.context.models]

    @property
    def checkpoint(self):
        return torch.load(Path(self.result.checkpoint, "state", "state_dict.pth"), weights_only=True)

    def metrics(self, kind):
        return {line["batches"]: line["metrics"] for line in lines_in(self.output) if line["kind"] == kind}


def run_trial(
    trial_class, output, batches, preemption=None, rate=0.1, searcher=None, pause_at=None, **settings
):
    """Resumes if `output` holds a run."""
    made = []

    class Watched(trial_class):
        def __init__(self, context):
            made.append(self)
            super().__init__(context)

    config = {
        "hyperparameters": {"global_batch_size": 6, "rate": rate},
        "searcher": {"name": "single", "max_length": {"batches": batches}} | (searcher or {}),
        "data_layer": {"host_storage_path": str(output.parent / "storage")},
    }
    result = run_here(Watched, config | settings, output, preemption, pause_at=pause_at)
    return Run(made[0], result, output)
