"""Brings every rank the state that its trial starts from. Only the chief reads the storage."""

import logging
from pathlib import Path

from datalayer.base.files import replace_content, wrap_os_errors
from harness.checkpoints.broadcast import broadcast_folder
from harness.checkpoints.manifest import METRICS, REVISIONS, STATE, Manifest, files_in
from harness.checkpoints.source import fetch_source, source_of
from harness.checkpoints.store import CheckpointStore
from harness.checkpoints.unvalidated import Unvalidated
from harness.distributed.collective import Collective
from harness.job.spec import Job

log = logging.getLogger("harness")


class Restorer:
    """All ranks make the same calls. What they fetch is then in `state`, which lies in `folder`."""

    def __init__(self, job: Job, collective: Collective, is_chief: bool, folder: Path) -> None:
        self._job = job
        self._collective = collective
        self._is_chief = is_chief
        self._folder = folder
        self.state = folder / STATE

    def resume(self) -> Manifest | None:
        """Takes the trial back to its newest whole checkpoint, if it has one."""
        if not self._job.resume:
            return None
        manifest = self._collective.gather(self._rewind() if self._is_chief else None)[0]
        if manifest is not None:
            self._share()
        return manifest

    def fetch_source(self) -> bool:
        """Returns whether the experiment has a `source_checkpoint`."""
        if source_of(self._job.config) is None:
            return False
        if self._is_chief:
            fetch_source(self._job, self._folder)
        self._share()
        return True

    def _share(self) -> None:
        self.state.mkdir(parents=True, exist_ok=True)
        broadcast_folder(self.state, self._collective, self._is_chief)

    def _rewind(self) -> Manifest | None:
        job, folder, store = self._job, self._folder, CheckpointStore.of(self._job)
        unvalidated = Unvalidated(job.trial_dir)
        # Any checkpoint that is stored later removes it first, so it is the newest.
        interrupted = unvalidated.fetch(folder)
        manifest = interrupted or store.fetch_newest(folder)
        batches = manifest.history.batches if manifest else 0
        for number in store.numbers():
            if number > batches:
                store.remove(number)
        with wrap_os_errors("write to", job.output_dir):
            # The lines after the checkpoint are about to be written again.
            replace_content(job.metrics_path, (folder / METRICS).read_bytes() if manifest else b"")
            for name in files_in(folder / REVISIONS):
                if not (job.revisions_dir / name).exists():
                    replace_content(job.revisions_dir / name, (folder / REVISIONS / name).read_bytes())
        if manifest:
            location = unvalidated.folder if interrupted else store.locate(batches)
            log.info("Resuming after batch %d, from %s", batches, location)
        else:
            log.info("Trial %d has no checkpoint, so it starts from its first batch", job.trial.trial_id)
        return manifest
