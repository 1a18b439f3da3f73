"""`load_checkpoint` for a PyTorch trial."""

import io
import random
import sys

import pytest
import torch

import harness
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.scripted import InProcess

TRIAL = """
import random, torch, harness
from harness.pytorch import DataLoader, PyTorchTrial

OFFSET = random.random()

class Projection(torch.nn.Linear):
    def __init__(self, scale):
        super().__init__(1, 1)
        self.fixed = torch.rand(()) + random.random() + scale + OFFSET  # In no state dict.

    def forward(self, x):
        return super().forward(x * self.fixed)

class Trial(PyTorchTrial):
    def __init__(self, context):
        if context.get_trial_id() == 1:
            raise harness.InvalidHP("the first trial is replaced")
        self.context, self.model = context, context.wrap_model(Projection(context.get_hparam("scales")[1]))
        self.optimizer = context.wrap_optimizer(torch.optim.SGD(self.model.parameters(), 0.01))

    def build_training_data_loader(self):
        return DataLoader(torch.ones(1, 1))

    build_validation_data_loader = build_training_data_loader

    def train_batch(self, batch, epoch_idx, batch_idx):
        self.context.backward(loss := self.model(batch).sum())
        self.context.step_optimizer(self.optimizer)
        return loss

    def evaluate_batch(self, batch):
        return {"output": self.model(batch).sum()}
"""


def test_a_replacement_trials_model_has_its_random_constants_and_draws_nothing_here(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "projection.py").write_text(TRIAL)
    config = {
        "entrypoint": "projection:Trial",
        "hyperparameters": {"global_batch_size": 1, "scales": {"type": "const", "val": {1: 0.5}}},
        "searcher": {"name": "random", "max_trials": 1, "metric": "output", "max_length": {"batches": 2}},
    }
    *_, outcome = run_experiment(parse_experiment(config), tmp_path, tmp_path / "out", launcher=InProcess())
    del sys.modules["projection"]
    before = random.getstate(), torch.get_rng_state().tolist()
    model = harness.load_checkpoint(tmp_path / "out" / "trial-2")
    torch.save(harness.load_checkpoint(tmp_path / "out" / "trial-2"), io.BytesIO())
    del sys.modules["projection"]
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert model(torch.ones(1)).item() == pytest.approx(outcome.result.metrics["output"])
    assert not model.training
