"""Asks LMDB where the blocks lie in a shard of format version 1, whose header does not say.

Readers map the file themselves (see `arena`), so an LMDB environment is open only for a moment. That
matters: a view that outlives its environment is a segfault, each one holds a descriptor, and a process
may not open one file twice.
"""

import ctypes
import os
import threading
from pathlib import Path

import lmdb
import numpy as np
import pydantic

from datalayer.format.lmdb_file import HAS_OWN_PAGES, NODE, PAGE_HEADER_BYTES
from datalayer.format.shard_header import HEADER_KEY, ShardHeader

_opening = threading.Lock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


def read_header(path: Path) -> ShardHeader:
    """The header, with `starts`, of a file whose digest was checked. Raises ValueError if it is unsound."""
    try:
        with (
            _opening,
            lmdb.open(
                str(path),
                subdir=False,
                readonly=True,
                lock=False,
                readahead=False,
                create=False,
                lib_version=0,
            ) as environment,
            environment.begin(buffers=True) as transaction,
        ):
            header = ShardHeader.model_validate_json(bytes(transaction.get(HEADER_KEY.encode(), b"")))
            page_bytes = environment.stat()["psize"]
            starts = {
                key: _file_offset(transaction, key, size, page_bytes) for key, size in header.blocks.items()
            }
    except lmdb.Error as error:
        raise ValueError(f"LMDB cannot open it: {error}") from None
    except pydantic.ValidationError:
        raise ValueError("its header is unreadable") from None
    return header.model_copy(update={"starts": starts})


def _file_offset(transaction: lmdb.Transaction, key: str, size_bytes: int, page_bytes: int) -> int:
    """Read the offset from the key's node. Asking py-lmdb for the value would read every page of it."""
    cursor = transaction.cursor()
    if not cursor.set_key(key.encode()):
        raise ValueError(f"its block {key} is missing")
    # In memory, the node lies just before its key, and the value's first page number just after it.
    address = np.frombuffer(cursor.key(), np.uint8).ctypes.data
    length, flags, key_length = NODE.unpack(ctypes.string_at(address - NODE.size, NODE.size))
    if length < size_bytes or not flags & HAS_OWN_PAGES:
        raise ValueError(f"its block {key} is too short")
    first_page = int.from_bytes(ctypes.string_at(address + key_length, 8), "little")
    return first_page * page_bytes + PAGE_HEADER_BYTES
