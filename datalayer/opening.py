"""Turns a location into a Storage."""

import os
from pathlib import Path

import platformdirs

from datalayer.catalog import Catalog
from datalayer.errors import UsageError
from datalayer.shelf import InPlaceShelf
from datalayer.storage import Storage
from datalayer.stores.shared_fs import SharedFsStore


def open_storage(location: str | os.PathLike[str] | None = None) -> Storage:
    """Open the storage in a folder; by default, one under the home directory. Nothing is written yet.

    storage = datalayer.open_storage("/data/cache")
    """
    if location is None:
        location = platformdirs.user_data_path("datalayer") / "storage"
    if not isinstance(location, str | os.PathLike) or not os.fspath(location) or "\0" in os.fspath(location):
        raise UsageError(f"The storage location is {location!r}, but must be the path of a folder.")
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url:
        raise UsageError(f"The storage location is a {scheme}:// URL, but must be the path of a folder.")
    store = SharedFsStore(Path(location).expanduser().absolute())
    return Storage(Catalog(store), InPlaceShelf(store))
