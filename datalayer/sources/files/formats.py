"""Tells a file's format by its name, and hands the file to the reader of that format."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from datalayer.base.image_files import IMAGE_EXTENSIONS
from datalayer.errors import RecordError
from datalayer.records.chunks import Chunk
from datalayer.sources.files.problems import BadInput

_EXTENSIONS = {
    "parquet": ("parquet", "parq", "pq"),
    "arrow": ("arrow", "arrows", "feather", "ipc"),
    "jsonl": ("jsonl", "ndjson", "jsonlines"),
    "json": ("json",),
    "webdataset": ("tar", "tgz", "tbz2", "txz", "tzst"),
    "tfrecord": ("tfrecord", "tfrecords", "tfrec"),
    "image": IMAGE_EXTENSIONS,
    "csv": ("csv", "tsv"),
}
_FORMATS = {extension: name for name, extensions in _EXTENSIONS.items() for extension in extensions}
# Such as train.tfrecord-00003-of-00128.gz
_ENDING = re.compile(r"\.([a-z0-9]+?)(?:-\d+(?:-of-\d+)?)?(?:\.(gz|gzip|zst|zstd|bz2|xz))?(?:-\d+-of-\d+)?$")

# Each is imported when its format turns up, so that nobody needs another format's library.
_READERS = {
    "parquet": ("parquet", "read"),
    "arrow": ("arrow_ipc", "read"),
    "jsonl": ("json_files", "read_jsonl"),
    "json": ("json_files", "read_json"),
    "webdataset": ("webdataset", "read"),
    "tfrecord": ("tfrecord", "read"),
}


def format_of(name: str) -> str | None:
    """The format that a file's extension stands for, in any letter case."""
    ending = _ENDING.search(name.lower())
    found = _FORMATS.get(ending[1]) if ending else None
    return None if ending and ending[2] and found == "image" else found


def read_file(
    open_binary: Callable[[], BinaryIO],
    name: str,
    format: str,
    columns: Sequence[str] | None,
    bad: Callable[[BadInput], None],
) -> Iterator[Chunk]:
    """Stream the records of one file. Of the `columns`, those that a record lacks are None.

    `bad` is called for each broken place, which is skipped if it returns. Damage that casts doubt on the
    records already given raises RecordError instead.
    """
    module, function = _READERS[format]
    read = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    reporting = False

    def report(place: str, reason: str) -> None:
        nonlocal reporting
        reporting = True
        bad(BadInput(name, place, reason))
        reporting = False

    with open_binary() as file:
        try:
            yield from read(file, columns, report)
        except RecordError as error:
            if reporting:
                raise
            raise RecordError(f"{name}: {error}") from None
