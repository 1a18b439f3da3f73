"""Variables, modules and other datasets that a factory reads count without being named."""

import os
from pathlib import Path

import pytest

import datalayer
from tests.support.projects import plain


@pytest.mark.parametrize(
    "read",
    [
        "os.environ['APP_LANGUAGE']",
        "os.getenv('APP_' + 'language'.upper())",
        "os.environ.get('APP_LANGUAGE', '')",
        "dict(os.environ)['APP_LANGUAGE']",
        "os.path.expandvars('$APP_LANGUAGE')",
        "str([v for k, v in os.environ.items() if k.startswith('APP_')])",
    ],
)
def test_a_variable_that_the_factory_reads_counts_and_is_not_stored(checkout, monkeypatch, read):
    checkout.define(
        f"def make():\n dict(os.environ), os.environ.copy(), tempfile.gettempdir()\n return [len({read})]"
    )
    monkeypatch.setenv("APP_LANGUAGE", "hunter2")
    monkeypatch.setenv("UNRELATED", "1")
    assert checkout.is_rebuilt()
    monkeypatch.setenv("UNRELATED", "2")
    assert not checkout.is_rebuilt()
    monkeypatch.setenv("APP_LANGUAGE", "de")
    assert checkout.is_rebuilt() and "environment variable APP_LANGUAGE changed" in checkout.said[0]
    assert not any(b"hunter2" in path.read_bytes() for path in checkout.storage_root.rglob("*.json"))


def test_a_variable_that_was_unset_or_that_the_factory_sets(checkout, monkeypatch):
    monkeypatch.setenv("QUIET", "")
    monkeypatch.delenv("QUIET")
    checkout.define("def make(): return [os.environ.setdefault('QUIET', '1'), str('EXTRA' in os.environ)]")
    assert checkout.is_rebuilt()
    monkeypatch.setenv("EXTRA", "")
    assert checkout.is_rebuilt() and type(os.environ) is os._Environ


def test_a_secret_that_looks_like_a_path_is_not_stored(checkout):
    checkout.define("KEY = 'hunter2/abc.def'\ndef make(): return [len(KEY), len(f'data/{KEY}{id(0)}.json')]")
    checkout.write("data/a.txt", "")
    checkout.call()
    assert not any(b"hunter2" in path.read_bytes() for path in checkout.storage_root.rglob("*.json"))


def test_a_module_that_is_imported_by_name_counts(checkout):
    checkout.write("project_plugin.py", "N = 1")
    checkout.define("import importlib\ndef make(n='project_plugin'): return [importlib.import_module(n).N]")
    assert checkout.is_rebuilt()
    checkout.write("project_plugin.py", "N = 1  # A comment.")
    assert not checkout.is_rebuilt()
    checkout.write("project_plugin.py", "N = 2")
    assert checkout.is_rebuilt()


def test_a_fetched_dataset_counts_by_its_revision(storage, tmp_path):
    other, runs = datalayer.open_storage(tmp_path / "other"), []

    @storage.cacheable("sum", 1)
    def make():
        runs.append(1)
        return [sum(storage.fetch("a", 1)) + sum(other.fetch("b", 1))]

    sums = []
    for a, b in [(1, 10), (1, 10), (2, 10), (2, 20), (1, 10)]:
        storage.submit([a], "a", 1), other.submit([b], "b", 1)
        sums += plain(make())
    assert sums == [11, 11, 12, 22, 11] and len(runs) == 3


def test_a_factory_depends_on_the_files_of_a_cached_one_that_it_calls(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inner = storage.cacheable("inner", 1)(lambda: [Path("txt.a"[::-1]).read_text()])
    outer = storage.cacheable("outer", 1)(lambda: [text.upper() for text in inner()])
    for text in ("a", "b"):
        Path("a.txt").write_text(text)
        inner()
        assert list(outer()) == [text.upper()]
