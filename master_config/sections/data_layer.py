"""The `data_layer` section: where datasets are stored and cached."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from master_config.sections.fields import Folder, SizeBytes, one_of
from master_config.sections.storage import (
    Bucket,
    BucketFolder,
    Endpoint,
    StorageSection,
    WithKeys,
    bucket_url,
    mount,
    visible_path,
)

_OnChange = Literal["warn", "error", "rebuild"]


class _Storage(StorageSection):
    local_cache_host_path: Folder | None = None
    local_cache_container_path: Folder | None = None
    local_cache_limit: SizeBytes | None = None
    shuffle_window: SizeBytes | None = None
    on_change: Annotated[_OnChange, one_of(_OnChange)] = "rebuild"

    @property
    def local_cache_path(self) -> Path | None:
        """The cache folder as this process sees it, or None for the default."""
        return visible_path(self.local_cache_host_path, self.local_cache_container_path)

    def options(self) -> dict[str, Any]:
        """The keywords that go with `location` to `datalayer.open_storage`, secrets included."""
        cache = {"cache_dir": self.local_cache_path, "cache_limit": self.local_cache_limit}
        return self.connection() | cache

    def mounts(self) -> list[tuple[Path, Path]]:
        """The (host, container) folders that a container needs."""
        return mount(self.local_cache_host_path, self.local_cache_container_path)


class SharedFsStorage(_Storage):
    """Datasets in a folder that every worker can read."""

    type: Literal["shared_fs"] = "shared_fs"
    host_storage_path: Folder | None = None
    container_storage_path: Folder | None = None

    @property
    def location(self) -> str | None:
        """The folder as this process sees it, or None for the default."""
        path = visible_path(self.host_storage_path, self.container_storage_path)
        return None if path is None else str(path)

    def mounts(self) -> list[tuple[Path, Path]]:
        return mount(self.host_storage_path, self.container_storage_path) + super().mounts()


class _BucketStorage(_Storage):
    bucket: Bucket
    bucket_directory_path: BucketFolder = ""
    endpoint_url: Endpoint | None = None

    @property
    def location(self) -> str:
        """The URL of the bucket's folder."""
        return bucket_url(self.type, self.bucket, self.bucket_directory_path)


class S3Storage(WithKeys, _BucketStorage):
    """Datasets in an S3 bucket."""

    type: Literal["s3"] = "s3"


class GcsStorage(_BucketStorage):
    """Datasets in a Google Cloud Storage bucket."""

    type: Literal["gcs"] = "gcs"


_Storage.types = {"shared_fs": SharedFsStorage, "s3": S3Storage, "gcs": GcsStorage}

DataLayer = Annotated[SharedFsStorage | S3Storage | GcsStorage, BeforeValidator(_Storage.read)]
