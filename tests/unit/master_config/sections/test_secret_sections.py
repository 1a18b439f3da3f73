"""A section of a config that is printed or pickled on its own."""

import copy
import pickle

from master_config import parse_experiment
from tests.support.secret_sections import SETTINGS, sections


def test_a_section_shows_no_secret_and_keeps_its_values_in_this_process():
    for section in sections():
        pickled = pickle.dumps(section)
        assert "SECRET" not in f"{section} {section!r} {pickled}"
        assert pickle.loads(pickled) == copy.deepcopy(section) == section
    config = parse_experiment(SETTINGS)
    assert config.data_values() == SETTINGS["data"]
    assert config.hyperparameter_values(0) == SETTINGS["hyperparameters"]
