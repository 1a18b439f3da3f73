"""Files of each format that can be imported, and what the readers make of them."""

import io
import tarfile

import numpy as np

from datalayer.records.casting import cast_chunk
from datalayer.records.selection.chunked import ChunkSelection
from datalayer.sources.files.formats import format_of, read_file


def in_one_schema(chunks):
    schema = None
    for chunk in chunks:
        schema = schema.merged(chunk.measured_schema) if schema else chunk.measured_schema
    return [cast_chunk(chunk, schema) for chunk in chunks]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def records_of(chunks):
    return [
        plain(record) for chunk in chunks for record in ChunkSelection(chunk).records(slice(0, len(chunk)))
    ]


def read_bytes(name, data, columns=None):
    """The records as plain values, and what was skipped."""
    return read_opened(name, lambda: io.BytesIO(data), columns)


def read_opened(name, open_binary, columns=None):
    skipped = []
    chunks = in_one_schema(list(read_file(open_binary, name, format_of(name), columns, skipped.append)))
    return records_of(chunks), list(map(str, skipped))


def tar_of(members, format=tarfile.PAX_FORMAT):
    """Each member is a name with its bytes, with None for a folder, or with the name that it links to."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            if not isinstance(data, bytes):
                header.type = tarfile.DIRTYPE if data is None else tarfile.SYMTYPE
                header.linkname, data = data or "", b""
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return packed.getvalue()
