"""The command's own work, up to the point where it would start a rank."""

import os
import subprocess
import sys

import pytest
import yaml

EXPERIMENT = """\
name: a/b [red]
entrypoint: model_def:Trial
hyperparameters: {global_batch_size: 4, rate: 1e-3}
searcher: {name: single, metric: val_loss, max_length: {batches: 2}}
data: {version: 1.10, code: 007, language: 'no', label: '1e-4'}
"""
BUCKET = "data_layer: {type: s3, bucket: b, access_key: the-access-key, secret_key: the-secret-key}\n"


@pytest.fixture
def harness(tmp_path):
    """Runs the command where TensorFlow, if anything imports it, fails and leaves a trace."""
    (tmp_path / "experiment.yaml").write_text(EXPERIMENT)
    (tmp_path / "model_def.py").write_text("from harness.keras import TFKerasTrial\n")
    (tmp_path / "tensorflow.py").write_text(
        "import os, sys\n"
        "open('loaded', 'w').write(repr((sys.orig_argv, dict(os.environ))))\n"
        "os.write(2, b'start-up detail\\n')\n"
        "raise RuntimeError('broken TensorFlow')\n"
    )

    def run(*arguments):
        command = [sys.executable, "-m", "harness", *arguments]
        environ = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
        return subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "resources.slot_per_trial=2"], "Did you mean slots_per_trial?"),
        (["--set", "resources.slots_per_trial=5"], "cannot fill 5 slots"),
        (["--set", "entrypoint=modeldef:Trial"], "Did you mean model_def?"),
        (["--set", "name=x", "nowhere"], "nowhere is not a folder"),
        (["--output", "model_def.py"], "cannot create the output folder"),
    ],
)
def test_a_mistake_exits_2_before_tensorflow_loads(harness, tmp_path, arguments, message):
    result = harness("run", "experiment.yaml", *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "loaded").exists()
    assert not (tmp_path / "runs").exists()


def test_config_prints_the_merged_settings_without_secrets(harness, tmp_path):
    (tmp_path / "experiment.yaml").write_text(EXPERIMENT + BUCKET)
    result = harness("config", "experiment.yaml", "--set", "hyperparameters.global_batch_size=8")
    settings = yaml.safe_load(result.stdout)
    assert settings["hyperparameters"] == {"global_batch_size": 8, "rate": 0.001}
    assert settings["name"] == "a/b [red]"
    assert "the-secret-key" not in result.stdout
    assert "the-access-key" not in result.stdout
    assert "  version: 1.10\n  code: 007\n  language: 'no'\n  label: '1e-4'\n" in result.stdout


def test_each_run_gets_a_new_folder_and_a_used_one_is_refused(harness, tmp_path):
    assert [harness("run", "experiment.yaml").returncode for _ in range(2)] == [1, 1]
    first, second = (tmp_path / "runs").iterdir()
    assert first.name.startswith("a-b-red-") and second.name.startswith("a-b-red-")
    result = harness("run", "experiment.yaml", "--output", str(first))
    assert result.returncode == 2
    assert "already holds a run" in result.stderr


def test_a_rank_that_cannot_start_shows_why_and_no_secret_is_in_sight(harness, tmp_path):
    (tmp_path / "experiment.yaml").write_text(EXPERIMENT + BUCKET)
    result = harness("run", "experiment.yaml")
    assert result.returncode == 1
    assert "start-up detail" in result.stderr
    assert "RuntimeError: broken TensorFlow" in result.stderr
    written = [path.read_text() for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    for text in (result.stdout, result.stderr, (tmp_path / "loaded").read_text(), *written):
        assert "the-secret-key" not in text


def test_mounts_lists_the_folders_that_a_container_needs(harness):
    settings = ["host_storage_path=/srv/data", "container_storage_path=/data", "local_cache_host_path=/ssd"]
    done = harness(
        "config", "experiment.yaml", "--mounts", *(f"--set=data_layer.{each}" for each in settings)
    )
    assert yaml.safe_load(done.stdout)["bind_mounts"] == [
        {"host_path": "/srv/data", "container_path": "/data", "read_only": False},
        {"host_path": "/ssd", "container_path": "/ssd", "read_only": False},
    ]
    assert yaml.safe_load(harness("config", "experiment.yaml", "--mounts").stdout) == {"bind_mounts": []}


def test_init_config_and_help_answer_without_tensorflow(harness, tmp_path):
    (tmp_path / "team.yaml").write_text("max_restarts: 7\nlabels: [a]\nenvironment: {}")
    assert harness("init", "first").returncode == 0
    shown = harness("config", "first/const.yaml", "--template", "team.yaml")
    assert yaml.safe_load(shown.stdout)["max_restarts"] == 7
    assert shown.stderr.count("no effect here: environment, labels") == 1
    assert "searcher" in yaml.safe_load(harness("config", "--schema").stdout)["properties"]
    assert "install-horovod" in harness("--help").stdout
    assert not (tmp_path / "loaded").exists()


def test_init_overwrites_nothing(harness, tmp_path):
    (tmp_path / "model_def.py").write_text("mine")
    assert harness("init", ".").returncode == 2
    assert (tmp_path / "model_def.py").read_text() == "mine"
