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


@pytest.mark.parametrize("location", ["storage", "empty"])
def test_revisions_and_orders_are_as_they_were(calls, location):
    assert calls.summary(datalayer.open_storage(location)) == json.loads(Path("summary.json").read_text())


def test_the_stored_fingerprints_still_answer_their_calls(calls):
    before = sorted(Path("storage").rglob("*"))
    calls.derived(datalayer.open_storage("storage"))
    assert sorted(Path("storage").rglob("*")) == before
