"""A revision with fingerprint version 1 is served while that matches. Never write the sample again."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

import datalayer
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import read

STORED = [30033, 5, 1]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / "samples" / "fingerprint-1", tmp_path / "sample")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(folder)
    return folder


def factories(old="", new=""):
    path = Path("sample_factories.py")
    path.write_text(path.read_text().replace(old, new))
    module = importlib.import_module("sample_factories")
    del sys.modules["sample_factories"]
    module.write_files()
    return module


def manifests(folder):
    return len(list(folder.rglob("manifests/*")))


def test_it_is_served_with_and_without_its_raw_data(folder):
    module, storage = (
        factories("import math\n", "import math  # A comment.\n"),
        datalayer.open_storage("storage"),
    )
    assert read(module.load(storage, module.Options(), {"cat": 1})) == STORED
    assert list(module.load_parts(storage, ["a.txt"])) == ["a.txt"]
    Path("a.txt").unlink()
    assert read(module.load(storage, module.Options(), {"cat": 1})) == STORED
    assert manifests(folder) == 2


@pytest.mark.parametrize(
    ("old", "new", "records"),
    [
        ("scale=10", "scale=20", [30053, 5, 1]),
        ("Step(1)", "Step(2)", [30034, 5, 1]),
        ('"a+"', '"b+"', [30032, 5, 1]),
        ("number + self.offset", "number - self.offset", [30031, 5, 1]),
        ("write_text(name)", "write_text(name * 2)", [30033, 10, 1]),
    ],
)
def test_a_change_that_it_can_see_rebuilds_but_a_resumed_trial_stays(folder, old, new, records):
    module, storage = factories(old, new), datalayer.open_storage("storage")
    assert read(module.load(storage, module.Options(), {"cat": 1})) == records
    resumed = storage.within(Scope(pins=Pins(SharedFsStore(folder / "pins"), is_resuming=True)))
    assert read(module.load(resumed, module.Options(), {"cat": 1})) == STORED


def test_its_parts_are_reused_and_are_watched_from_then_on(folder):
    module, storage = factories(), datalayer.open_storage("storage")
    (stored,) = storage.fetch("files", "v1").manifest.shards
    assert stored in module.load_parts(storage, ["a.txt", "b.txt"]).manifest.shards
    Path("a.txt").write_text("other")
    assert list(module.load_parts(storage, ["a.txt", "b.txt"])) == ["other", "b.txt"]
