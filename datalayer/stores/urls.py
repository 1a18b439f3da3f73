"""Checks a path or a URL, and opens the store there. A part that may hold a password is never quoted."""

import os
import re
import urllib.parse
from pathlib import Path

from datalayer.errors import UsageError
from datalayer.stores.base import Store
from datalayer.stores.bucket import BucketStore
from datalayer.stores.connection import Address
from datalayer.stores.credentials import Credentials
from datalayer.stores.shared_fs import SharedFsStore

_URL = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_BUCKET_NAME = re.compile(r"[A-Za-z0-9][\w.-]{1,220}[A-Za-z0-9]", re.ASCII)
_EXPECTED = "must be the path of a folder, s3://bucket/folder or gs://bucket/folder"
_HINTS = {
    "gcs": " Write gs:// instead.",
    **dict.fromkeys(("s3a", "s3n"), " Write s3:// instead."),
    **dict.fromkeys(("http", "https"), " Give a server's address as endpoint_url."),
}


def open_store(
    location: str | os.PathLike[str],
    *,
    endpoint_url: str | None = None,
    access_key: str | None = None,
    secret_key: str | None = None,
) -> Store:
    """The store at a path, or at a file://, s3:// or gs:// URL. No request is made yet.

    store = open_store("s3://team/cache", endpoint_url="https://minio.example.com")
    """
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"The storage location is {location!r}, but {_EXPECTED}.")
    # pathlib drops the second slash, and the rest would quietly become a local folder.
    if start := re.match(r"(?i)(s3|gs):/(?!/)", text):
        raise UsageError(
            f"The storage location starts with {start[0]}, but a bucket's URL starts with {start[0]}/. "
            "Pass it as text, not as a Path."
        )
    url = _URL.fullmatch(text)
    scheme, rest = (url[1].lower(), url[2]) if url else ("file", text)
    # Imported here, so that only those who use a service need its SDK, or wait for it to load.
    if scheme == "s3":
        from datalayer.stores.s3 import S3Store

        address = _address(scheme, rest, endpoint_url)
        _check_keys(access_key, secret_key)
        return S3Store(address, Credentials.of(endpoint_url, access_key, secret_key))
    if scheme == "gs":
        _refuse_options("a gs:// storage", access_key=access_key, secret_key=secret_key)
        from datalayer.stores.gcs import GcsStore

        return GcsStore(_address(scheme, rest, endpoint_url))
    if scheme != "file":
        raise UsageError(
            f"The storage location is a {scheme}:// URL, but {_EXPECTED}.{_HINTS.get(scheme, '')}"
        )
    _refuse_options("a folder", endpoint_url=endpoint_url, access_key=access_key, secret_key=secret_key)
    return SharedFsStore(_folder_of_url(rest) if url else Path(os.path.expanduser(text)).absolute())


def open_with_same_keys(store: Store, location: str) -> Store:
    """Open another location. If it is a bucket of the same service, use the store's endpoint and keys."""
    if not isinstance(store, BucketStore) or not location.startswith(f"{store.address.scheme}://"):
        return open_store(location)
    access_key, secret_key = store.key_pair
    return open_store(
        location, endpoint_url=store.address.endpoint_url, access_key=access_key, secret_key=secret_key
    )


def _folder_of_url(rest: str) -> Path:
    host, slash, path = rest.partition("/")
    path = urllib.parse.unquote(path)
    if host not in ("", "localhost") or not slash or "\0" in path:
        raise UsageError(
            "The storage location is a file:// URL that names no folder of this machine. "
            "Write three slashes and the full path, as in file:///data/cache."
        )
    return Path("/", path)


def _address(scheme: str, rest: str, endpoint_url: object) -> Address:
    bucket, _, prefix = rest.partition("/")
    if ":" in bucket or "@" in bucket:
        raise UsageError(
            f"The {scheme}:// URL has credentials or a port where the bucket's name belongs. Write "
            f"{scheme}://bucket/folder, and give a server as endpoint_url and keys as options of their own."
        )
    if not _BUCKET_NAME.fullmatch(bucket):
        raise UsageError(
            f"The bucket's name is {bucket!r}, but must be 3 to 222 ASCII letters and digits, with . - or _ "
            f"between them. Write {scheme}://bucket/folder."
        )
    parts = [part for part in prefix.split("/") if part]
    if "." in parts or ".." in parts or not prefix.isprintable():
        raise UsageError(
            f"The folder in the bucket is {prefix!r}, but must be printable and have no . or .. part, "
            "which servers treat differently. Write the folder's full name."
        )
    return Address(scheme, bucket, "/".join(parts), None if endpoint_url is None else _endpoint(endpoint_url))


def _endpoint(url: object) -> str:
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


def _check_keys(access_key: object, secret_key: object) -> None:
    if (access_key is None) != (secret_key is None):
        given = "secret_key" if access_key is None else "access_key"
        raise UsageError(f"Found only {given}. Give both access_key and secret_key, or neither.")
    for name, key in (("access_key", access_key), ("secret_key", secret_key)):
        if key is not None and not (isinstance(key, str) and key and key.isprintable()):
            raise UsageError(f"{name} must be one line of text that is not empty. Check how it was read.")


def _refuse_options(kind: str, **options: str | None) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise UsageError(
            f"Found {' and '.join(given)}, but the location is {kind}, which takes no such option. "
            "Leave that out, or give an s3:// URL."
        )
