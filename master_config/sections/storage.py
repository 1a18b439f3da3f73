"""What `data_layer` and `checkpoint_storage` share: folders, buckets and keys."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, SecretStr, ValidationInfo, model_validator

from master_config.errors import describe
from master_config.sections.base import Section, validation_error
from master_config.sections.fields import Secret, read_choice, read_text
from master_config.sections.pickling import SectionWithSecrets

DEFAULT_TYPE = "shared_fs"
_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER")


def _in_container() -> bool:
    """Whether `container_` paths apply. `HARNESS_IN_CONTAINER=1` or `0` overrides the detection."""
    if stated := os.environ.get("HARNESS_IN_CONTAINER"):
        return stated.lower() not in ("0", "false", "no")
    return any(map(os.path.exists, _CONTAINER_MARKERS)) or any(map(os.environ.get, _CONTAINER_VARIABLES))


def visible_path(host: Path | None, container: Path | None) -> Path | None:
    """The one of the two paths that applies to this process."""
    return (container or host) if _in_container() else (host or container)


def mount(host: Path | None, container: Path | None) -> list[tuple[Path, Path]]:
    """A list with one (host, container) pair, or empty. If only one path is given, it is used for both."""
    either = host or container
    return [(host or either, container or either)] if either else []


def bucket_url(store_type: str, bucket: str, folder: str) -> str:
    return f"{'gs' if store_type == 'gcs' else store_type}://{bucket}/{folder}".rstrip("/")


def _read_bucket(value: object) -> str:
    name = read_text(value)
    if not re.fullmatch(r"\w(?:[\w.-]*\w)?", name, re.ASCII):
        raise ValueError(
            f"found {describe(value)}, expected a bucket's name: ASCII letters and digits, with . - or _ "
            "between them. Leave out s3:// or gs://, and put any folder in bucket_directory_path."
        )
    return name


def _read_endpoint(value: object) -> str:
    url = read_text(value)
    if "@" in url:
        raise ValueError("found a URL with credentials in it. Give them as access_key and secret_key.")
    # A query may hold a token, so such a URL is not quoted.
    if "?" in url or "#" in url:
        raise ValueError(
            "found a URL with a query. Name the server alone, as in https://storage.example.com."
        )
    if not re.fullmatch(r"https?://\S+", url, re.IGNORECASE) or not urlsplit(url).hostname:
        raise ValueError(f"found {describe(value)}, expected a URL that starts with https:// or http://.")
    if urlsplit(url).port == 0:  # `port` raises ValueError if it is not a valid number.
        raise ValueError("found the port 0. Give the one that the server listens on.")
    return url


def _read_bucket_folder(value: object) -> str:
    folder = read_text(value).strip("/")
    if {".", ".."} & set(folder.split("/")) or not folder.isprintable():
        raise ValueError(
            f"found {describe(value)}, expected a printable folder name without a . or .. part. Write its "
            "full name in the bucket."
        )
    return folder


Bucket = Annotated[str, BeforeValidator(_read_bucket)]
BucketFolder = Annotated[str, BeforeValidator(_read_bucket_folder)]
Endpoint = Annotated[str, BeforeValidator(_read_endpoint)]


class StorageSection(Section):
    """A section whose `type` decides its other keys."""

    types: ClassVar[Mapping[str, type[StorageSection]]]
    type: str

    @classmethod
    def read(cls, given: object, info: ValidationInfo) -> StorageSection:
        """Validate a section with the model that its `type` names."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise ValueError(f"found {describe(given)}, expected keys such as type, and a path or a bucket.")
        try:
            name = DEFAULT_TYPE if given.get("type") is None else read_choice(given["type"], cls.types)
        except ValueError as error:
            raise validation_error([(("type",), str(error))]) from None
        return cls.types[name].model_validate({**given, "type": name}, context=info.context)

    @classmethod
    def explain_unknown(cls, key: object) -> str:
        if owners := [name for name, model in cls.types.items() if key in model.model_fields]:
            own = cls.model_fields["type"].default
            return f"this key is for type {' or '.join(owners)}, not {own}. Change the type, or remove it."
        return super().explain_unknown(key)

    def connection(self) -> dict[str, Any]:
        """The endpoint and the keys, where they are set. Secrets are in the clear: never log this."""
        found = {key: getattr(self, key, None) for key in ("endpoint_url", "access_key", "secret_key")}
        return {
            key: value.get_secret_value() if isinstance(value, SecretStr) else value
            for key, value in found.items()
            if value is not None
        }


class WithKeys(SectionWithSecrets):
    access_key: Secret | None = None
    secret_key: Secret | None = None

    @model_validator(mode="after")
    def _has_both_keys_or_neither(self) -> WithKeys:
        if (self.access_key is None) != (self.secret_key is None):
            raise ValueError("found only one of access_key and secret_key. Give both, or neither.")
        return self

    def without_secrets(self) -> WithKeys:
        if self.secret_key is None:
            return self
        return self.model_copy(update={"access_key": None, "secret_key": None})
