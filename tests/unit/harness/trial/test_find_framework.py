import sys

import pytest

from harness.distributed.hosts import LOOPBACK, Host
from harness.distributed.torch.rendezvous import slot_in
from harness.errors import HarnessError
from harness.pytorch.framework import PyTorch
from harness.tf.framework import TensorFlow
from harness.trial.code import read_code
from harness.trial.find_framework import find_framework, framework_for_launcher
from master_config import parse_experiment

CONFIG = parse_experiment({"entrypoint": "app.main:Trial", "hyperparameters": {"global_batch_size": 1}})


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
    found = find_framework(read_code(CONFIG, tmp_path))
    assert isinstance(found, TensorFlow) if is_tensorflow else found is None


def test_a_pytorch_trial_needs_torch_and_no_horovod(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "main.py").write_text("from harness.pytorch import PyTorchTrial")
    framework = framework_for_launcher(read_code(CONFIG, tmp_path))
    assert isinstance(framework, PyTorch)
    monkeypatch.setitem(sys.modules, "horovod", None)
    framework.check(slots=2)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(HarnessError, match=r"a PyTorch trial needs torch.*\[torch\]"):
        framework.check(slots=1)


def test_ranks_can_join_without_horovod_if_the_imports_name_no_framework(tmp_path, monkeypatch):
    framework, machine = framework_for_launcher(read_code(CONFIG, tmp_path)), [Host("localhost", 2)]
    monkeypatch.setitem(sys.modules, "horovod", None)
    framework.check(slots=2)
    with framework.rendezvous(machine, LOOPBACK) as by_rank:
        assert [slot_in(variables).rank for variables in by_rank] == [0, 1]
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(HarnessError, match="2 slots need Horovod"):
        framework.check(slots=2)
