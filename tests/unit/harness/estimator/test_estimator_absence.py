import importlib
import sys

import pytest

from harness import HarnessError


@pytest.mark.parametrize(
    ("version", "python"), [((3, 11, 2), "/env/bin/python"), ((3, 12, 0), "python3.11")], ids=["3.11", "3.12"]
)
def test_a_tensorflow_without_estimator_gets_the_install_command(monkeypatch, version, python):
    importlib.import_module("tensorflow")
    with monkeypatch.context() as patch, pytest.raises(HarnessError) as raised:
        patch.setattr(sys, "executable", "/env/bin/python")
        patch.setattr(sys, "version_info", version)
        importlib.import_module("harness.estimator")
    assert f"`{python} -m pip install 'tensorflow>=2.15,<2.16'`" in str(raised.value)
