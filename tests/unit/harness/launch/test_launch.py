import pytest

import datalayer
from harness.errors import HarnessError, InvalidHP, UsageError
from harness.launch.devices import device_variables, visible_gpus
from harness.launch.failures import as_error, describe_error, describe_exit, first_cause
from harness.launch.local import rank_environment
from master_config.sections.masking import Secrets


@pytest.mark.parametrize(
    ("value", "gpus"),
    [("3, 1", ["3", "1"]), ("GPU-ab,MIG-cd", ["GPU-ab", "MIG-cd"]), ("0,-1,2", ["0"]), ("", []), ("-1", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(value, gpus):
    assert visible_gpus({"CUDA_VISIBLE_DEVICES": value}) == gpus


def test_each_rank_sees_only_its_own_of_the_users_gpus():
    user = {"CUDA_VISIBLE_DEVICES": "5,2,7", "TF_CPP_MIN_LOG_LEVEL": "0"}
    ranks = [rank_environment(user, devices, {}) for devices in device_variables(2, visible_gpus(user), 8)]
    assert [rank["CUDA_VISIBLE_DEVICES"] for rank in ranks] == ["5", "2"]
    assert [rank["TF_CPP_MIN_LOG_LEVEL"] for rank in ranks] == ["0", "0"]


def test_ranks_do_not_share_a_gpu_but_do_share_the_cores():
    with pytest.raises(UsageError, match="2 slots need a GPU each"):
        device_variables(2, ["0"], 8)
    assert device_variables(2, [], 8) == [{"TF_NUM_INTRAOP_THREADS": "4", "OMP_NUM_THREADS": "4"}] * 2


def test_a_real_failure_beats_an_earlier_complaint_about_a_lost_peer():
    echo = describe_error(0, RuntimeError("Horovod has been shut down. This was caused by ..."))
    assert first_cause([echo, describe_exit(1, 0)]).rank == 1
    assert first_cause([echo]) is echo


def test_our_errors_lose_their_traceback_but_the_users_keep_theirs():
    with pytest.raises(KeyError) as raised:
        {}["label"]
    assert '{}["label"]' in describe_error(0, raised.value).text
    assert describe_error(0, HarnessError("do this")).text == "do this"


def test_a_secret_in_a_traceback_is_masked():
    secrets = Secrets({}, ["hunter2hunter2"])
    error = as_error(describe_error(0, ValueError("bad key hunter2hunter2")), 1, secrets)
    assert str(error) == "the trial failed: ValueError: bad key **********"


def refuse(*_):
    raise InvalidHP("bad key hunter2hunter2")


@pytest.mark.parametrize("place", ["trial", "factory", "map"])
def test_invalid_hp_beats_other_failures_wherever_it_is_raised(place, tmp_path):
    storage = datalayer.open_storage(tmp_path)
    action = {
        "trial": refuse,
        "factory": storage.cacheable("refused", 1)(lambda: map(refuse, [1])),
        "map": lambda: list(storage.cacheable("numbers", 1)(lambda: [1])().stream().map(refuse, threads=2)),
    }[place]
    with pytest.raises(Exception, match="bad key") as raised:
        action()
    cause = first_cause([describe_error(0, ValueError()), describe_error(1, raised.value)])
    error = as_error(cause, 2, Secrets({}, ["hunter2hunter2"]))
    assert type(error) is InvalidHP and "bad key **********" in str(error)


def test_an_error_in_handling_invalid_hp_is_a_failure():
    with pytest.raises(KeyError) as raised:
        try:
            refuse()
        except InvalidHP:
            {}["fallback"]
    assert describe_error(0, raised.value).kind is not InvalidHP
