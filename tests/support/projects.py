"""A user's checkout, whose factory a test edits and then loads afresh, as a new process would."""

import importlib
import logging
import os
import shutil
import sys
import textwrap

import numpy as np
import pytest

import datalayer

HEADER = "import glob, json, os, shutil, subprocess, tempfile\nfrom pathlib import Path\n"


def plain(records):
    return [record.tolist() if isinstance(record, np.generic | np.ndarray) else record for record in records]


class Project:
    """The working directory is the checkout. `project_main.py` defines `make`, and perhaps `OPTIONS`."""

    def __init__(self, folder, storage_root, caplog):
        self.folder, self.storage_root, self._caplog = folder, storage_root, caplog
        self.said = []
        folder.mkdir()
        os.chdir(folder)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def define(self, source):
        self.write("project_main.py", HEADER + textwrap.dedent(source))

    def move(self, name):
        """A fresh checkout: every file is new, and the old ones are gone."""
        target = self.folder.with_name(name)
        shutil.copytree(self.folder, target, copy_function=shutil.copyfile)
        os.chdir(target)
        shutil.rmtree(self.folder)
        self.folder = target

    def load(self):
        for name in [name for name in sys.modules if name.startswith("project_")]:
            del sys.modules[name]
        sys.path.insert(0, str(self.folder))
        importlib.invalidate_caches()
        return importlib.import_module("project_main")

    def call(self, *arguments, **options):
        module, storage = self.load(), datalayer.open_storage(self.storage_root)
        self._caplog.clear()
        with self._caplog.at_level(logging.INFO):
            ref = storage.cacheable("d", 1, **getattr(module, "OPTIONS", {}) | options)(module.make)(
                *arguments
            )
        self.said = [record.message for record in self._caplog.records]
        return plain(ref)

    def direct(self, *arguments):
        module = self.load()
        parts = getattr(module, "OPTIONS", {}).get("parts")
        calls = [arguments] if parts is None else [(part, *arguments) for part in parts]
        return [record for each in calls for record in plain(module.make(*each))]

    @property
    def has_built(self):
        return any(line.startswith(("Building", "Rebuilding")) for line in self.said)

    def is_rebuilt(self, *arguments, **options):
        """Whether a call builds. It must give what the factory does, and the next call build nothing."""
        records = self.call(*arguments, **options)
        has_built, said = self.has_built, self.said
        assert self.call(*arguments, **options) == records and not self.has_built, self.said
        self.said = said
        assert records == self.direct(*arguments)
        return has_built


@pytest.fixture
def checkout(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path / "checkout", tmp_path / "storage", caplog)
