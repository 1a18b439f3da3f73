"""Long tables as compressed columns, which NumPy reads without a loop over the rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import zstandard

from datalayer.records.values import Array

_MAX_PLAIN_BYTES = 2**33


def pack(columns: Mapping[str, Array], **metadata: Any) -> bytes:
    """One zstd frame: a line of JSON, and then the columns. Each takes the smallest type that holds it."""
    small = {
        name: column.astype(np.min_scalar_type(column.max(initial=0)).newbyteorder("<"))
        if column.dtype.kind in "iu"
        else np.ascontiguousarray(column)
        for name, column in columns.items()
    }
    rows = len(next(iter(small.values())))
    header = {"rows": rows, "columns": {name: column.dtype.str for name, column in small.items()}, **metadata}
    pieces: list[Any] = [
        json.dumps(header).encode(),
        b"\n",
        *(column.view(np.uint8).data for column in small.values()),
    ]
    return zstandard.compress(b"".join(pieces), 1)


def unpack(data: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    """The columns and the metadata. Raises ValueError if `pack` did not make this."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= _MAX_PLAIN_BYTES:
            raise ValueError("a table has an impossible size")
        plain = zstandard.decompress(data)
        start = plain.index(b"\n") + 1
        header, columns = json.loads(plain[:start]), {}
        for name, dtype in header["columns"].items():
            columns[name] = np.frombuffer(plain, dtype, header["rows"], start)
            start += columns[name].nbytes
    except (zstandard.ZstdError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a table is unreadable ({error})") from None
    return columns, header
