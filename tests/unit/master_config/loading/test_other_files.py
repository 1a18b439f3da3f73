"""Templates, master configs, files that only Determined could run, and the schema."""

from pathlib import Path

import jsonschema
import pytest
import yaml

from master_config import ConfigError, load_data_layer, load_experiment
from master_config.loading.load import preview_experiment
from master_config.loading.schema import experiment_schema

EXPERIMENT = """\
entrypoint: model_def:Trial
hyperparameters: {global_batch_size: 8}
searcher: {name: single, max_length: {batches: 10}}
"""
ADAPTIVE = """\
description: mnist_adaptive
entrypoint: model_def:Trial
environment: {image: {gpu: "some/image:1.0"}}
bind_mounts: [{host_path: /data, container_path: /data}]
resources: {slots_per_trial: 2, resource_pool: big}
hyperparameters:
  global_batch_size: 64
  rate: {type: log, base: 10, minval: -4, maxval: -1}
  decay: 1e-4
checkpoint_storage: {type: azure, container: runs, connection_string: "AccountKey=hunter2"}
searcher: {name: adaptive_simple, metric: val_loss, max_length: {epochs: 4}, max_trials: 16, divisor: 4}
records_per_epoch: 60000
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


def test_each_layer_beats_the_weaker_ones_and_keeps_its_own_folder(write, tmp_path):
    master = "db: {password: x}\ndata: {a: 1, b: 1, c: 1, d: 1}\ndata_layer: {host_storage_path: cache}"
    config = load_experiment(
        write("const.yaml", EXPERIMENT + "data: {c: 3, d: 3}"),
        ["data.d=4"],
        template=write("template.yaml", "data: {b: 2, c: 2, d: 2}"),
        master_config=write("site/master.yaml", master),
    )
    assert config.data_values() == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert Path(config.data_layer.location) == tmp_path / "site" / "cache"
    assert config.ignored_keys == ("db",)


def test_a_mistake_is_reported_in_the_layer_that_has_it(write):
    with pytest.raises(ConfigError, match=r"template\.yaml:2: max_restart: .*max_restarts"):
        load_experiment(write("const.yaml", EXPERIMENT), template=write("template.yaml", "\nmax_restart: 1"))


def test_a_storage_is_read_from_a_file_with_nothing_else_but_not_from_a_misspelt_one(write):
    assert load_data_layer(write("a.yaml", "data_layer: {type: S3, bucket: team}")).location == "s3://team"
    with pytest.raises(ConfigError, match="Did you mean data_layer"):
        load_data_layer(write("b.yaml", "datalayer: {type: s3, bucket: team}"))


def test_a_file_that_cannot_run_is_shown_with_its_obstacles_and_without_its_secrets(write):
    path = write("adaptive.yaml", ADAPTIVE)
    preview = preview_experiment(path)
    assert yaml.safe_load(preview.yaml)["searcher"]["name"] == "adaptive_simple"
    assert "hunter2" not in preview.yaml
    assert preview.ignored_keys == ["bind_mounts", "environment", "resources.resource_pool"]
    assert [obstacle.key for obstacle in preview.obstacles] == [
        ("searcher", "name"),
        ("checkpoint_storage", "type"),
    ]
    with pytest.raises(
        ConfigError, match=r"(?s)adaptive\.yaml:10: .*azure.*adaptive\.yaml:11: .*adaptive_asha"
    ):
        load_experiment(path)
    config = load_experiment(path, ["searcher.name=random", "checkpoint_storage={type: shared_fs}"])
    assert config.searcher.max_trials == 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {a:1}", "a colon and a space"),
        ("data: {a: \u201cx\u201d}", "curly quotes"),
        ("data: {a: 1e\u20134}", "typographic dash"),
        ('data_layer: {host_storage_path: "${HOME:-/x}"}', "only .NAME"),
    ],
)
def test_a_slip_that_would_pass_as_text_is_refused(write, text, message):
    with pytest.raises(ConfigError, match=message):
        load_experiment(write("const.yaml", EXPERIMENT + text))


def test_the_schema_takes_good_files_and_finds_mistakes():
    jsonschema.Draft7Validator.check_schema(experiment_schema())
    validator = jsonschema.Draft7Validator(experiment_schema())
    for text in (
        EXPERIMENT,
        ADAPTIVE,
        EXPERIMENT + "data_layer: {type: s3, bucket: b, local_cache_limit: 50g}",
        "data_layer: {bucket: 2020}\nresources:\nmin_validation_period: {batches: 0}",
        "checkpoint_storage: {type: GCS, bucket_directory_path: a, propagation: rprivate}",
    ):
        validator.validate(yaml.safe_load(text))
    for text in (
        "max_restart: 1",
        "resources: {slots_per_trial: many}",
        "data_layer: {type: s4}",
        "max_restarts: -1",
        "hyperparameters: {group: {rate: {type: log, minvalue: 1}}}",
    ):
        assert not validator.is_valid(yaml.safe_load(EXPERIMENT + text)), text
