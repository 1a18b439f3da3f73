"""One rank's part in saving a trial. Only the chief touches the storage or the output folder."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from datalayer.base.files import flush, replace_content, temporary_beside, wrap_os_errors
from datalayer.errors import StorageError
from harness.base.folder_lock import locked
from harness.base.heartbeat import heartbeat
from harness.checkpoints.code import imported_sources
from harness.checkpoints.full_disk import explain_full_disk
from harness.checkpoints.manifest import (
    CODE,
    EXPERIMENT,
    METRICS,
    REVISIONS,
    STATE,
    Manifest,
    file_digest,
    files_in,
)
from harness.checkpoints.random_state import save_random_state
from harness.checkpoints.restoring import Restorer
from harness.checkpoints.retention import Retention
from harness.checkpoints.store import CheckpointStore
from harness.checkpoints.unvalidated import Unvalidated
from harness.checkpoints.uploads import OnUpload, Uploader
from harness.distributed.collective import Collective
from harness.job.history import History
from harness.job.spec import Job

# The ranks of a launcher that was killed take a moment to notice.
_WAIT_FOR_OLD_CHIEF_S = 30.0

Save = Callable[[Path | None], None]


class CheckpointManager:
    """All ranks make the same calls. `scratch` is an empty local folder that lasts as long as the trial."""

    def __init__(
        self, job: Job, collective: Collective, is_chief: bool, scratch: Path, uploader: Uploader
    ) -> None:
        self._job = job
        self._collective = collective
        self._is_chief = is_chief
        self._scratch = scratch
        self._uploader = uploader
        self._sources: dict[str, bytes] = {}
        self._unvalidated = Unvalidated(job.trial_dir)
        self.retention = Retention.of(job.config)
        self.restorer = Restorer(job, collective, is_chief, scratch / "restored")

    @cached_property
    def _store(self) -> CheckpointStore:
        return CheckpointStore.of(self._job)

    def snapshot_code(self) -> None:
        """Reads the trial's files as soon as it has imported them, since they may be edited while it runs."""
        if self._is_chief:
            self._sources = imported_sources(self._job.model_dir, self._job.code) | self._sources

    def save(
        self,
        history: History,
        save: Save,
        position: dict[str, Any],
        revisions: dict[str, list[str]],
        then: Callable[[], History | None] | None = None,
    ) -> None:
        """Writes a checkpoint to the scratch folder, and starts its upload. It counts once that has ended.

        `then` runs once the state is written, so it leaves no trace there. It gives the history to store,
        or None to store nothing. If it raises on any rank, a resume starts from that state.
        """
        batches = history.batches
        with heartbeat(f"saving a checkpoint after batch {batches}"), ExitStack() as stack:
            state = stack.enter_context(
                self._temporary_folder(STATE, f"the checkpoint after batch {batches}")
            )
            save(state)
            save_random_state(state, self._collective)
            trial, model_dir = self._job.trial.to_dict(self._job.secrets), str(self._job.model_dir)
            manifest = Manifest(history, position, revisions, trial, model_dir, files={})
            if then:
                if (later := self._run_guarded(then, state, manifest)) is None:
                    return
                manifest = replace(manifest, history=later)
            if state is not None:
                self._unvalidated.remove()
                self._add_common_files(state.parent)
                # Listed here: Ctrl-C removes the folder, and what is left must not pass for all of it.
                names = _detach_files(state.parent)
                upload = partial(self._upload, self._store, state.parent, names, manifest, stack.pop_all())
                self._uploader.start(batches, upload)
            # The others wait here, and not inside a training step.
            self._collective.gather(None)

    def _run_guarded(
        self, then: Callable[[], History | None], state: Path | None, manifest: Manifest
    ) -> History | None:
        with ExitStack() as stack:
            if state is not None:
                self._add_common_files(state.parent)
                stack.enter_context(self._unvalidated.holding(state.parent, manifest))
            # No rank may fail before the chief has that state in place, or after it has given it up.
            self._collective.gather(None)
            history = then()
            self._collective.gather(None)
        return history

    def _upload(
        self, store: CheckpointStore, folder: Path, names: list[str], manifest: Manifest, cleanup: ExitStack
    ) -> None:
        try:
            with cleanup, wrap_os_errors("read", folder):
                store.put(
                    folder, replace(manifest, files={name: file_digest(folder / name) for name in names})
                )
        except StorageError as error:
            batches = manifest.history.batches
            raise StorageError(f"The checkpoint after batch {batches} was not saved. {error}") from error
        self.prune()

    def check_upload(self) -> None:
        """Raises if an upload has failed."""
        self._uploader.check()

    def wait_for_upload(self) -> None:
        """Returns on all ranks once the last checkpoint is whole."""
        self._uploader.wait()
        self._collective.gather(None)

    def extend(self, batches: int, save: Callable[[Path], None]) -> None:
        """On the chief, adds what `save` writes to the state of the checkpoint at `batches`."""
        with (
            heartbeat("saving the final weights"),
            self._temporary_folder(STATE, "the final weights") as state,
        ):
            if state is None or (manifest := self._store.manifest(batches)) is None:
                return
            save(state)
            added = {name: file_digest(state.parent / name) for name in files_in(state.parent)}
            self._store.extend(state.parent, added, replace(manifest, files=manifest.files | added))

    def _add_common_files(self, folder: Path) -> None:
        """Adds the config, metrics, pins and code."""
        job = self._job
        self.snapshot_code()
        with (
            wrap_os_errors("write a checkpoint to", folder),
            explain_full_disk("a checkpoint", job.trial_dir),
        ):
            (folder / EXPERIMENT).write_text(job.config.to_yaml(), encoding="utf-8")
            (folder / METRICS).write_bytes(
                job.metrics_path.read_bytes() if job.metrics_path.exists() else b""
            )
            for pin in job.revisions_dir.glob("*.json"):
                replace_content(folder / REVISIONS / pin.name, pin.read_bytes())
            for name, source in self._sources.items():
                replace_content(folder / CODE / name, source)

    def export(self, export: Save) -> str | None:
        """On the chief, exports the model atomically and returns its folder. None if there is no model."""
        with heartbeat("exporting the model"), self._temporary_folder("export", "the model") as folder:
            export(folder)
            if folder is None or not (names := files_in(folder)):
                return None
            target = self._job.export_dir
            with wrap_os_errors("write", target):
                for name in names:
                    flush(folder / name)
                with suppress(FileNotFoundError):
                    target.rename(folder.with_name("replaced"))
                folder.rename(target)
            return str(target)

    def prune(self) -> tuple[str | None, str | None]:
        """On the chief, removes unwanted checkpoints. Returns the locations of the newest and the best.

        The newest stays even at the trial's end: until its result is saved, a resume needs that one.
        """
        if not self._is_chief:
            return None, None
        stored = self._store.histories()
        kept = self.retention.kept(stored, trial_is_over=False)
        self._store.keep_only(kept)
        left = [each for each in stored if each.batches in kept]
        return self._store.locate_newest_and_best(left, self.retention.goal)

    @contextmanager
    def _temporary_folder(self, name: str, what: str) -> Iterator[Path | None]:
        if not self._is_chief:
            yield None
            return
        # So that the disk holds one of these at a time, however slow the uploads are.
        self._uploader.wait()
        with wrap_os_errors("write to", self._scratch):
            parent = Path(tempfile.mkdtemp(dir=self._scratch))
            (parent / name).mkdir()
        try:
            with explain_full_disk(what, self._job.trial_dir):
                yield parent / name
        finally:
            shutil.rmtree(parent, ignore_errors=True)


def _detach_files(folder: Path) -> list[str]:
    """Lists the files. A link that a callback made becomes a copy, since training may change its target."""
    names = files_in(folder)
    for path in (folder / name for name in names):
        if path.is_symlink() or path.stat().st_nlink > 1:
            with temporary_beside(path) as copy:
                shutil.copyfile(path, copy)
                copy.replace(path)
    return names


@contextmanager
def open_checkpoint_manager(
    job: Job, collective: Collective, is_chief: bool, on_upload: OnUpload
) -> Iterator[CheckpointManager]:
    """A rank's manager and its scratch folder, which last for the whole trial."""
    with ExitStack() as stack:
        if is_chief:
            # Beside the results, because /tmp is often small, and nobody would clear it after a kill -9.
            scratch = job.trial_dir / ".scratch"
            with wrap_os_errors("write to", job.trial_dir):
                job.trial_dir.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(job.trial_dir, _WAIT_FOR_OLD_CHIEF_S))
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir(exist_ok=True)
        else:
            scratch = Path(tempfile.mkdtemp(prefix="harness-checkpoint-"))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        uploader = Uploader(on_upload)
        try:
            yield CheckpointManager(job, collective, is_chief, scratch, uploader)
        except Exception:
            uploader.wait_after_failure()
            raise
