"""Checkpoints that the first release took on splits and mixes. Never write these samples again."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import harness
from harness.experiment import run_experiment
from master_config import parse_experiment
from tests.support.keras_runs import lines_in
from tests.support.scripted import InProcess

SAMPLES = Path(__file__).parent / "samples" / "earlier-splits"
EARLIER = json.loads((SAMPLES / "views.json").read_text())
"""For each stream, two epochs of labels, and PyTorch's state after one epoch and three records."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield shutil.copytree(SAMPLES, tmp_path / "samples")
    sys.modules.pop("sample_views", None)


def resume(folder, data):
    """The samples ran for 6 batches, which is halfway through their second epoch."""
    sys.modules.pop("sample_views", None)
    config = {
        "entrypoint": "sample_views:Trial",
        "hyperparameters": {"global_batch_size": 4, "data": data},
        "searcher": {"max_length": {"batches": 12}},
        "data_layer": {"host_storage_path": str(folder / "storage")},
    }
    (outcome,) = run_experiment(
        parse_experiment(config), folder / "code", folder / data, resume=True, launcher=InProcess()
    )
    return outcome


def edit(folder, old, new):
    code = folder / "code" / "sample_views.py"
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))


@pytest.mark.parametrize("data", ["split", "own"])
def test_a_run_on_a_split_loads_and_goes_on_only_with_its_old_members(folder, data, caplog):
    stored = lines_in(folder / data)
    assert harness.load_checkpoint(folder / data / "trial-1").get_weights()[0].tolist() == [[0]]
    refused = resume(folder, data)
    assert refused.status == "failed" and lines_in(folder / data) == stored
    (counts,) = re.findall(
        r"split\((\[.*?\]), seed=1\) in place of split\(\[0.7, 0.3\], seed=1\)", str(refused.error)
    )
    edit(folder, "[0.7, 0.3]", counts)
    assert resume(folder, data).status == "finished"
    training, validation = lines_in(folder / data)[-2:]
    assert validation["metrics"] == stored[-1]["metrics"] and "start of epoch" not in caplog.text
    # The two runs together have seen three whole epochs of the records that are not held out.
    an_epoch = sum(n**2 for n in range(23)) - 7 * validation["metrics"]["val_loss"]
    assert 24 * (stored[0]["metrics"]["loss"] + training["metrics"]["loss"]) == pytest.approx(3 * an_epoch)


def test_the_old_training_members_do_not_go_on_beside_new_held_out_ones(folder):
    edit(folder, "[0.7, 0.3]", "[16, 7]")
    edit(
        folder,
        "self.sides()[1]",
        'self.context.experimental.storage.fetch("squares", "v1").split([0.7, 0.3], 1)[1]',
    )
    assert re.search(r"validation data is .* split\(\[16, 7\], seed=1\)", str(resume(folder, "split").error))


def test_a_run_on_a_mix_goes_back_to_the_start_of_its_epoch(folder, caplog):
    outcome = resume(folder, "mix")
    assert outcome.status == "finished", outcome.error
    assert caplog.text.count("goes on from the start of epoch 2") == 1
    (newest,) = sorted((folder / "mix" / "trial-1" / "checkpoints").iterdir())[-1:]
    checkpoint = json.loads((newest / "checkpoint.json").read_text())
    assert checkpoint["data_position"]["records"] == 16 + 4 * (checkpoint["history"]["batches"] - 6)
