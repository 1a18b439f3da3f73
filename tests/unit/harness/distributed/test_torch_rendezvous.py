from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from harness.distributed.hosts import LOOPBACK, Host
from harness.distributed.torch.rendezvous import Launcher, rendezvous, slot_in, store_file_in
from harness.errors import RankError
from harness.job.spec import Slot

TWO_HOSTS = [Host("a", 2), Host("b", 1)]
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": LOOPBACK}


def test_each_trial_on_one_machine_meets_in_a_private_folder_that_ends_with_it():
    machine = [Host("localhost", 2)]
    with rendezvous(machine, LOOPBACK) as first, rendezvous(machine, LOOPBACK) as second:
        folders = [Path(store_file_in(variables)).parent for variables in first + second]
        assert folders[0] == folders[1] != folders[2] == folders[3]
        assert folders[0].stat().st_mode & 0o777 == 0o700
    assert not any(folder.exists() for folder in folders)


def test_a_killed_launchers_folder_is_removed_and_a_live_ones_stays(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    machine, abandoned = [Host("localhost", 2)], tmp_path / "harness-ranks-old"
    with rendezvous(machine, LOOPBACK) as (live, _):
        abandoned.mkdir()
        for file in (Path(store_file_in(live)), abandoned / "store", abandoned / ".lock"):
            file.touch()
        with rendezvous(machine, LOOPBACK):
            assert Path(store_file_in(live)).exists() and not abandoned.exists()


def test_a_ranks_place_comes_from_the_harness_or_else_from_torchrun():
    with rendezvous(TWO_HOSTS, LOOPBACK) as by_rank:
        slots = [slot_in(TORCHRUN | variables) for variables in by_rank]
    assert slots == [Slot(0, 3, 0), Slot(1, 3, 1), Slot(2, 3, 0)]
    assert slot_in(TORCHRUN) == Slot(5, 8, 1)
    assert slot_in({"RANK": "1"}) == Slot()


def test_ranks_on_several_hosts_learn_the_chiefs_address_and_a_stranger_does_not():
    with ThreadPoolExecutor(1) as pool, rendezvous(TWO_HOSTS, LOOPBACK) as by_rank:
        chief, early, late = map(Launcher.named_in, by_rank)
        asking = pool.submit(early.find_store)
        chief.announce_store("192.0.2.1", 1234)
        stranger = replace(chief, token="guess")
        with pytest.raises(RankError, match="cannot find the other ranks"):
            stranger.announce_store("192.0.2.2", 1)
        with pytest.raises(RankError, match="cannot find the other ranks"):
            stranger.find_store()
        assert asking.result() == late.find_store() == ("192.0.2.1", 1234)
