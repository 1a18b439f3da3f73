"""Checkpoints that the first release took on splits and mixes. Never write these samples again."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import datalayer
import harness
from harness.experiment.runner import run_experiment
from master_config import parse_experiment
from tests.support.earlier_views import SHUFFLES, VIEWS, stream_of
from tests.support.harness_runs import lines_in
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


def labels(dataset):
    return [int(label[0]) for label in dataset]


@pytest.fixture
def storage(folder):
    return datalayer.open_storage(folder / "storage")


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("view", [view for view in VIEWS if view != "fractions"])
def test_a_pytorch_state_goes_on_unchanged_or_from_the_start_of_a_shuffled_mixs_epoch(storage, view, shuffle):
    earlier, dataset = EARLIER[f"{view}, {shuffle}"], stream_of(storage, view, shuffle).to_torch()
    dataset.load_state_dict(earlier["state"])
    stream = stream_of(storage, view, shuffle)
    epochs = labels(stream), labels(stream)
    if view == "mix" and shuffle != "stored":
        assert labels(dataset) == epochs[1]
    else:
        assert epochs[0] + epochs[1] == earlier["labels"] and labels(dataset) == epochs[1][3:]


@pytest.mark.parametrize("data", ["fractions", "own"])
def test_a_pytorch_state_on_a_split_goes_on_only_with_its_old_members(folder, storage, data):
    sys.path.append(str(folder / "code"))
    from sample_views import Own

    def dataset(shares):
        ref = Own() if data == "own" else storage.fetch("squares", "v1")
        return ref.split(shares, seed=2)[0].select(1).stream(True, seed=3).to_torch()

    earlier = EARLIER[f"{data}, uniform"]
    with pytest.raises(datalayer.DataLayerError, match=r"split\(\[11, 7, 5\], seed=2\) in place of"):
        dataset([0.5, 0.3, 0.2]).load_state_dict(earlier["state"])
    resumed = dataset([11, 7, 5])
    resumed.load_state_dict(earlier["state"])
    assert labels(resumed) == earlier["labels"][11 + 3 :]
