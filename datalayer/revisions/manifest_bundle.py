"""Many manifests in one object, so that a machine with a cold cache need not ask for each.

It is only a copy. A manifest is taken from it if the store lists that manifest with the same tag.
"""

import json
from collections.abc import Mapping

import zstandard

from datalayer.stores.base import Entry

MAX_BYTES = 2**26
"""Before compression."""


def pack(manifests: Mapping[Entry, bytes]) -> bytes:
    """As many as fit, from the last one back."""
    rows, room_bytes = [], MAX_BYTES
    for entry, data in reversed(list(manifests.items())):
        row = json.dumps([entry.key, entry.size_bytes, entry.tag, data.decode("latin-1")]) + "\n"
        if len(row) <= room_bytes:
            rows.append(row)
            room_bytes -= len(row)
    return zstandard.ZstdCompressor(write_checksum=True).compress("".join(rows).encode())


def unpack(bundle: bytes) -> dict[Entry, bytes]:
    """Empty if the bundle is damaged."""
    try:
        if not 0 <= zstandard.frame_content_size(bundle) <= MAX_BYTES:
            return {}
        rows = map(json.loads, zstandard.decompress(bundle).splitlines())
        return {Entry(key, size_bytes, tag): text.encode("latin-1") for key, size_bytes, tag, text in rows}
    except (zstandard.ZstdError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
