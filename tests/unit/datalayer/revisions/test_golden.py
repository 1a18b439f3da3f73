"""Revisions, fingerprints and orders outlive any change of the code. Never write the sample again."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import datalayer


@pytest.fixture
def calls(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / "samples" / "fingerprint-2", tmp_path / "sample")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(folder)
    yield importlib.import_module("sample_calls")
    del sys.modules["sample_calls"]


def test_revisions_and_orders_are_as_they_were(calls):
    assert calls.summary(datalayer.open_storage("storage")) == json.loads(Path("summary.json").read_text())


def test_a_new_build_has_them_too_with_a_window_of_as_many_shards(calls, monkeypatch):
    calls.views(datalayer.open_storage("empty"))
    old, new = (
        max(path.stat().st_size for path in Path(root).rglob("*.mdb")) for root in ("storage", "empty")
    )
    # A shard of format version 2 has a page for its header and one for its checksums.
    wider = datalayer.WindowedShuffle(100 * 1024 * new // old, lanes=1)
    monkeypatch.setattr(datalayer, "WindowedShuffle", lambda window, lanes: wider)
    assert calls.summary(datalayer.open_storage("empty")) == json.loads(Path("summary.json").read_text())


def test_the_stored_fingerprints_still_answer_their_calls(calls):
    before = sorted(Path("storage").rglob("*"))
    calls.derived(datalayer.open_storage("storage"))
    assert sorted(Path("storage").rglob("*")) == before
