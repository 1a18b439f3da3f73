"""A section of a config that is printed or pickled on its own."""

import copy
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pytest

from master_config import parse_experiment

SETTINGS = {
    "hyperparameters": {"global_batch_size": 4, "api_key": "SECRET11111"},
    "data": {"credentials": {"me": "SECRET22222"}, "mirrors": [{"url": "https://example.com/SECRET11111"}]},
    "environment": {"environment_variables": ["HF_TOKEN=SECRET33333"]},
}


def sections():
    config = parse_experiment(SETTINGS)
    inner = [config.data["credentials"], config.data["mirrors"], config.environment.environment_variables]
    return [config.hyperparameters, config.data, config.environment, *inner]


def test_a_section_shows_no_secret_and_keeps_its_values_in_this_process():
    for section in sections():
        pickled = pickle.dumps(section)
        assert "SECRET" not in f"{section} {section!r} {pickled}"
        assert pickle.loads(pickled) == copy.deepcopy(section) == section
    config = parse_experiment(SETTINGS)
    assert config.data_values() == SETTINGS["data"]
    assert config.hyperparameter_values(0) == SETTINGS["hyperparameters"]


@pytest.mark.parametrize(("dumps", "key"), [(ForkingPickler.dumps, "SECRET11111"), (pickle.dumps, "*" * 10)])
def test_only_a_worker_gets_the_values(dumps, key):
    code = "import pickle, sys; found = pickle.load(sys.stdin.buffer); print(found[0]['api_key'], found)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=bytes(dumps(sections())), capture_output=True, check=True
    )
    value, shown = done.stdout.decode().split(" ", 1)
    assert value == key and "SECRET" not in shown
