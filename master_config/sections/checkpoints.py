"""The `checkpoint_storage` section: where checkpoints go, and how many stay."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationInfo, model_validator

from master_config.sections.base import validation_error
from master_config.sections.fields import Folder, Natural, expand_path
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

# What `data_layer` calls the same things, so that one section can be copied to the other.
DATA_LAYER_SPELLINGS = {
    "host_storage_path": "host_path",
    "container_storage_path": "container_path",
    "bucket_directory_path": "prefix",
}
_InnerPath = Annotated[str, BeforeValidator(lambda path: "" if path == "" else expand_path(path))]


class _Checkpoints(StorageSection):
    # Two, so that one is left if the latest is damaged.
    save_trial_latest: Natural = 2
    save_trial_best: Natural = 1
    save_experiment_best: Natural = 0

    def mounts(self) -> list[tuple[Path, Path]]:
        """The (host, container) folders that a container needs."""
        return []


class SharedFsCheckpoints(_Checkpoints):
    """Checkpoints in a folder: `storage_path` within `host_path`, or else the run's output folder."""

    type: Literal["shared_fs"] = "shared_fs"
    host_path: Folder | None = None
    container_path: Folder | None = None
    storage_path: _InnerPath | None = None

    @model_validator(mode="after")
    def _check_relative_path(self) -> SharedFsCheckpoints:
        if self.storage_path and not (self.mounts() or Path(self.storage_path).is_absolute()):
            message = "found a relative path, but no host_path that it is relative to. Set host_path."
            raise validation_error([(("storage_path",), message)])
        return self

    def mounts(self) -> list[tuple[Path, Path]]:
        return mount(self.host_path, self.container_path)

    @property
    def location(self) -> str | None:
        """The folder as this process sees it, or None for the run's output folder."""
        root, inner = visible_path(self.host_path, self.container_path), Path(self.storage_path or "")
        if self.host_path and inner.is_relative_to(self.host_path):
            inner = inner.relative_to(self.host_path)
        return str(root / inner) if root else self.storage_path or None


class _BucketCheckpoints(_Checkpoints):
    bucket: Bucket
    prefix: BucketFolder = ""
    endpoint_url: Endpoint | None = None

    @property
    def location(self) -> str:
        """The URL of the bucket's folder."""
        return bucket_url(self.type, self.bucket, self.prefix)


class S3Checkpoints(WithKeys, _BucketCheckpoints):
    """Checkpoints in an S3 bucket."""

    type: Literal["s3"] = "s3"


class GcsCheckpoints(_BucketCheckpoints):
    """Checkpoints in a Google Cloud Storage bucket."""

    type: Literal["gcs"] = "gcs"


_Checkpoints.types = {"shared_fs": SharedFsCheckpoints, "s3": S3Checkpoints, "gcs": GcsCheckpoints}


def _read_section(given: object, info: ValidationInfo) -> StorageSection:
    if isinstance(given, Mapping):
        for other, own in DATA_LAYER_SPELLINGS.items():
            if other in given and own in given:
                raise validation_error(
                    [((other,), f"{own} is set too, and means the same. Remove one of them.")]
                )
        given = {DATA_LAYER_SPELLINGS.get(key, key): value for key, value in given.items()}
    return _Checkpoints.read(given, info)


CheckpointStorage = Annotated[
    SharedFsCheckpoints | S3Checkpoints | GcsCheckpoints, BeforeValidator(_read_section)
]
