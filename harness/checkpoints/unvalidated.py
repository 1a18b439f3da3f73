"""A checkpoint that lies in the trial's folder during a validation, and stays there if that fails.

It is whole before the validation begins, because a rank that has raised can join no collective, and the
chief may be killed at any time after that. It is never uploaded, and retention does not count it.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from datalayer.base.files import replace_content, wrap_os_errors
from datalayer.stores.urls import open_store
from harness.checkpoints.manifest import MANIFEST, DamagedCheckpointError, Manifest, file_digest, files_in
from harness.checkpoints.store import fetch

log = logging.getLogger("harness")


class Unvalidated:
    def __init__(self, trial_dir: Path) -> None:
        self.folder = trial_dir / "unvalidated"

    @contextmanager
    def holding(self, written: Path, manifest: Manifest) -> Iterator[None]:
        """Moves `written` here, and back unless the block raises."""
        with wrap_os_errors("write", self.folder):
            files = {name: file_digest(written / name) for name in files_in(written)}
            replace_content(written / MANIFEST, replace(manifest, files=files).to_bytes())
            self.remove()
            written.rename(self.folder)
        yield
        with wrap_os_errors("write", self.folder):
            self.folder.rename(written)
            (written / MANIFEST).unlink()

    def fetch(self, target: Path) -> Manifest | None:
        """Copies it to `target`, if it is there and intact."""
        if not self.folder.exists():
            return None
        try:
            return fetch(open_store(self.folder), "", target)
        except DamagedCheckpointError as error:
            log.warning("Passing over a damaged checkpoint: %s.", error)
            shutil.rmtree(target, ignore_errors=True)
            return None

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
