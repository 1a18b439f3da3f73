import itertools
from collections import Counter

import pytest

from harness.search.plan import plan_trials
from master_config import ConfigError, parse_experiment

RANGES = {
    "layers": {"type": "int", "minval": 1, "maxval": 4, "count": 2},
    "dropout": {"type": "double", "minval": 0.1, "maxval": 0.5, "count": 3},
    "optimizer": {"type": "adam", "rate": {"type": "log", "minval": -4, "maxval": -2, "count": 3}},
    "kernel": {"type": "categorical", "vals": [[3, 3], {"size": 5}]},
    "width": {"type": "const", "val": 7},
}


def experiment(name, hyperparameters=RANGES, seed=1, **searcher):
    return parse_experiment(
        {
            "hyperparameters": {"global_batch_size": 8, **hyperparameters},
            "searcher": {"name": name, "metric": "val_loss", "max_length": {"batches": 1}, **searcher},
            "reproducibility": {"experiment_seed": seed},
        }
    )


def plan(*arguments, **options):
    return plan_trials(experiment(*arguments, **options))


def test_a_grid_is_the_product_of_its_axes_in_the_order_of_their_names():
    trials = plan("grid")
    found = [
        (h["dropout"], h["kernel"], h["layers"], h["optimizer"]["rate"]) for h in (t.hparams for t in trials)
    ]
    assert found == list(
        itertools.product([0.1, 0.3, 0.5], [[3, 3], {"size": 5}], [1, 4], [1e-4, 1e-3, 1e-2])
    )
    assert {(trial.hparams["width"], trial.hparams["optimizer"]["type"]) for trial in trials} == {(7, "adam")}
    assert [trial.trial_id for trial in trials] == list(range(1, 37))
    assert len({trial.seed for trial in trials}) == 36
    assert plan("grid", dict(reversed(RANGES.items()))) == trials


@pytest.mark.parametrize(
    ("kind", "low", "high", "more", "values"),
    [
        ("int", 0, 2, {"count": 10**9}, [0, 1, 2]),
        ("int", 0, 5, {"count": 3}, [0, 3, 5]),
        ("int", -5, 0, {"count": 3}, [-5, -3, 0]),
        ("int", 2, 6, {"count": 1}, [4]),
        ("double", 0.1, 0.5, {"count": 1}, [0.3]),
        ("log", -5, -3, {"count": 1}, [1e-4]),
        ("log", 1, 5, {"count": 3, "base": 2}, [2.0, 8.0, 32.0]),
    ],
)
def test_an_axis_is_evenly_spaced_or_the_middle(kind, low, high, more, values):
    trials = plan("grid", {"x": {"type": kind, "minval": low, "maxval": high, **more}})
    assert [repr(trial.hparams["x"]) for trial in trials] == list(map(repr, values))


def test_random_draws_are_uniform_and_independent():
    drawn = [trial.hparams for trial in plan("random", max_trials=800)]
    cells = Counter((h["layers"], h["dropout"] < 0.3, h["optimizer"]["rate"] < 1e-3) for h in drawn)
    assert set(cells) == set(itertools.product([1, 2, 3, 4], [False, True], [False, True]))
    assert 25 < min(cells.values()) <= max(cells.values()) < 75
    assert all(0.1 <= h["dropout"] <= 0.5 and 1e-4 <= h["optimizer"]["rate"] <= 1e-2 for h in drawn)
    assert {str(h["kernel"]) for h in drawn} == {"[3, 3]", "{'size': 5}"}


def test_a_search_that_grows_keeps_the_trials_it_had():
    trials = plan("random", max_trials=3)
    assert plan("random", max_trials=5)[:3] == trials
    assert plan("single", max_trials=5) == trials[:1]
    wider = plan("random", {"a": RANGES["dropout"], **RANGES}, max_trials=3)
    assert [{k: v for k, v in t.hparams.items() if k != "a"} for t in wider] == [t.hparams for t in trials]
    other_seed = plan("random", seed=2, max_trials=3)
    assert not {t.hparams["dropout"] for t in other_seed} & {t.hparams["dropout"] for t in trials}


def test_the_draws_are_frozen_because_stored_searches_depend_on_them():
    trial = plan("random", max_trials=2)[1]
    found = (
        trial.seed,
        trial.hparams["layers"],
        trial.hparams["dropout"],
        trial.hparams["optimizer"]["rate"],
    )
    assert found == (1050029681, 2, 0.39948907365965436, 0.00024721908943042093)


def test_max_trials_is_ignored_with_a_notice_unless_the_search_is_random():
    assert experiment("grid", max_trials=2).ignored_keys == ("searcher.max_trials",)
    config = experiment("Random", max_trials=2, mode="standard")
    assert config.ignored_keys == ("searcher.mode",)
    assert plan_trials(parse_experiment(config.to_dict())) == plan_trials(config)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pbt", {"divisor": 4}, "adaptive_asha searches the same ranges"),
        ("gird", {}, "Did you mean grid?"),
        ("random", {}, "searcher.max_trials: this key is required"),
        ("random", {"max_trials": 0}, "found 0"),
        ("random", {"max_trials": 10**9}, "10,000 or fewer"),
        ("grid", {"metric": None}, "searcher.metric: a search needs it"),
        (
            "grid",
            {"hyperparameters": {"a": {"b": RANGES["dropout"] | {"count": None}}}},
            "hyperparameters.a.b.count",
        ),
        ("grid", {"hyperparameters": {"a": RANGES["dropout"] | {"count": 10**12}}}, "1,000,000,000,000 of a"),
    ],
)
def test_a_search_that_cannot_run_is_refused_in_one_line(name, options, message):
    with pytest.raises(ConfigError) as raised:
        experiment(name, **options)
    (line,) = str(raised.value).splitlines()
    assert message in line
