"""Stores checkpoints on a thread while training goes on."""

import logging
import threading
from collections.abc import Callable

from harness.base.heartbeat import heartbeat

log = logging.getLogger("harness")

OnUpload = Callable[[bool], None]
"""Is told True as an upload begins, and False as it ends."""


class Uploader:
    """Runs one upload at a time, so they finish in order. An upload's error is raised in the caller."""

    def __init__(self, on_upload: OnUpload) -> None:
        self._on_upload = on_upload
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def start(self, batches: int, upload: Callable[[], None]) -> None:
        def run() -> None:
            try:
                with heartbeat(f"uploading the checkpoint after batch {batches}"):
                    upload()
            except Exception as error:
                self._error = error
            finally:
                self._on_upload(False)

        self.wait()
        self._on_upload(True)
        # A daemon, because Ctrl-C does not wait.
        self._thread = threading.Thread(target=run, name="checkpoint-upload", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises if an upload has failed. It is cheap enough to call after every batch."""
        if error := self._error:
            self._error = None
            raise error

    def wait(self) -> None:
        if self._thread:
            self._thread.join()
        self.check()

    def wait_after_failure(self) -> None:
        """The trial has failed, and a restart will want this checkpoint. The trial's error comes first."""
        if self._thread and self._thread.is_alive():
            log.info("The trial has failed. Its last checkpoint finishes uploading first.")
        try:
            self.wait()
        except Exception as error:
            log.warning("%s", error)
