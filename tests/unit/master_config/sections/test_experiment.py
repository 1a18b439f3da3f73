import pickle

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from master_config import ConfigError, ExperimentConfig, parse_experiment
from master_config.sections.length import Length

RANGES = """\
hyperparameters:
  global_batch_size: {type: const, val: 16}
  layers: {type: int, minval: 1, maxval: 3}
  dropout: {type: double, minval: 0.1, maxval: 0.2}
  optimizer:
    type: adam
    rate: {type: log, minval: -4, maxval: -2}
  kernel: {type: categorical, vals: [[3, 3], [5, 5]]}
"""


def test_all_mistakes_come_at_once_with_line_key_and_spelling(refusal):
    text = """\
resources:
  slot_per_trial: 2
records_per_epoch: many
data_layer: {type: s4}
min_validation_period: {batchs: 5}
records_per_epoch: 3
"""
    assert refusal(text, "reproducibility.experiment_seed=-1").splitlines() == [
        "--set: reproducibility.experiment_seed: found -1, expected a whole number of 0 or more.",
        "const.yaml:5: resources.slot_per_trial: unknown key. Did you mean slots_per_trial?",
        "const.yaml:6: records_per_epoch: found 'many', expected a whole number of 1 or more.",
        "const.yaml:7: data_layer.type: found 's4', expected one of: shared_fs, s3, gcs.",
        "const.yaml:8: min_validation_period.batchs: unknown key. Did you mean batches?",
        "const.yaml:9: records_per_epoch: this key is already set on line 6. Remove one of them.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("entrypoint:", "entrypoint: this key is required"),
        ("entrypoint: model_def.py:Trial", "expected module:Class"),
        ("searcher:", "searcher: this key is required"),
        ("searcher: {name: single}", "searcher.max_length: this key is required"),
        ("searcher: {name: pbt, num_rounds: 2}", "'pbt', but the searchers are single, random, grid"),
        ("searcher: {max_length: 100}", "expected {batches: N}"),
        ("searcher: {max_length: {batches: 1, epochs: 1}}", "found batches and epochs"),
        ("searcher: {max_length: {batches: 1}, max_steps: 1}", "max_length is set too"),
        ("searcher: {max_length: {batches: 1.5}}", "found 1.5, expected a whole number"),
        ("hyperparameters: {rate: 1}", "global_batch_size: this key is required"),
        ("hyperparameters: {batch_size: 1}", "batch_size: global_batch_size is required"),
        ("hyperparameters: {global_batch_size: true}", "found true, expected a whole number"),
        ("hyperparameters: {global_batch_size: {type: categorical, vals: [8, 0]}}", "found 0"),
        ("resources: {slots_per_trial: 9}", "8 records cannot fill 9 slots"),
        (RANGES + "  x: {type: duble, minval: 0, maxval: 1}", "Did you mean double?"),
        (RANGES + "  x: {type: int, minval: 2, maxval: 1}", "x: minval 2 is above maxval 1"),
        (RANGES + "  x: {type: log, minval: 1, maxval: 1000}", "are exponents"),
        (RANGES + "  x: {type: const, value: 1}", "x.value: unknown key. Did you mean val?"),
        ("bind_mount: []", "Did you mean bind_mounts?"),
    ],
)
def test_a_mistake_gets_one_line_that_explains_it(refusal, text, message):
    [line] = refusal(text).splitlines()
    assert message in line


def test_ranges_are_drawn_within_their_bounds_from_the_seed(load):
    config = load(RANGES)
    draws = [config.hyperparameter_values(seed) for seed in range(50)]
    assert draws[7] == config.hyperparameter_values(7)
    assert {draw["layers"] for draw in draws} == {1, 2, 3}
    assert {tuple(draw["kernel"]) for draw in draws} == {(3, 3), (5, 5)}
    for draw in draws:
        assert (draw["global_batch_size"], draw["optimizer"]["type"]) == (16, "adam")
        assert 0.1 <= draw["dropout"] <= 0.2
        assert 1e-4 <= draw["optimizer"]["rate"] <= 1e-2


def test_the_2020_spelling_counts_steps(load):
    text = "searcher: {name: single, max_steps: 3}\nmin_validation_period: 2\nmin_checkpoint_period: 0"
    config = load(text)
    assert (config.searcher.max_length.batches, config.min_validation_period.batches) == (300, 200)
    assert config.min_checkpoint_period is None
    assert load(text, "batches_per_step=5").searcher.max_length == Length(batches=15)


def test_lengths_round_up_to_whole_batches():
    assert Length(batches=7).to_batches(10) == 7
    assert Length(records=101).to_batches(10) == 11
    assert Length(epochs=3).to_batches(10, records_per_epoch=25) == 8
    with pytest.raises(ConfigError, match="Set records_per_epoch"):
        Length(epochs=3).to_batches(10)


def test_a_cluster_managers_keys_are_listed_and_dropped(load):
    config = load("labels: [a]\nresources: {resource_pool: gpu, slots_per_trial: 2}")
    assert config.ignored_keys == ("labels", "resources.resource_pool")
    assert config.to_dict()["resources"] == {"slots_per_trial": 2}


def test_nothing_can_be_changed_through_a_config():
    settings = {"hyperparameters": {"global_batch_size": 8, "sizes": [1]}, "data": {"a": {"b": [1]}}}
    config = parse_experiment(settings)
    with pytest.raises(pydantic.ValidationError):
        config.resources.slots_per_trial = 2
    with pytest.raises(TypeError):
        config.data["a"]["b"] = 2
    for copy in (settings["data"], config.data_values(), config.to_dict()["data"]):
        copy["a"]["b"].append(2)
    config.hyperparameter_values()["sizes"].append(2)
    assert (config.data["a"]["b"], config.hyperparameters["sizes"]) == ((1,), (1,))


def test_a_config_survives_pickling_and_dumping(load):
    config = load(RANGES + "data: {version: 1.10, run: 007, augment: false}\nlabels: []")
    copy = pickle.loads(pickle.dumps(config))
    assert copy == config
    assert (str(copy.data["version"]), str(copy.data["run"]), bool(copy.data["augment"])) == (
        "1.10",
        "007",
        False,
    )
    assert parse_experiment(config.to_dict()).to_dict() == config.to_dict()


def test_dumped_yaml_reads_back_with_the_same_types_and_spellings(load):
    config = load(
        RANGES + "data: {a: 1.10, b: '1.10', c: '1e-4', d: 1e-7, e: '0,1', f: 'no', g: 089, h: , i: ''}"
    )
    copy = load(config.to_yaml())
    assert copy == config
    for key, value in config.data.items():
        assert (type(copy.data[key]), str(copy.data[key])) == (type(value), str(value))


KEYS = st.sampled_from(
    [
        *ExperimentConfig.model_fields,
        "type",
        "val",
        "vals",
        "minval",
        "global_batch_size",
        "max_length",
        1,
        None,
    ]
)
SCALARS = st.sampled_from([None, True, -1, 0, 8, 10**400, 0.5, float("nan"), "", "s3", "int", "const", "²"])
TREES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4)
)


@given(st.dictionaries(KEYS, TREES, max_size=4))
def test_any_settings_give_a_config_or_a_config_error(settings):
    try:
        config = parse_experiment({"hyperparameters": {"global_batch_size": 8}, **settings})
    except ConfigError as error:
        assert all(line.startswith("config: ") for line in str(error).splitlines())
    else:
        assert config.hyperparameter_values()["global_batch_size"] >= 1
