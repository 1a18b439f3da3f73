import pytest

from harness.tf.framework import TensorFlow
from harness.trial.find_framework import find_framework
from master_config import parse_experiment


@pytest.mark.parametrize(
    ("files", "is_tensorflow"),
    [
        ({"app/main.py": "from harness.keras import TFKerasTrial"}, True),
        ({"app/main.py": "from harness import estimator, keras"}, True),
        ({"app/main.py": "import harness.keras.callbacks"}, True),
        ({"app/main.py": "import base", "base.py": "import app.main, harness.estimator"}, True),
        ({"app/main.py": "from .base import Trial", "app/base/__init__.py": "import harness.keras"}, True),
        ({"app/main.py": "", "app/__init__.py": "from . import a", "app/a.py": "import harness.keras"}, True),
        ({"app/main.py": "import harness, numpy", "unused.py": "import harness.keras"}, False),
        ({"app/main.py": "not Python at all"}, False),
        ({"app/main.py": "from ... import outside"}, False),
    ],
)
def test_the_imports_tell_the_framework(tmp_path, files, is_tensorflow):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    config = parse_experiment({"entrypoint": "app.main:Trial", "hyperparameters": {"global_batch_size": 1}})
    found = find_framework(config, tmp_path)
    assert isinstance(found, TensorFlow) if is_tensorflow else found is None
