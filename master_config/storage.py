"""The `data_layer` section: where datasets are stored and cached."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ValidationInfo

from master_config.errors import describe
from master_config.fields import Folder, SizeBytes, read_choice, read_text
from master_config.place import Place, WithKeys
from master_config.section import refusal

DEFAULT_TYPE = "shared_fs"
_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER")


def in_container() -> bool:
    """Whether `container_` paths apply. `HARNESS_IN_CONTAINER=1` or `0` overrides the detection."""
    if stated := os.environ.get("HARNESS_IN_CONTAINER"):
        return stated.lower() not in ("0", "false", "no")
    return any(map(os.path.exists, _CONTAINER_MARKERS)) or any(map(os.environ.get, _CONTAINER_VARIABLES))


def path_here(host: Path | None, container: Path | None) -> Path | None:
    return (container or host) if in_container() else (host or container)


def read_bucket(value: object) -> str:
    name = read_text(value)
    if not re.fullmatch(r"\w(?:[\w.-]*\w)?", name, re.ASCII):
        raise ValueError(
            f"found {describe(value)}, expected a bucket's name: ASCII letters and digits, with . - or _ "
            "between them. "
            "Leave out s3:// or gs://, and put any folder in bucket_directory_path."
        )
    return name


def read_endpoint(value: object) -> str:
    url = read_text(value)
    if "@" in url:
        raise ValueError("found a URL with credentials in it. Give them as access_key and secret_key.")
    if not re.fullmatch(r"https?://\S+", url, re.IGNORECASE) or not urlsplit(url).hostname:
        raise ValueError(f"found {describe(value)}, expected a URL that starts with https:// or http://.")
    return url


class _Storage(Place):
    local_cache_host_path: Folder | None = None
    local_cache_container_path: Folder | None = None
    local_cache_limit: SizeBytes | None = None
    shuffle_window: SizeBytes | None = None
    on_change: Annotated[
        Literal["warn", "error", "rebuild"],
        BeforeValidator(lambda value: read_choice(value, ("warn", "error", "rebuild"))),
    ] = "warn"

    @property
    def local_cache_path(self) -> Path | None:
        """The cache folder as this process sees it, or None for the default."""
        return path_here(self.local_cache_host_path, self.local_cache_container_path)

    def options(self) -> dict[str, Any]:
        """The keywords that go with `location` to `datalayer.open_storage`, secrets included."""
        cache = {"cache_dir": self.local_cache_path, "cache_limit": self.local_cache_limit}
        return self.connection() | cache

    def mounts(self) -> list[tuple[Path, Path]]:
        """The (host, container) folders that a container needs. A path without its twin serves for both."""
        pairs = [
            (getattr(self, "host_storage_path", None), getattr(self, "container_storage_path", None)),
            (self.local_cache_host_path, self.local_cache_container_path),
        ]
        sides = [(host or container, container or host) for host, container in pairs]
        return [(host, container) for host, container in sides if host and container]


class SharedFsStorage(_Storage):
    """Datasets in a folder that every worker can read.

    >>> SharedFsStorage(host_storage_path="/data/cache").location
    '/data/cache'
    """

    type: Literal["shared_fs"] = "shared_fs"
    host_storage_path: Folder | None = None
    container_storage_path: Folder | None = None

    @property
    def location(self) -> str | None:
        """The folder as this process sees it, or None for the default."""
        path = path_here(self.host_storage_path, self.container_storage_path)
        return None if path is None else str(path)


class _BucketStorage(_Storage):
    bucket: Annotated[str, BeforeValidator(read_bucket)]
    bucket_directory_path: Annotated[str, BeforeValidator(lambda value: read_text(value).strip("/"))] = ""
    endpoint_url: Annotated[str, BeforeValidator(read_endpoint)] | None = None

    @property
    def location(self) -> str:
        """The URL of the bucket's folder."""
        scheme = "gs" if self.type == "gcs" else self.type
        return f"{scheme}://{self.bucket}/{self.bucket_directory_path}".rstrip("/")


class S3Storage(WithKeys, _BucketStorage):
    """Datasets in an S3 bucket.

    >>> S3Storage(bucket="team", bucket_directory_path="cache").location
    's3://team/cache'
    """

    type: Literal["s3"] = "s3"


class GcsStorage(_BucketStorage):
    """Datasets in a Google Cloud Storage bucket.

    >>> GcsStorage(bucket="team").location
    'gs://team'
    """

    type: Literal["gcs"] = "gcs"


_TYPES: dict[str, type[_Storage]] = {"shared_fs": SharedFsStorage, "s3": S3Storage, "gcs": GcsStorage}
_Storage.types = _TYPES


def _read_storage(given: object, info: ValidationInfo) -> object:
    if isinstance(given, _Storage):
        return given
    if not isinstance(given, Mapping):
        raise ValueError(f"found {describe(given)}, expected keys such as type and host_storage_path.")
    try:
        name = DEFAULT_TYPE if given.get("type") is None else read_choice(given["type"], _TYPES)
    except ValueError as error:
        raise refusal([(("type",), str(error))]) from None
    return _TYPES[name].model_validate({**given, "type": name}, context=info.context)


DataLayer = Annotated[SharedFsStorage | S3Storage | GcsStorage, BeforeValidator(_read_storage)]
