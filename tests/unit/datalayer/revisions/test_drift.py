"""What a call does and says when its factory's code, values or files have changed."""

import importlib
import shutil
import sys

import pytest

import datalayer
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import read

MAIN = '''
import threading
from pathlib import Path

import drift_helpers
from drift_helpers import Scaler

DATA = Path(__file__).parent / "data"
OFFSETS = {"used": 1, "unused": 2}


class Trial:
    def __init__(self):
        self.image_size = 28
        self.learning_rate = 0.1
        self.crop = 3
        self.lock = threading.Lock()
        self.calls = []

    @property
    def area(self):
        return self.crop**2

    def load(self, storage):
        count = 2

        @storage.cacheable("d", 1, sources=[DATA], on_change="warn")
        def make():
            """Makes records."""
            import drift_lazy

            self.calls.append(DATA)
            with self.lock:  # A comment.
                first = drift_helpers.double(self.image_size) + OFFSETS["used"] + self.area
            return [Scaler().apply(first) + drift_lazy.BIAS + drift_helpers.margin(self)] * count

        return make()
'''
HELPERS = """
def double(number, factor=2):
    return _times(number, factor)


def _times(a, b):
    return a * b


def margin(trial):
    return len(f"{trial.crop}") * 0


def unused():
    return 5


class Scaler:
    def apply(self, number):
        return number * 10
"""


@pytest.fixture
def project(tmp_path, storage, caplog, monkeypatch):
    """`run(old, new)` edits the project, loads it afresh, and returns the warnings of a call."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folders = [tmp_path / "checkout"]
    (folders[0] / "data").mkdir(parents=True)
    (folders[0] / "data" / "rows.csv").write_text("1")
    for name, text in {"drift_main": MAIN, "drift_helpers": HELPERS, "drift_lazy": "BIAS = 4\n"}.items():
        (folders[0] / f"{name}.py").write_text(text)

    def run(old="", new="", move=False):
        if move:
            folders[0] = shutil.move(folders[0], tmp_path / "moved")
        for path in folders[0].glob("*.py") if old else ():
            path.write_text(path.read_text().replace(old, new))
        caplog.clear()
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folders[0])
            ref = importlib.import_module("drift_main").Trial().load(storage)
        for name in ("drift_main", "drift_helpers", "drift_lazy"):
            sys.modules.pop(name, None)
        assert read(ref) == [664, 664]
        return " ".join(record.message for record in caplog.records if record.levelname == "WARNING")

    assert run() == ""
    return run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# A comment.", "# Another.\n\n"),
        ("Makes records.", "Other words."),
        ("import threading", "\n\n\nimport threading"),
        ("learning_rate = 0.1", "learning_rate = 0.2"),
        ('"unused": 2', '"unused": 3'),
        ("return 5", "return 6"),
        ("def _times(a, b):", "def _times(a: int, b: int) -> int:"),
        ("self.calls = []", "self.calls = [1]"),
    ],
)
def test_what_cannot_change_the_records_gets_no_warning(project, old, new):
    assert project(old, new) == ""


def test_moving_the_checkout_gets_no_warning(project):
    assert project(move=True) == ""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("image_size = 28", "image_size = 32", "value self.image_size changed from 28 to 32"),
        ("count = 2", "count = 3", "value count changed"),
        ('"used": 1', '"used": 7', "value OFFSETS['used'] changed"),
        ("self.crop = 3", "self.crop = 4", "value self.crop in Trial.area changed"),
        ("self.crop = 3", "self.crop = 4", "value trial.crop in margin changed"),
        ("a * b", "a + b", "function _times changed"),
        ("factor=2", "factor=3", "value factor in double changed from 2 to 3"),
        ("number * 10", "number * 11", "function Scaler.apply changed"),
        ("BIAS = 4", "BIAS = 5", "value drift_lazy.BIAS changed"),
        ("] * count", "] * count * 1", "function make changed"),
    ],
)
def test_a_change_is_named_with_the_remedy(project, old, new, named):
    warning = project(old, new)
    assert named in warning and 'on_change="rebuild"' in warning


def test_an_edited_source_file_is_named(project, tmp_path):
    path = tmp_path / "checkout" / "data" / "rows.csv"
    path.write_text("12")
    path.with_name("more.csv").touch()
    warning = project()
    assert f"file {path} changed" in warning and "more.csv is new" in warning


def test_what_has_no_fingerprint_is_listed(project, storage):
    left_out = storage.fetch("d", 1).manifest.fingerprint.left_out
    assert left_out == ["self.lock (of type lock)", "self.calls, which the factory changes"]


def sized(storage, size, on_change):
    return storage.cacheable("d", 1, on_change=on_change)(lambda: range(size))()


def test_each_policy(storage):
    assert [len(sized(storage, size, "warn")) for size in (1, 2)] == [1, 1]
    with pytest.raises(datalayer.DriftError, match="value size changed from 1 to 2"):
        sized(storage, 2, "error")
    assert [len(sized(storage, size, "rebuild")) for size in (2, 1, 2)] == [2, 1, 2]
    assert [len(sized(storage, size, "warn")) for size in (1, 3)] == [1, 2]
    assert storage.fetch("d", 1).revision == sized(storage, 2, "error").revision


def test_an_experiment_stays_on_its_revision_when_files_change_but_not_when_values_do(storage, tmp_path):
    source = tmp_path / "source"
    scoped = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins")), on_change="rebuild"))

    def call(where, text, copies):
        source.write_text(text)
        return list(where.cacheable("d", 1, sources=source)(lambda: [source.read_text()] * copies)())

    assert [call(scoped, "a", 1), call(scoped, "bb", 1), call(scoped, "bb", 2)] == [
        ["a"],
        ["a"],
        ["bb", "bb"],
    ]
