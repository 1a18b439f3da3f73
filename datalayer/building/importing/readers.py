"""Reads the file of each part of an import. A reader is pickled for workers."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from datalayer.base.files import wrap_os_errors
from datalayer.base.image_files import check_image
from datalayer.building.importing.class_numbers import OtherSplits
from datalayer.building.importing.stamps import Stamps
from datalayer.errors import RecordError, StorageError
from datalayer.records.chunks import Chunk, Column, stacked_columns
from datalayer.records.codec import encode_text
from datalayer.records.nesting import Node
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.revisions.watching.file_digests import stamp_of
from datalayer.sources.files.formats import read_file
from datalayer.sources.files.listing import File
from datalayer.sources.files.partitions import Values, with_values
from datalayer.sources.files.problems import BadInput
from datalayer.stores.interrupts import RequestPool

IMAGE_FIELDS = {"image": Field("bytes"), "label": Field("int64"), "path": Field("str")}
_CHUNK_BYTES = 2**24
_DOWNLOADS = 16
_MAX_NOTES = 1000
_MORE = " more places of "
_BROKEN_LINK = "it is a link that leads to no file. Mend or remove it."
_NO_CLASS = (
    "it lies beside the folders of the classes. Move it into one, or import no labels, with "
    'columns=["image", "path"].'
)


def count_skipped(notes: Iterable[str]) -> int:
    counts = (note.partition(_MORE)[0] for note in notes)
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


@dataclass
class FileReader:
    files: Sequence[File]
    names: Sequence[str]
    stamps: Stamps
    format: str
    columns: Sequence[str] | None
    skips: bool
    other_splits: OtherSplits | None = None
    partitions: Sequence[Values] = ()

    def read(self, index: int, note: Callable[[str], None]) -> Iterator[Chunk]:
        file, skipped = self.files[index], 0

        def bad(problem: BadInput) -> None:
            nonlocal skipped
            if not self.skips:
                raise _refusal(problem)
            if (skipped := skipped + 1) <= _MAX_NOTES:
                note(str(BadInput(self.names[index], problem.place, problem.reason)))

        if not self.stamps.contents[index]:
            bad(BadInput(file.location, "", _BROKEN_LINK))
            return
        with wrap_os_errors("read", file.location), file.place.opener(file.path) as open_binary:
            chunks = read_file(open_binary, file.location, self.format, self.columns, bad)
            values = self.partitions[index]
            for chunk in with_values(chunks, values, file.location) if values else chunks:
                if self.other_splits:
                    self.other_splits.check(chunk.shaped_schema.schema, file.location)
                yield chunk
            if not file.place.url and stamp_of(os.stat(file.path)) != self.stamps.times[index]:
                raise _changed(file)
        if skipped > _MAX_NOTES:
            note(f"{skipped - _MAX_NOTES}{_MORE}{self.names[index]}")


@dataclass
class ImageReader:
    files: Sequence[File]
    paths: Sequence[str]
    labels: Sequence[int | None] | None
    stamps: Stamps
    columns: Sequence[str]
    skips: bool

    def read(self, index: int, note: Callable[[str], None]) -> list[Chunk]:
        chunk, _ = self.read_together([index], lambda _, text: note(text))
        return [] if chunk is None else [chunk]

    def read_together(
        self, indices: Sequence[int], note: Callable[[int, str], None]
    ) -> tuple[Chunk | None, list[int]]:
        images, counts = list[bytes](), list[int]()
        for index, data in zip(indices, self._contents(indices), strict=False):
            file, content = self.files[index], self.stamps.contents[index]
            if content and not file.place.url and xxhash.xxh3_128_hexdigest(data) != content:
                raise _changed(file)
            reason = _NO_CLASS if self.labels and self.labels[index] is None else check_image(data)
            reason = reason if content else _BROKEN_LINK
            if reason is None:
                images.append(data)
            elif self.skips:
                note(index, str(BadInput(self.paths[index], "", reason)))
            else:
                raise _refusal(BadInput(file.location, "", reason))
            counts.append(int(reason is None))
        kept = [index for index, count in zip(indices, counts, strict=False) if count]
        return self._chunk(kept, images) if kept else None, counts

    def _contents(self, indices: Sequence[int]) -> Iterator[bytes]:
        """Those of the first files, as many as fill a chunk."""
        size_bytes = 0
        with RequestPool(_DOWNLOADS) as pool:
            for low in range(0, len(indices), _DOWNLOADS):
                some, is_remote = indices[low : low + _DOWNLOADS], self.files[indices[low]].place.url
                for data in pool.map(self._content, some) if is_remote else map(self._content, some):
                    size_bytes += len(data)
                    yield data
                if size_bytes >= _CHUNK_BYTES:
                    return

    def _content(self, index: int) -> bytes:
        file = self.files[index]
        return file.place.read(file.path) if self.stamps.contents[index] else b""

    def _chunk(self, indices: list[int], images: list[bytes]) -> Chunk:
        columns, no_layout = list[Column](), Column.of_rows(np.empty(0, np.uint8), len(indices))
        for name in self.columns:
            if name == "label":
                assert self.labels
                labels = np.array([self.labels[index] for index in indices], np.int64)
                columns += stacked_columns(IMAGE_FIELDS[name], labels)
            else:
                texts = images if name == "image" else [encode_text(self.paths[index]) for index in indices]
                columns += Column.of_strings(texts), no_layout
        fields = tuple(IMAGE_FIELDS[name] for name in self.columns)
        schema = Schema(Node.of(dict.fromkeys(self.columns)), fields)
        return Chunk(columns, ShapedSchema(schema, schema.static_shapes))


def _refusal(problem: BadInput) -> RecordError:
    return RecordError(f'{str(problem).rstrip(".")}. To go on without it, pass on_error="skip" (--skip-bad).')


def _changed(file: File) -> StorageError:
    return StorageError(f"{file.location} changed during the import. Import again when it is complete.")
