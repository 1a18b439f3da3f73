"""What an import remembers of its files, in the storage. It works without, so a failure is no error."""

import contextlib
import itertools
from collections.abc import Mapping

import zstandard

from datalayer.errors import StorageError
from datalayer.stores.base import Store


def load(store: Store, location: str) -> dict[str, str]:
    try:
        texts = zstandard.decompress(store.read(location) or b"").decode(errors="surrogateescape").split("\0")
    except (zstandard.ZstdError, StorageError):
        return {}
    return dict(zip(texts[::2], texts[1::2], strict=False))


def save(store: Store, location: str, table: Mapping[str, str]) -> None:
    text = "\0".join(itertools.chain.from_iterable(table.items())).encode(errors="surrogateescape")
    with contextlib.suppress(StorageError):  # Those who only read the storage leave it as it is.
        store.write(location, zstandard.ZstdCompressor(level=-1, write_checksum=True).compress(text))
