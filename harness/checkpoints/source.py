"""`searcher.source_checkpoint`: a run keeps its own copy, so that all its trials have the same start."""

import json
import logging
import shutil
from pathlib import Path

from datalayer.errors import DataLayerError
from datalayer.stores.base import Store
from datalayer.stores.urls import open_store
from harness.base.heartbeat import heartbeat
from harness.checkpoints.manifest import STATE, Manifest
from harness.checkpoints.store import CheckpointStore, fetch_any, follow_to_storage, open_run_store
from harness.errors import ExperimentError, HarnessError
from harness.job.history import History
from harness.job.spec import Job
from master_config import ExperimentConfig

log = logging.getLogger("harness")

_COPY = "source_checkpoint"
# The digests of the copy's files. They outlast the copy, so that no other checkpoint can take its place.
_DIGESTS = "source_checkpoint.json"


def source_of(config: ExperimentConfig) -> str | None:
    return config.searcher.source_checkpoint if config.searcher else None


def keep_source(config: ExperimentConfig, output_dir: Path, run_id: str, is_resumed: bool) -> None:
    """Copies the source's state to the run's checkpoint storage. The launcher calls it before any trial."""
    if (location := source_of(config)) is None:
        return
    store = open_run_store(config, output_dir, run_id)
    if is_resumed and CheckpointStore(store, _COPY).histories():
        return
    scratch = output_dir / ".scratch"
    try:
        with heartbeat(f"copying {location}"):
            _copy(_open_source(str(follow_to_storage(location)), config), store, scratch, is_resumed)
    except (HarnessError, DataLayerError) as error:
        if not is_resumed:
            raise ExperimentError(f"searcher.source_checkpoint: {error}") from None
        log.warning("Only trials that have a checkpoint can go on. searcher.source_checkpoint: %s", error)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _open_source(location: str, config: ExperimentConfig) -> Store:
    """With the endpoint and keys of the experiment's storage in that bucket, or else in that service."""
    scheme, is_url, rest = location.partition("://")
    storages = (config.checkpoint_storage, config.data_layer) if is_url else ()
    for prefix in (f"{scheme}://{rest.partition('/')[0]}/", f"{scheme}://"):
        for storage in storages:
            if storage and f"{storage.location}/".startswith(prefix):
                return open_store(location, **storage.connection())
    return open_store(location)


def _copy(source: Store, store: Store, scratch: Path, is_resumed: bool) -> None:
    found = fetch_any(source, scratch)
    batches = found.history.batches
    # The rest describes the run that wrote it, and an old one may hold that run's secrets.
    files = {name: digest for name, digest in found.files.items() if name.startswith(f"{STATE}/")}
    digests = json.dumps(files, indent=1, sort_keys=True).encode()
    if is_resumed and store.read(_DIGESTS) != digests:
        raise HarnessError(f"{source.locate('')} is no longer the checkpoint that this run began with.")
    store.write(_DIGESTS, digests)
    copies = CheckpointStore(store, _COPY)
    copies.keep_only(set())
    copies.put(scratch, Manifest(History(batches), {}, {}, {}, "", files))
    log.info("Each trial starts from %s, which was saved after batch %d", source.locate(""), batches)


def fetch_source(job: Job, folder: Path) -> None:
    """Brings the run's copy to `folder`, and checks it."""
    store = open_run_store(job.config, job.output_dir, job.run_id)
    try:
        if CheckpointStore(store, _COPY).fetch_newest(folder):
            return
    except HarnessError:
        problem = "is damaged. Remove it"
    else:
        problem = "is missing. Restore it, or put the source back as it was"
    raise ExperimentError(
        f"{store.locate(_COPY)}, this run's copy of searcher.source_checkpoint, {problem}, and --resume."
    )
