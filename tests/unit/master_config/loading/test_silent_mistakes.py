"""Settings that could quietly do something else than they say either work or are refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from master_config import ConfigError, load_experiment, parse_experiment
from master_config.loading.load import load_saved_experiment
from master_config.sections.likely_mistakes import likely_mistakes

MORE = "val_accuracy accuracy val_acc val_sparse_categorical_accuracy val_auc_1 AUC val_f1_score f1"
MORE += " val_precision recall top5 eval/bleu rougeL val_dice r2 psnr ndcg@10 mean_reward valAccuracy"
MORE += " mAP50 mIoU"
LESS = "val_loss loss val_mae top1_error dice_loss iou_loss brier_score neg_log_likelihood val_mape"


@pytest.mark.parametrize("metric", MORE.split())
def test_a_metric_of_which_more_is_better_needs_its_direction(load, refusal, metric):
    searcher = f"searcher: {{metric: {metric}, max_steps: 1}}"
    assert f"const.yaml:4: searcher.metric: more {metric} sounds better" in refusal(searcher)
    for stated in (True, False):
        assert load(searcher, f"searcher.smaller_is_better={stated}").searcher.smaller_is_better is stated


@pytest.mark.parametrize("metric", LESS.split())
def test_any_other_metric_is_best_when_smallest(load, metric):
    assert load(f"searcher: {{metric: {metric}, max_steps: 1}}").searcher.smaller_is_better is True


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {augment: no}", "const.yaml:4: data.augment: found a bare no"),
        ("data: {a: {b: [en, NO]}}", "data.a.b.1: found a bare NO"),
        ("name: &word Off\ndata: {a: *word}", "data.a: found a bare Off"),
        ("hyperparameters: {global_batch_size: 8, a: {type: categorical, vals: [yes, no]}}", "bare no"),
        ("hyperparameters:\n  global_batch_size: 8\n  rate: 0,01", "const.yaml:6: hyperparameters.rate: "),
        *((f"data:\n  a: {typed}", "with a comma") for typed in ("10,000", "-1,5e-3", "1.000,5", "64, 32")),
        ("data: {rates: [0,01, 0,1]}", "data.rates: found a decimal comma"),
        ("searcher: {metric: loss, max_steps: 1, max_trials: 9}", "Add `name: random`"),
        ("optimizations: {mixed_precision: O1}", "set_global_policy"),
        ("environment: {environment_variables: [NCCL_DEBUG]}", "not NAME=value"),
        ("environment: {environment_variables: {cpu: [A=1], gpu: [A=2]}}", "Give one list"),
    ],
)
def test_what_could_mean_two_things_is_refused(refusal, text, message):
    assert message in refusal(text)


def test_an_override_is_checked_and_can_mend_the_file(load, refusal):
    assert "--set: data.a: found a bare off" in refusal("", "data.a=off")
    assert load("data: {a: no}", "data.a=false").data_values() == {"a": False}


def test_the_plain_spellings_pass(load):
    text = "data: {a: 'no', b: '0,01', c: [0,1,0], d: [10,05]}\noptimizations: {mixed_precision: O0}"
    assert load(text).data_values() == {"a": "no", "b": "0,01", "c": [0, 1, 0], "d": [10, 5]}


@pytest.mark.parametrize(
    "given",
    [
        ["A=1", "B=$BASE:${NONE}=x"],
        {"A": 1, "B": "$BASE:${NONE}=x"},
        {"cpu": [], "gpu": ["A=1", "B=b:${NONE}=x"]},
    ],
)
def test_environment_variables_are_not_ignored(load, monkeypatch, given):
    monkeypatch.setenv("BASE", "b")
    config = load("environment: " + json.dumps({"image": "some/image", "environment_variables": given}))
    assert config.environment_variables() == {"A": "1", "B": "b:${NONE}=x"}
    assert config.ignored_keys == ("environment.image",)


PIECES = [
    "no",
    "Off",
    "yes",
    "on",
    "false",
    "null",
    "0",
    "1",
    "07",
    ".",
    ",",
    "e",
    "-",
    "_",
    "x",
    " ",
    "\xa0",
]
TYPED = st.lists(st.sampled_from([*PIECES, "\u2013", "\u201c", "\u201d"]), min_size=1, max_size=4).map(
    "".join
)
REQUIRED = {"entrypoint": "a:B", "hyperparameters": {"global_batch_size": 8}, "searcher": {"max_steps": 1}}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("values") / "const.yaml"


@given(TYPED)
def test_any_value_that_is_accepted_means_the_same_once_saved(file, typed):
    file.write_text(json.dumps(REQUIRED))
    try:
        config = load_experiment(file, [f"data.x={typed}"])
    except ConfigError:
        config = parse_experiment(REQUIRED | {"data": {"x": typed}})
    value = config.data_values()["x"]
    file.write_text(config.to_yaml(), encoding="utf-8")
    from_yaml = load_experiment(file).data_values()["x"]
    assert str(from_yaml) == str(value)
    for saved in (json.loads(json.dumps(value)), from_yaml):
        assert (saved, bool(saved)) == (value, bool(value))


def test_a_checkpoints_copy_keeps_the_values_that_its_trial_had(file):
    file.write_text(
        "entrypoint: a:B\nhyperparameters: {global_batch_size: 8}\nsearcher: {max_steps: 1}\n"
        "data:\n  augment: no\n  gpus: 0,1\n  mark: \u201c\n",
        encoding="utf-8",
    )
    data = load_saved_experiment(file).data_values()
    assert data == {"augment": "no", "gpus": "0,1", "mark": "\u201c"} and not data["augment"]


@pytest.mark.parametrize(
    ("rate", "warning"),
    [
        ({"type": "log", "minval": 1e-5, "maxval": 1e-2}, "write minval: -5 and maxval: -2."),
        ({"type": "loguniform", "min": 1e-5, "max": 1e-2}, "hyperparameters.rate is not a range"),
        ([{"inner": {"type": "int", "minval": 1, "maxval": 3}}], "is not drawn from"),
        ({"type": "categorical", "vals": [{"type": "log", "minval": -3, "maxval": -1}]}, "is not drawn from"),
        ([0.1, 0.01], "no hyperparameter is a range"),
        ({"type": "log", "minval": -5, "maxval": -2}, None),
        ({"type": "log", "minval": 0, "maxval": 3}, None),
        ({"type": "categorical", "vals": [{"type": "adam", "beta": 0.9}, [1, 2]]}, None),
    ],
)
def test_a_search_that_does_not_search_what_it_seems_to_gets_a_warning(rate, warning):
    searcher = {"name": "random", "max_trials": 2, "metric": "loss", "max_steps": 1}
    config = parse_experiment(
        {"hyperparameters": {"global_batch_size": 1, "rate": rate}, "searcher": searcher}
    )
    assert [warning in found for found in likely_mistakes(config)] == [True] * bool(warning)
