"""JSON files. `json.loads` is the reference for values, and `Encoder` for their form."""

import bz2
import codecs
import errno
import gzip
import io
import json
import lzma
import random

import pytest
import zstandard

from datalayer.errors import RecordError
from datalayer.records.casting import cast_chunk
from datalayer.records.encoder import Encoder
from datalayer.records.nesting import Node
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field, Schema
from datalayer.sources.files import json_files
from datalayer.sources.files.formats import format_of, read_file
from datalayer.sources.files.json_columns import encode_columns
from tests.support.files import in_one_schema, read_bytes, read_opened, records_of

RECORDS = [
    {"id": 1, "at": "2024-01-02", "messages": [{"role": "user", "content": "hé\u2028\n😀"}], "score": None},
    {"id": 2**70, "at": "2024-01-02T03:04:05", "messages": [], "score": -1.5e-7},
    {"id": -3, "at": "", "messages": [{"role": "tool", "calls": [1, None, True]}], "score": 0.1},
]
LINES = [json.dumps(record, ensure_ascii=False).encode() for record in RECORDS]
CLEAN = b"\n".join(LINES) + b"\n"
PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}
SAVED = {
    "clean": CLEAN,
    "BOM": codecs.BOM_UTF8 + CLEAN,
    "joined files with BOMs": b"".join(codecs.BOM_UTF8 + line + b"\n" for line in LINES),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "CR": CLEAN.replace(b"\n", b"\r"),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n \t\n\n"),
    "indented lines": b"".join(b"  " + line + b"\n" for line in LINES),
    "no last newline": CLEAN.rstrip(),
    "indented array": json.dumps(RECORDS, indent=2).encode(),
    "an item a line": b"[" + b",\r\n".join(LINES) + b"]\r\n",
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Chats v1.2.JSONL.GZ", "jsonl"),
        ("a.ndjson.zst", "jsonl"),
        ("part-0.c000.snappy.Parquet", "parquet"),
        ("000.tar.gz", "webdataset"),
        ("train.tfrecord-00003-of-00128", "tfrecord"),
        ("é.JPEG", "image"),
        ("a.csv.gz", "csv"),
        ("a.parquet.crc", None),
        ("a.json/_SUCCESS", None),
    ],
)
def test_the_extension_tells_the_format(name, expected):
    assert format_of(name) == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_records_however_it_was_saved(name, way):
    assert read_bytes(name, SAVED[way]) == (RECORDS, [])


def test_a_block_may_end_at_any_byte(monkeypatch):
    numbers = [12345.5e-10, -float("inf"), 10**30, "😀\\", None, False]
    for size in range(1, 24):
        monkeypatch.setattr(json_files, "_READ_BYTES", size)
        assert read_bytes("a.json", json.dumps(numbers).encode()) == (numbers, [])
        assert read_bytes("a.json", b"[" + b",".join(LINES) + b"]") == (RECORDS, [])
        assert read_bytes("a.jsonl", b"[1, 2, 3]\n[4]") == ([[1, 2, 3], [4]], [])
        for end in (b"\n", b"\r\n", b"\r"):
            records, [skipped] = read_bytes("a.jsonl", end.join([*LINES, b"", b"{", b""]))
            assert records == RECORDS and skipped.startswith("a.jsonl, line 5: ")


def test_an_array_on_one_line_is_records_in_json_and_one_record_in_json_lines():
    assert read_bytes("a.json", b"[1, 2]\n") == ([1, 2], [])
    assert read_bytes("a.jsonl", b"[1, 2]\n") == ([[1, 2]], [])
    assert read_bytes("a.json", b"[1, 2]\n[3]\n") == ([[1, 2], [3]], [])
    for empty in (b"", b" [ ] ", codecs.BOM_UTF8 + b"\r\n"):
        assert read_bytes("a.json", empty) == ([], [])


def test_values_are_exactly_those_of_json_loads():
    rng = random.Random(0)
    texts = ["NaN", "-Infinity", "1e400", "-0", "-0.0", "5e-324", r'"\ud800"', r'"\u0000"', '{"a":1,"a":2}']
    for _ in range(3000):
        digits = rng.choice(["", "-"]) + str(rng.randrange(10 ** rng.randint(1, 40)))
        texts += [digits, f"{digits}.{rng.randrange(10**20)}e{rng.randint(-340, 280)}"]
    texts += [
        str(sign * 2**bits + step) for sign in (1, -1) for bits in (53, 63, 64, 65) for step in (-1, 0, 1)
    ]
    lines = [f'[{{"value": {text}}}]' for text in texts]
    records, skipped = read_bytes("a.jsonl", "\n".join(lines).encode())
    assert (repr(records), skipped) == (repr(list(map(json.loads, lines))), [])


def values_of_one_kind(rng, depth=0):
    scalars = [
        lambda: rng.randint(-5, 5) * 2 ** rng.choice([0, 0, 0, 0, 0, 55]),
        lambda: rng.choice([1, 2.5, -0.0, float("nan")]),
        lambda: rng.random() < 0.5,
        lambda: rng.choice(["", "a", "bc\0"]),
        lambda: rng.choice(["", "é", "😀b"]),
    ]
    make, kind = rng.choice(scalars), rng.choice(["scalar", "scalar", "list", "dict", "dicts"][: 5 - depth])
    if kind == "list":
        sizes = rng.choice([[2], [0, 1, 3]])
        return lambda: [make() for _ in range(rng.choice(sizes))]
    if kind == "dicts":
        return lambda: [{"a": make()} for _ in range(rng.randint(0, 2))]
    return dicts_of_one_kind(rng, depth + 1) if kind == "dict" else make


def dicts_of_one_kind(rng, depth=0):
    keys = {
        key: (values_of_one_kind(rng, depth), rng.choice([0, 0.3]), rng.choice([0, 0.3])) for key in "abc"
    }
    return lambda: {
        key: None if rng.random() < nulls else make()
        for key, (make, nulls, missing) in keys.items()
        if key == "a" or rng.random() >= missing
    }


def stored_form(chunks):
    """As objects too, since only there a missing key differs from None."""
    chunks = in_one_schema(chunks)
    as_objects = [
        cast_chunk(chunk, ShapedSchema(Schema(Node(), (Field("object"),)), (None,))) for chunk in chunks
    ]
    return chunks[0].shaped_schema, json.dumps([records_of(chunks), records_of(as_objects)], sort_keys=True)


def test_whole_columns_are_encoded_as_single_records_are():
    compared = 0
    for seed in range(120):
        rng = random.Random(seed)
        make = dicts_of_one_kind(rng)
        records = [make() for _ in range(rng.randint(1, 12))]
        if chunk := encode_columns(records):
            compared += 1
            assert stored_form([chunk]) == stored_form(list(Encoder().encode_records(records))), records
    assert compared > 95


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"id": 1,}', "not valid JSON"),
        (b'{"id": 1} {"id": 2}', "Extra data"),
        (b"1\0", "Extra data"),
        (b'{"id": "caf\xe9"}', r"b'\xe9' are not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_broken_line_is_named_and_the_others_are_kept(line, reason):
    records, [skipped] = read_bytes("a.jsonl", b"\n".join([LINES[0], b"", line, *LINES[1:]]))
    assert records == RECORDS and skipped.startswith("a.jsonl, line 3: ") and reason in skipped


def test_a_broken_first_line_is_skipped_too():
    for first in (b"{", b'{"id": ', b"title"):
        records, [skipped] = read_bytes("a.json", first + b"\n" + CLEAN)
        assert records == RECORDS and skipped.startswith("a.json, line 1: ")


@pytest.mark.parametrize("broken", [b"{'id': 3}]", b'"caf\xe9"]', b"34", b"3 4]", b"]"])
def test_a_mistake_in_an_array_loses_the_rest(broken):
    records, [skipped] = read_bytes("a.json", b"[\n1,\n2,\n" + broken)
    assert records == [1, 2] and skipped.startswith("a.json, from record 3 on (line 4): ")


def test_text_after_the_array_and_utf16_are_named():
    assert "more text follows" in read_bytes("a.json", b"[1][2]")[1][0]
    assert read_bytes("a.jsonl", CLEAN.decode().encode("utf-16")) == (
        [],
        ["a.jsonl: the text is UTF-16, but JSON must be UTF-8. Save it as UTF-8."],
    )


def test_columns_come_in_the_order_asked_for_and_may_be_missing():
    records, [skipped] = read_bytes("a.jsonl", b'{"a": 1, "b": 2, "c": 3}\n7\n{"d": 4}', ["c", "a"])
    assert repr(records) == repr([{"c": 3, "a": 1}, {"c": None, "a": None}]) and "line 2" in skipped


@pytest.mark.parametrize("extension", PACKERS)
def test_joined_compressed_files_are_read_whole_and_any_cut_is_reported(extension):
    pack, name = PACKERS[extension], f"a.jsonl.{extension}"
    assert read_bytes(name, pack(CLEAN) + pack(b"") + pack(CLEAN)) == (RECORDS * 2, [])
    numbers = list(range(100_000, 100_040))
    data = pack("\n".join(map(str, numbers)).encode())
    for size in range(10, len(data)):
        records, [skipped] = read_bytes(name, data[:size])
        assert records == numbers[: len(records)]
        assert skipped.startswith(f"{name}, from line {len(records) + 1} on: the file is cut off")


def test_compressed_data_that_fails_its_checksum_is_never_skipped():
    data = gzip.compress(CLEAN, compresslevel=0).replace(b"0.1", b"0.2")
    with pytest.raises(RecordError, match=r"a\.jsonl\.gz: the compressed data is damaged"):
        read_bytes("a.jsonl.gz", data)


def test_an_error_of_the_disk_is_not_taken_for_a_broken_file():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() >= 10:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    with pytest.raises(OSError, match="Input/output"):
        read_opened("a.jsonl.gz", lambda: Failing(gzip.compress(CLEAN)))


@pytest.mark.parametrize(
    "data", [CLEAN * 50_000, b"[" + b",".join(LINES * 50_000) + b"]"], ids=["lines", "array"]
)
def test_the_first_records_come_before_most_of_the_file_is_read(data):
    file = io.BytesIO(data)
    chunks = read_file(lambda: file, "a.json", "json", None, pytest.fail)
    assert len(next(chunks)) and file.tell() < len(data) / 2
