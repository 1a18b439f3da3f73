"""Lets many task attempts store shards in one build, and removes those of the attempts that lost.

An attempt writes a note that names its shard, checks that the job is still open, and only then uploads.
The driver closes the job and then reads the notes. So it learns of every shard that may ever arrive.
"""

import tempfile
import time
import uuid
from collections.abc import Collection
from pathlib import Path

from datalayer.base.files import wrap_os_errors
from datalayer.errors import StorageError
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import EncodedShard
from datalayer.shards.base import write_shard
from datalayer.stores.base import Store

# Spark kills the Python of a task that it no longer needs after 2 s.
_WAIT_FOR_LATE_UPLOAD_S = 10.0
_POLL_S = 0.2


class Uploads:
    """Made on the driver, and pickled for the executors. It holds no path of the driver's own disk."""

    def __init__(self, store: Store, key: DatasetKey, build: str) -> None:
        self._store, self._key, self._build = store, key, build
        self._folder = f"{key.build_folder(build)}/spark-{uuid.uuid4().hex}"

    def open(self) -> set[str]:
        """On the driver. Returns what the build holds already, which other sources wrote."""
        earlier = set(self._stored())
        self._store.write(f"{self._folder}/open", b"open")
        return earlier

    def put(self, encoded: EncodedShard) -> Shard:
        """On an executor."""
        self._require_open()
        with wrap_os_errors("write to", tempfile.gettempdir()), tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "shard")
            shard = write_shard(self._build, encoded, path)
            note = f"{self._folder}/notes/{shard.digest}-{uuid.uuid4().hex}"
            self._store.write(note, b"")
            try:
                self._require_open()
                self._store.upload(self._key.shard(shard), path)
            except StorageError:
                if self._store.read(f"{self._folder}/open") is None:
                    self._store.delete(note)
                raise
        return shard

    def close(self, keep: Collection[str]) -> None:
        """On the driver. Deletes every shard of this job whose key is not in `keep`."""
        self._store.delete(f"{self._folder}/open")
        notes = self._store.entries(f"{self._folder}/notes")
        digests = {note.key.rpartition("/")[2].partition("-")[0] for note in notes if "/." not in note.key}
        unwanted = {self._key.shard(Shard(self._build, digest, 1, 1)) for digest in digests} - set(keep)
        deadline = time.monotonic() + _WAIT_FOR_LATE_UPLOAD_S
        while unwanted and not unwanted <= set(self._stored()) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        # In a folder, an attempt that was killed in mid-upload leaves its temporary file.
        temporary_files = [key for key in self._stored() if key.endswith(".tmp") and key not in keep]
        for key in [*unwanted, *temporary_files, *(note.key for note in notes)]:
            self._store.delete(key)

    def _stored(self) -> list[str]:
        return [entry.key for entry in self._store.entries(self._key.build_folder(self._build))]

    def _require_open(self) -> None:
        if self._store.read(f"{self._folder}/open") is None:
            raise StorageError(
                f"A Spark executor does not find this build in {self._store.locate('')}. Executors write "
                "there themselves: use a bucket, or a folder that all machines mount at that path."
            )
