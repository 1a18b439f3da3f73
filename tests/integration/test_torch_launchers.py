"""Two real processes, under each way to start them."""

import pytest

from tests.support.installs import python_with
from tests.support.torch_runs import RECORDS, STEPS, assert_are_epochs, numbers, reports, run


@pytest.mark.parametrize("torchrun", [True, False], ids=["torchrun", "spawn"])
def test_ddp_reads_each_record_once_and_resumes(tmp_path, torchrun):
    numbers(tmp_path)
    run("plain.py", tmp_path, torchrun=torchrun)
    ranks = reports(tmp_path, "plain")
    assert assert_are_epochs([found["epochs"] for found in ranks], tmp_path) == 3
    assert assert_are_epochs([found["dataset"] for found in ranks], tmp_path) == 2
    for found in ranks:
        assert found["before_the_group"] is None if torchrun else "no rank" in found["before_the_group"]
        assert 'rank="auto"' in found["default_loader"] and 'rank="auto"' in found["default_dataset"]
        assert found["whole"] == [RECORDS, RECORDS]


def test_lightning_reads_each_record_once_and_resumes(tmp_path):
    numbers(tmp_path)
    # Lightning would import SciPy and Transformers too, which doubles the start of each process.
    python = python_with(tmp_path / "venv", also=["lightning"])
    run("lightning_fit.py", tmp_path, "ddp", python=python)
    first = reports(tmp_path, "first")
    assert assert_are_epochs(first, tmp_path) == 3
    run("lightning_fit.py", tmp_path, "ddp_spawn", python=python)
    assert reports(tmp_path, "ddp") == reports(tmp_path, "ddp_spawn") == [batches[10:] for batches in first]


@pytest.fixture(scope="module")
def accelerated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    numbers(folder)
    run("accelerated.py", folder, torchrun=True)
    return folder, reports(folder, "accelerate")


def test_accelerate_reads_each_record_once_and_resumes(accelerated):
    folder, ranks = accelerated
    assert assert_are_epochs([found["first"]["batches"] for found in ranks], folder) == 2
    resumed = [found["first"]["batches"][:10] + found["resumed"]["batches"] for found in ranks]
    assert assert_are_epochs(resumed, folder) == 3


def test_accelerate_gathers_every_record_and_steps_at_the_end_of_an_epoch(accelerated):
    for found in accelerated[1]:
        gathered = found["first"]["gathered"]
        assert sorted(gathered[:RECORDS]) == sorted(gathered[RECORDS:]) == list(range(RECORDS))
        assert found["first"]["synced"] == [step in (3, 6, STEPS) for step in range(1, STEPS + 1)] * 2


def test_accelerate_deals_out_a_dataset_without_a_rank(accelerated):
    folder, ranks = accelerated
    stream = numbers(folder).subset(slice(96)).stream(shuffle=True)
    for epoch in range(2):
        steps = zip(*(found["dataset"][epoch] for found in ranks), strict=True)
        assert [first + second for first, second in steps] == [batch.tolist() for batch in stream.batches(16)]


def test_what_accelerate_would_get_wrong_is_refused(accelerated):
    for found in accelerated[1]:
        assert "Remove the call" in found["skipping"] and "split_batches off" in found["splitting"]
        for message in (*found["dataset_shares"], found["dataset_state"], found["dataset_stateful"]):
            assert "to_torch_loader()" in message
