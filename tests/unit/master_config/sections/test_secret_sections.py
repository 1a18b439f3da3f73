"""A section of a config that is printed or pickled on its own."""

import copy
import pickle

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
