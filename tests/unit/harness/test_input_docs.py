import re
from pathlib import Path

import numpy as np
import yaml

from harness.search.plan import plan_trials
from master_config import parse_experiment
from tests.support.feeds import Ranks

DOCS = Path(__file__).parents[3] / "docs" / "training"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_each_kind_of_input_in_the_manual_gives_batches(config):
    wrapped, arrays, sequence = examples("inputs.md", "python")
    names = {}
    exec(wrapped, names)
    assert len(Ranks(config, 1, lambda _: names["build_training_data_loader"]()).train(1)[0][0]) == 32
    exec(arrays + sequence, names)
    rows = np.arange(5)
    ranks = Ranks(
        config, 1, lambda _: names["build_training_data_loader"](), lambda _: names["Batches"](rows, rows, 2)
    )
    assert ranks.train(1)[0][0][0]["age"] == [0.0] * 6
    assert [y for _, y in ranks.validate()] == [[0, 1], [2, 3], [4]]


def test_the_manuals_grid_has_the_trials_that_it_says():
    assert len(plan_trials(parse_experiment(yaml.safe_load(examples("search.md", "yaml")[0])))) == 18
