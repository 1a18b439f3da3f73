"""Turns a path or a URL into a store."""

import os
import re
import urllib.parse
from pathlib import Path

from datalayer.errors import UsageError
from datalayer.stores.base import Store
from datalayer.stores.shared_fs import SharedFsStore

_URL = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_EXPECTED = "must be the path of a folder, s3://bucket/folder or gs://bucket/folder"
_MEANT = {"gcs": "gs", "s3a": "s3", "s3n": "s3"}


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
    if lost := re.match(r"(?i)(s3|gs):/(?!/)", text):
        raise UsageError(
            f"The storage location starts with {lost[0]}, but a bucket's URL starts with {lost[0]}/. "
            "Pass it as text, not as a Path."
        )
    url = _URL.fullmatch(text)
    scheme, rest = (url[1].lower(), url[2]) if url else ("file", text)
    bucket, _, prefix = rest.partition("/")
    # Imported here, so that only those who use a service need its SDK, or wait for it to load.
    if scheme == "s3":
        from datalayer.stores.s3 import S3Store

        return S3Store(bucket, prefix, endpoint_url, access_key, secret_key)
    if scheme == "gs":
        _refuse("a gs:// storage", access_key=access_key, secret_key=secret_key)
        from datalayer.stores.gcs import GcsStore

        return GcsStore(bucket, prefix, endpoint_url)
    if scheme != "file":
        hint = f" Write {_MEANT[scheme]}:// instead." if scheme in _MEANT else ""
        hint = " Give a server's address as endpoint_url." if scheme in ("http", "https") else hint
        raise UsageError(f"The storage location is a {scheme}:// URL, but {_EXPECTED}.{hint}")
    _refuse("a folder", endpoint_url=endpoint_url, access_key=access_key, secret_key=secret_key)
    return SharedFsStore(_folder_of_url(rest) if url else Path(os.path.expanduser(text)).absolute())


def _folder_of_url(rest: str) -> Path:
    host, slash, path = rest.partition("/")
    path = urllib.parse.unquote(path)
    if host not in ("", "localhost") or not slash or "\0" in path:
        raise UsageError(
            "The storage location is a file:// URL that names no folder of this machine. "
            "Write three slashes and the full path, as in file:///data/cache."
        )
    return Path("/", path)


def _refuse(kind: str, **options: str | None) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise UsageError(
            f"Found {' and '.join(given)}, but the location is {kind}, which takes no such option. "
            "Leave that out, or give an s3:// URL."
        )
