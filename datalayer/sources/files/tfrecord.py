"""Reads a TFRecord file of `tf.train.Example`, without TensorFlow.

Every feature is a vector, also where it has one value: the file does not say that it always has one.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from datalayer.errors import MissingDependencyError
from datalayer.records.chunks import Chunk
from datalayer.records.field_encoder import MAX_VALUE_BYTES
from datalayer.records.values import objects
from datalayer.sources.files.blocks import encode_blocks, in_blocks
from datalayer.sources.files.problems import CUT_OFF, Report
from datalayer.sources.files.unpacking import is_cut_off, unpacked

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, unknown_fields
except ImportError as missing:
    raise MissingDependencyError("A TFRecord file", "protobuf", "files") from missing

_HEADER_BYTES = 12
_NOT_AN_EXAMPLE = "it is no tf.train.Example. Parse such records in a factory that returns a tf.data.Dataset."


def _example_class() -> Any:
    """The messages of TensorFlow's example.proto. On the wire, its map is a list of entries."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in {
        "Bytes": [("value", kinds.TYPE_BYTES, True)],
        "Floats": [("value", kinds.TYPE_FLOAT, True)],
        "Integers": [("value", kinds.TYPE_INT64, True)],
        "Feature": [("bytes", "Bytes", False), ("float32", "Floats", False), ("int64", "Integers", False)],
        "Entry": [("key", kinds.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("feature", "Entry", True)],
        "Example": [("features", "Features", False)],
    }.items():
        described = file.message_type.add(name=name)
        for number, (field, kind, repeated) in enumerate(fields, 1):
            described.field.add(
                name=field,
                number=number,
                label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL,
                **({"type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}),
                **({"oneof_index": 0} if name == "Feature" else {}),
            )
        if name == "Feature":
            described.oneof_decl.add(name="dtype")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


_Example = _example_class()


def read(file: BinaryIO, columns: Sequence[str] | None, report: Report) -> Iterator[Chunk]:
    plain = _is_header(file.read(_HEADER_BYTES))  # A length may look like the start of a gzip file.
    file.seek(0)
    records = _records(file if plain else unpacked(file, may_be_zlib=True), columns, report)
    return encode_blocks(in_blocks(records, "record {:,}".format), columns, report)


def _records(
    stream: BinaryIO, columns: Sequence[str] | None, report: Report
) -> Iterator[tuple[Any, int, int]]:
    for number, data in _payloads(stream, report):
        record = _features(data, columns)
        if record is None:
            report(f"record {number:,}", _NOT_AN_EXAMPLE)
        else:
            yield record, number, len(data)


def _features(data: bytes, columns: Sequence[str] | None) -> dict[str, Any] | None:
    try:
        example = _Example.FromString(data)
    except message.DecodeError:
        return None
    # Such as the lists of a SequenceExample, which would be lost.
    if len(unknown_fields.UnknownFieldSet(example)) or len(unknown_fields.UnknownFieldSet(example.features)):
        return None
    record = {}
    for entry in example.features.feature:
        if columns is None or entry.key in columns:
            dtype = entry.value.WhichOneof("dtype")
            values = dtype and getattr(entry.value, dtype).value[:]
            record[entry.key] = dtype and (objects(values) if dtype == "bytes" else np.array(values, dtype))
    return dict(sorted(record.items()))  # Writers put them in any order.


def _payloads(stream: BinaryIO, report: Report) -> Iterator[tuple[int, bytes]]:
    for number in itertools.count(1):
        header, reason = stream.read(_HEADER_BYTES), CUT_OFF
        size = int.from_bytes(header[:8], "little")
        if not header and not is_cut_off(stream):
            return
        if len(header) < _HEADER_BYTES:
            break
        if not _is_header(header):
            reason = "its length fails its checksum, so the file is damaged or is no TFRecord. Copy it again."
            break
        if size > MAX_VALUE_BYTES:
            reason = f"it takes {size:,} bytes, but the limit is 1 GiB. Cut it into several records."
            break
        data, checksum = stream.read(size), stream.read(4)
        if len(checksum) < 4:
            break
        if checksum == _checksum(data):
            yield number, data
        else:
            report(f"record {number:,}", "it fails its checksum, so the file is damaged. Copy it again.")
    report(f"from record {number:,} on", reason)


def _is_header(header: bytes) -> bool:
    return header[8:] == _checksum(header[:8])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
