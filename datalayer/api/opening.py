"""Turns a location into a Storage."""

import os
from pathlib import Path

import platformdirs

from datalayer.api.storage import PathLike, Storage
from datalayer.base.arguments import size_in_bytes
from datalayer.errors import UsageError
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.manifest_copies import ManifestCopies
from datalayer.shards.cache import CacheDirectory, default_root
from datalayer.shards.cached import CachedShards
from datalayer.shards.in_place import InPlaceShards
from datalayer.stores.credentials import Connection
from datalayer.stores.shared_fs import SharedFsStore
from datalayer.stores.urls import open_store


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
    connection = Connection(endpoint_url, access_key, secret_key)
    cache = open_cache(cache_dir, None if cache_limit is None else size_in_bytes("cache_limit", cache_limit))
    if isinstance(store, SharedFsStore) and cache_dir is None:
        return Storage(Catalog(store), InPlaceShards(store), connection)
    # Two servers may have buckets of one name, and the SDKs take the server from these variables too.
    servers = [
        endpoint_url,
        *map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST")),
    ]
    copies = ManifestCopies(cache.root, f"{store.locate('')} {next(filter(None, servers), '')}")
    return Storage(Catalog(store, copies), CachedShards(store, cache), connection)


def open_cache(cache_dir: PathLike | None, limit_bytes: int | None) -> CacheDirectory:
    if cache_dir is None:
        return CacheDirectory(default_root(), limit_bytes)
    text = os.fspath(cache_dir) if isinstance(cache_dir, str | os.PathLike) else ""
    if not text or "://" in text or "\0" in text:
        raise UsageError("cache_dir must be the path of a folder on this machine, or None for the default.")
    return CacheDirectory(Path(text).expanduser().absolute(), limit_bytes)
