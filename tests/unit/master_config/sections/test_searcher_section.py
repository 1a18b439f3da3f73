import pytest

from master_config import ConfigError, load_experiment, parse_experiment

BASE = {"metric": "val_loss", "max_length": {"batches": 100}}
ADAPTIVE = {"name": "adaptive_asha", "max_trials": 2}


def experiment(**searcher):
    return parse_experiment({"hyperparameters": {"global_batch_size": 8}, "searcher": BASE | searcher})


@pytest.mark.parametrize(
    ("given", "saved", "ignored"),
    [
        # As releases without these keys saved it, so that their runs still resume.
        ({"name": "single", "divisor": 4, "max_concurrent_trials": 0}, {"name": "single"}, ["divisor"]),
        (
            {"name": "grid", "max_concurrent_trials": "3", "source_trial_id": None},
            {"name": "grid", "max_concurrent_trials": 3},
            [],
        ),
        (
            {"name": "Async-Halving", "max_trials": 9, "num_rungs": 3, "divisor": "2.5", "mode": "standard"},
            {"name": "async_halving", "max_trials": 9, "num_rungs": 3, "divisor": 2.5, "stop_once": False},
            ["mode"],
        ),
        (
            ADAPTIVE | {"bracket_rungs": [], "stop_once": "yes", "num_rungs": 3},
            ADAPTIVE | {"divisor": 4, "stop_once": True, "mode": "standard", "max_rungs": 5},
            ["num_rungs"],
        ),
    ],
)
def test_a_searcher_keeps_its_own_keys_and_ignores_those_of_others(given, saved, ignored):
    config = experiment(**given)
    assert config.to_dict()["searcher"] == BASE | {"smaller_is_better": True} | saved
    assert config.ignored_keys == tuple(f"searcher.{key}" for key in ignored)
    assert parse_experiment(config.to_dict()).searcher == config.searcher


@pytest.mark.parametrize(
    ("searcher", "message"),
    [
        ({"name": "ASHA"}, "Did you mean adaptive_asha?"),
        ({"name": "adaptive_asha"}, "max_trials: this key is required"),
        ({"name": "async_halving", "max_trials": 4}, "num_rungs: this key is required"),
        (ADAPTIVE | {"divisor": 1}, "expected a number above 1"),
        (ADAPTIVE | {"mode": "agressive"}, "Did you mean aggressive?"),
        (ADAPTIVE | {"bracket_rungs": 3}, "as in [3, 2]"),
        (ADAPTIVE | {"bracket_rungs": [100, 1000]}, "counts rungs, not batches"),
        (ADAPTIVE | {"bracket_rungs": [3, 2, 1]}, "3 brackets for 2 trials"),
        ({"max_concurrent_trials": -1}, "0 or more"),
        ({"source_trial_id": 7}, "as searcher.source_checkpoint"),
        ({"source_checkpoint_uuid": "a-b-c"}, "as searcher.source_checkpoint"),
        ({"source_checkpoint": "s3://me:hunter2@team/run"}, "with no credentials"),
        ({"source_checkpoint": "https://example.com/run?sig=hunter2"}, "expected a folder, s3://"),
    ],
)
def test_a_mistake_gets_one_line(searcher, message):
    with pytest.raises(ConfigError) as raised:
        experiment(**searcher)
    [line] = str(raised.value).splitlines()
    assert message in line and "hunter2" not in line


def test_a_source_checkpoint_is_a_url_or_a_path_from_where_it_was_typed(tmp_path, monkeypatch):
    file = tmp_path / "code" / "warm.yaml"
    file.parent.mkdir()
    file.write_text(
        "entrypoint: a:B\nhyperparameters: {global_batch_size: 8}\n"
        "searcher: {max_length: {batches: 1}, source_checkpoint: ../runs/a/}"
    )
    monkeypatch.chdir(tmp_path)

    def source(*typed):
        overrides = [f"searcher.source_checkpoint={each}" for each in typed]
        return load_experiment(file, overrides).searcher.source_checkpoint

    assert source() == source("runs/a") == str(tmp_path / "runs" / "a")
    assert source("GS://team/My Run/") == "gs://team/My Run"
