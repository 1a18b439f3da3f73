"""Checks every stored byte of a dataset, trusting neither the local cache nor an earlier check."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from datalayer.base.files import wrap_os_errors
from datalayer.base.progress import Progress, Status
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Manifest, Shard
from datalayer.format.part_table import read_parts, read_split_keys
from datalayer.format.paths import DatasetKey
from datalayer.revisions.manifest_reads import read_manifest_bytes
from datalayer.shards.base import damaged_shard
from datalayer.shards.integrity import compare
from datalayer.stores.base import Store
from datalayer.stores.interrupts import RequestPool
from datalayer.stores.shared_fs import SharedFsStore

_THREADS = 4


@dataclass(frozen=True)
class Verdict:
    shards: int
    problems: list[str]


def verify(store: Store, key: DatasetKey) -> Verdict:
    shards: dict[Shard, None] = {}
    problems = []
    for entry in store.entries(key.manifests_folder):
        if key.manifest_number(entry.key):
            try:
                if (data := read_manifest_bytes(store, entry)) is None:
                    continue
                manifest = Manifest.from_bytes(data, store.locate(entry.key))
                shards |= dict.fromkeys(manifest.shards)
                if manifest.part_tables:
                    read_parts(manifest, store.read)
                    read_split_keys(manifest, store.read)
            except DamagedDataError as error:
                problems.append(str(error))
    done = 0
    progress = Progress(
        f"Verifying {key.name}", lambda: Status(f"{done} of {len(shards)} shards", done, len(shards))
    )
    with RequestPool(_THREADS) as pool, progress:
        reasons = pool.map(lambda shard: _damage(store, key.shard(shard), shard), shards)
        for shard, reason in zip(shards, reasons, strict=True):
            done += 1
            if reason:
                problems.append(str(damaged_shard(store.locate(key.shard(shard)), key, reason)))
    return Verdict(len(shards), problems)


def tags_of_whole_shards(
    store: Store, key: DatasetKey, known: Mapping[Shard, str | None]
) -> dict[Shard, str]:
    """The present tags of those shards that are whole. Only one without its `known` tag is read for this.

    Where no tag is known, a bucket is trusted, since the check would download the whole dataset.
    """
    entries = {entry.key: entry for entry in store.entries(key.builds_folder)} if known else {}
    whole = {}
    for shard, tag in known.items():
        entry = entries.get(key.shard(shard))
        if entry and entry.size_bytes == shard.size_bytes:
            is_trusted = tag == entry.tag or (tag is None and not isinstance(store, SharedFsStore))
            if is_trusted or not _damage(store, entry.key, shard):
                whole[shard] = entry.tag
    return whole


def _damage(store: Store, location: str, shard: Shard) -> str | None:
    if isinstance(store, SharedFsStore):
        return _damage_of_file(store.path(location), shard)
    with wrap_os_errors("write to", tempfile.gettempdir()), tempfile.NamedTemporaryFile() as copy:
        found = store.download(location, Path(copy.name))
        return _damage_of_file(Path(copy.name), shard) if found else "it is missing"


def _damage_of_file(path: Path, shard: Shard) -> str | None:
    with wrap_os_errors("read", path):
        try:
            with path.open("rb") as file:
                return compare(file.fileno(), shard)
        except FileNotFoundError:
            return "it is missing"
