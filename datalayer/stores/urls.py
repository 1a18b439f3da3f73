"""Checks the parts of a bucket's address. A part that may hold a password is never quoted."""

import re
import urllib.parse
from dataclasses import dataclass

from datalayer.errors import UsageError

_BUCKET_NAME = re.compile(r"[A-Za-z0-9][\w.-]{1,220}[A-Za-z0-9]", re.ASCII)


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    prefix: str
    endpoint_url: str | None

    @classmethod
    def checked(cls, scheme: str, bucket: str, prefix: str, endpoint_url: str | None) -> "Address":
        return cls(scheme, _bucket(scheme, bucket), _prefix(prefix), _endpoint(endpoint_url))

    def name(self, key: str) -> str:
        """What the bucket calls a key."""
        return f"{self.prefix}/{key}" if self.prefix else key

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.bucket}/{self.name(key)}".rstrip("/")


def _bucket(scheme: str, name: str) -> str:
    if ":" in name or "@" in name:
        raise UsageError(
            f"The {scheme}:// URL has credentials or a port where the bucket's name belongs. Write "
            f"{scheme}://bucket/folder, and give a server as endpoint_url and keys as options of their own."
        )
    if not _BUCKET_NAME.fullmatch(name):
        raise UsageError(
            f"The bucket's name is {name!r}, but must be 3 to 222 ASCII letters and digits, with . - or _ "
            f"between them. Write {scheme}://bucket/folder."
        )
    return name


def _prefix(prefix: str) -> str:
    parts = [part for part in prefix.split("/") if part]
    if "." in parts or ".." in parts or not prefix.isprintable():
        raise UsageError(
            f"The folder in the bucket is {prefix!r}, but must be printable and have no . or .. part, "
            "which servers treat differently. Write the folder's full name."
        )
    return "/".join(parts)


def _endpoint(url: object) -> str | None:
    if url is None:
        return None
    if isinstance(url, str) and "@" in url:
        raise UsageError(
            "endpoint_url has credentials in it, but must name the server alone. Remove them; "
            "for S3, give them as access_key and secret_key."
        )
    if not isinstance(url, str) or not _is_server(url):
        raise UsageError(
            "endpoint_url is not a server's URL. It must start with https:// or http://, and have no "
            "query, as in https://storage.example.com:9000."
        )
    return url.rstrip("/")


def _is_server(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        return bool(re.fullmatch(r"(?i)https?://[^\s?#]+", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False
