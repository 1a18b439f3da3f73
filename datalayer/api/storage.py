"""A place where datasets are kept, and the ways to put them there and get them back."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import platformdirs

from datalayer.api.ref import DataRef, StoredRef
from datalayer.base.arguments import size_in_bytes, whole_number
from datalayer.base.user_cache import user_cache_folder
from datalayer.building.answering import answer
from datalayer.building.importing.importer import Imported, Importer
from datalayer.building.importing.options import ImportOptions
from datalayer.errors import UsageError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import DEFAULT_SHARD_BYTES
from datalayer.revisions.call import Call
from datalayer.revisions.call_setup import CallSetup
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.factory import (
    ON_CHANGE,
    FactoryOptions,
    check_ignored,
    checked_paths,
    write_options,
)
from datalayer.revisions.fetching import fetch
from datalayer.revisions.manifest_copies import ManifestCopies
from datalayer.revisions.parts import checked_parts
from datalayer.revisions.settings import Scope
from datalayer.shards.base import ShardProvider
from datalayer.shards.cache import CacheDirectory
from datalayer.shards.cached import CachedShards
from datalayer.shards.in_place import InPlaceShards
from datalayer.stores.shared_fs import SharedFsStore
from datalayer.stores.urls import open_store

PathLike = str | os.PathLike[str]
_SHORTEST_REVISION = 8


class Storage:
    """Made by `datalayer.open_storage`."""

    def __init__(self, catalog: Catalog, provider: ShardProvider, scope: Scope | None = None) -> None:
        self._catalog, self._provider = catalog, provider
        self._scope = scope or Scope()

    def __repr__(self) -> str:
        return f"<Storage {self._catalog.location}>"

    def within(self, scope: Scope) -> "Storage":
        """The same storage, for calls that a host program adds its settings and pins to."""
        return Storage(self._catalog, self._provider, scope)

    def cacheable(
        self,
        name: str,
        version: str | int,
        *,
        split: str = "train",
        sources: PathLike | Iterable[PathLike] = (),
        unwatched: PathLike | Iterable[PathLike] = (),
        parts: Iterable[Any] | None = None,
        workers: int = 1,
        ignore: str | Collection[str] = (),
        on_change: str | None = None,
        compression: str | None = None,
        shard_size: int | str = DEFAULT_SHARD_BYTES,
    ) -> Callable[[Callable[..., Any]], Callable[..., DataRef]]:
        """Decorate a factory, so that it runs only if no stored revision has what it would return now.

        Its arguments, code and values count, and so do the files, environment variables and datasets that
        it reads. With `parts`, it is called once for each, and only for those that have changed.

            @storage.cacheable("squares", "v1")
            def make_squares(count):
                return (number**2 for number in range(count))

            ref = make_squares(1000)
        """
        options = FactoryOptions(
            key=DatasetKey.of(name, version, split),
            write=write_options(compression, shard_size),
            on_change=self._scope.on_change if on_change is None else on_change,
            sources=checked_paths("sources", sources),
            unwatched=checked_paths("unwatched", unwatched),
            ignored=(ignore,) if isinstance(ignore, str | os.PathLike) else tuple(ignore or ()),
            parts=None if parts is None else checked_parts(parts),
            workers=whole_number("workers", workers, 1, 1024),
        )
        if options.on_change not in ON_CHANGE:
            raise UsageError(
                f"on_change is {options.on_change!r}, but must be one of {', '.join(ON_CHANGE)}."
            )

        def decorate(factory: Callable[..., Any]) -> Callable[..., DataRef]:
            if not callable(factory):
                raise UsageError(
                    f"The decorator was given a {type(factory).__name__}, but needs a function that makes "
                    "the dataset: only then can it skip that work."
                )
            check_ignored(factory, options.ignored)

            @functools.wraps(factory)
            def cached(*args: Any, **kwargs: Any) -> DataRef:
                return self._answer(self._setup.of_factory(factory, args, kwargs, options))

            vars(cached)["_factory_options"] = options
            return cached

        return decorate

    def submit(self, records: Iterable[Any], name: str, version: str | int, **options: Any) -> DataRef:
        """Store records. If a stored revision has the same records, it is returned and no copy is kept.

        ref = storage.submit(zip(images, labels), "mnist", "v1")
        """
        known = ["split", "sources", "on_change", "compression", "shard_size"]
        for option in options.keys() - set(known):
            raise UsageError(f"submit() has no option {option!r}. Its options are {', '.join(known)}.")
        key = DatasetKey.of(name, version, options.get("split", "train"))
        write = write_options(options.get("compression"), options.get("shard_size", DEFAULT_SHARD_BYTES))
        source = records.stream() if isinstance(records, DataRef) else records
        return self._answer(self._setup.of_records(source, FactoryOptions(key, write)))

    def import_files(
        self,
        files: PathLike | Iterable[PathLike],
        name: str,
        version: str | int,
        *,
        format: str | None = None,
        columns: Sequence[str] | None = None,
        workers: int = 1,
        split: str = "train",
        classes: Sequence[str] | None = None,
        on_error: str = "raise",
    ) -> DataRef:
        """Store the records of Parquet, Arrow, JSON, WebDataset or TFRecord files, or a folder of images.

        `files` is a path, a folder, a pattern, a bucket's URL, or a list of these. Importing again reads
        only new and changed files. `on_error="skip"` leaves out what is broken, and reports it.

            ref = storage.import_files("logs/*.jsonl.gz", "chats", "v1")
        """
        options = ImportOptions.of(files, format, columns, classes, on_error)
        imported = self._import(options, DatasetKey.of(name, version, split), workers)
        return self._open(imported.manifest)

    def fetch(
        self, name: str, version: str | int, *, split: str = "train", revision: str | None = None
    ) -> DataRef:
        """Open the newest revision of a dataset, or the one whose digest starts with `revision`.

        ref = storage.fetch("mnist", "v1", split="validation")
        """
        key = DatasetKey.of(name, version, split)
        if revision is not None and not (isinstance(revision, str) and len(revision) >= _SHORTEST_REVISION):
            raise UsageError(
                f"revision is {revision!r}, but must be a ref.revision, or at least its first "
                f"{_SHORTEST_REVISION} characters."
            )
        return self._open(fetch(self._catalog, key, revision, self._scope.pins))

    @property
    def _setup(self) -> CallSetup:
        return CallSetup(self._catalog, self._scope, _catalog_of)

    def _import(
        self, options: ImportOptions, key: DatasetKey, workers: int, needs_files: bool = False
    ) -> Imported:
        write = write_options(None, DEFAULT_SHARD_BYTES)
        building = FactoryOptions(key, write, workers=whole_number("workers", workers, 1, 1024))
        return Importer(self._setup, self._provider, options, building).run(needs_files)

    def _answer(self, call: Call) -> DataRef:
        found = answer(call, self._catalog, self._provider, self._scope.pins)
        return self._open(found) if isinstance(found, Manifest) else cast(DataRef, found)

    def _open(self, manifest: Manifest) -> DataRef:
        return StoredRef(manifest, self._provider, self._catalog.read_unchanging)


def open_storage(
    location: PathLike | None = None,
    *,
    endpoint_url: str | None = None,
    access_key: str | None = None,
    secret_key: str | None = None,
    cache_dir: PathLike | None = None,
    cache_limit: int | str | None = None,
) -> Storage:
    """Open a folder, s3://bucket/prefix or gs://bucket/prefix; by default, a folder in the home directory.

    A bucket is read through the local cache, and so is a folder if `cache_dir` is given. Nothing is
    read or written yet.

        storage = datalayer.open_storage("s3://team/datasets", cache_limit="50GiB")
    """
    if location is None:
        location = platformdirs.user_data_path("datalayer") / "storage"
    store = open_store(location, endpoint_url=endpoint_url, access_key=access_key, secret_key=secret_key)
    cache = open_cache(cache_dir, None if cache_limit is None else size_in_bytes("cache_limit", cache_limit))
    if isinstance(store, SharedFsStore) and cache_dir is None:
        return Storage(Catalog(store), InPlaceShards(store))
    # Two servers may have buckets of one name, and the SDKs take the server from these variables too.
    servers = [
        endpoint_url,
        *map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST")),
    ]
    copies = ManifestCopies(cache.root, f"{store.locate('')} {next(filter(None, servers), '')}")
    return Storage(Catalog(store, copies), CachedShards(store, cache))


def open_cache(cache_dir: PathLike | None, limit_bytes: int | None) -> CacheDirectory:
    if cache_dir is None:
        return CacheDirectory(user_cache_folder(), limit_bytes)
    text = os.fspath(cache_dir) if isinstance(cache_dir, str | os.PathLike) else ""
    if not text or "://" in text or "\0" in text:
        raise UsageError("cache_dir must be the path of a folder on this machine, or None for the default.")
    return CacheDirectory(Path(text).expanduser().absolute(), limit_bytes)


def _catalog_of(value: Any) -> Catalog | None:
    return value._catalog if isinstance(value, Storage) else None
