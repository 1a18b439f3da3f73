"""The examples on the page about a PyTorch trial's inputs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.pytorch import DataLoader, PyTorchTrialContext
from tests.support.torch_feeds import Ranks
from tests.support.torch_runs import launch

PAGE = Path(__file__).parents[2] / "docs" / "training" / "pytorch-inputs.md"
CACHED, OWN, SCRIPT = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
NOTES = """
import json, pathlib
weights = torch.cat([model.weight[0], model.bias]).tolist()
shares = [[value for x, _ in loader for value in x[:, 0].tolist()] for _ in range(2)]
pathlib.Path(f"rank-{context.distributed.get_rank()}").write_text(json.dumps([weights, shares]))
pathlib.Path(f"draw-{context.distributed.get_rank()}").write_text(str(torch.rand(4).tolist()))
next(iter(own_loader(context)))
"""


def test_the_manuals_loaders_give_grouped_and_augmented_batches(config, warnings_logged):
    exec(CACHED + OWN, names := {})
    (feed,) = Ranks(config, 1, names["cached_loader"]).feeds
    batch = [feed.next() for _ in range(80)][-1]
    assert (batch["targets"][:, :-1] > 0).all()
    assert 0 < (batch["inputs"] != batch["targets"]).float().mean() < 0.3
    (feed,) = Ranks(config, 1, names["own_loader"]).feeds
    assert (feed.next()[0].shape, feed.cached_records, warnings_logged()) == ((6, 2), 900, [])


def test_the_manuals_script_shares_its_records_and_weights_under_torchrun(tmp_path):
    (tmp_path / "train.py").write_text(CACHED + OWN + SCRIPT + NOTES)
    status, output = launch(tmp_path / "train.py", tmp_path, [], processes=2)
    assert status == 0 and "every rank reads all of its records" in output, output
    (weights, shares), (other_weights, other_shares) = (
        json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)
    )
    assert weights == other_weights == pytest.approx([1, 1, 0], abs=0.01)
    everything = sorted(np.random.default_rng(0).normal(size=(400, 2)).astype("float32")[:, 0].tolist())
    assert [sorted(own + other) for own, other in zip(shares, other_shares, strict=True)] == [everything] * 2
    assert shares[0] != shares[1]
    assert (tmp_path / "draw-0").read_text() != (tmp_path / "draw-1").read_text()


def test_a_script_in_one_process_is_seeded_if_its_config_has_a_seed():
    def draws(**more):
        PyTorchTrialContext.from_config({"hyperparameters": {"global_batch_size": 2}, **more})
        (order,) = DataLoader(range(20), 20, shuffle=True)
        return torch.nn.Linear(2, 1).weight.tolist(), order.tolist(), np.random.rand()

    first, again, other = (draws(reproducibility={"experiment_seed": seed}) for seed in (1, 1, 2))
    assert first == again != other
    assert draws() != draws()
