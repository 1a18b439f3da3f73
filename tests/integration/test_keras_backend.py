import json
import subprocess
import sys

import pytest

from tests.support.environments import ROOT, tensorflow_only

EXAMPLE = ROOT / "examples" / "digits" / "const.yaml"
COMMANDS = {
    "run": ["-m", "harness", "run", EXAMPLE, "--output", "out"],
    "prepare": ["-m", "harness", "prepare", EXAMPLE],
    "script": ["-c", "from harness.keras import TFKerasTrialContext"],
}
CHECK = ["-c", "from harness.tf.keras_backend import require_tensorflow_backend as check; check()"]


def python(arguments, folder, variable="", in_file="tensorflow"):
    (folder / "keras.json").write_text(json.dumps({"backend": in_file}))
    environ = tensorflow_only() | {"KERAS_BACKEND": variable, "KERAS_HOME": str(folder)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environ, capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("choice", "named"),
    [({"variable": "torch"}, "torch (from KERAS_BACKEND)"), ({"in_file": "jax"}, "keras.json)")],
)
def test_another_backend_is_refused_before_anything_starts(tmp_path, command, choice, named):
    ended = python(COMMANDS[command], tmp_path, **choice)
    assert ended.returncode == (1 if command == "script" else 2)
    assert named in ended.stderr and "Set KERAS_BACKEND=tensorflow" in ended.stderr
    assert not (tmp_path / "out").exists()


def test_the_variable_overrides_the_file_as_in_keras(tmp_path):
    assert python(CHECK, tmp_path, variable="tensorflow", in_file="torch").returncode == 0


def test_a_keras_that_is_loaded_already_has_the_last_word(tmp_path):
    late = "import os, keras; os.environ['KERAS_BACKEND'] = 'tensorflow'; import harness.keras"
    assert "torch (as Keras was loaded)" in python(["-c", late], tmp_path, variable="torch").stderr


@pytest.mark.estimator_env
def test_keras_2_has_no_backends_to_refuse(tmp_path):
    assert python(CHECK, tmp_path, variable="torch").returncode == 0
