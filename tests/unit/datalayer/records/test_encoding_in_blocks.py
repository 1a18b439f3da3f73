"""Long runs of like records are copied straight into blocks of memory, which are used again."""

import os

import numpy as np
import pytest

from datalayer.base.files import write_pieces
from datalayer.errors import RecordError
from datalayer.records.encoder import Encoder
from datalayer.records.selection.chunked import ChunkSelection

COUNT = 2500


def record(number, out):
    """Now and then a value is strided, None, or larger than all before it."""
    out[...] = np.arange(out.size).reshape(out.shape) + number
    length = 5 * 10**6 if number == 1500 else number * 37 % 4000
    return {
        "image": out.T if number % 7 == 0 else out,
        "tokens": None if number % 601 == 600 else np.arange(length, dtype=np.int32)[:: 1 + number % 2],
        "file": bytes([number % 256]) * (number * 53 % 9000),
        "label": number,
        "weight": np.float32(number) / 3,
    }


@pytest.mark.parametrize("kept_share", [1, 3])
def test_a_chunk_keeps_its_records_while_the_factory_and_the_encoder_reuse_memory(kept_share):
    reused = np.empty((64, 64), np.int32)
    kept, low = [], 0
    for number, chunk in enumerate(Encoder().encode_records(record(n, reused) for n in range(COUNT))):
        if number % kept_share == 0 and (kept_share == 1 or number < 12 or number > 24):
            kept.append((low, chunk))
        low += len(chunk)
    assert low == COUNT
    for low, chunk in kept:
        for number, found in enumerate(ChunkSelection(chunk).records(slice(0, len(chunk))), low):
            expected = record(number, reused)
            assert all(np.array_equal(found[key], expected[key]) for key in ("image", "tokens", "weight"))
            assert (found["file"], found["label"]) == (expected["file"], number)


@pytest.mark.parametrize("rest", [(), (2,)])
def test_a_value_over_the_limit_is_refused_after_many_small_ones(monkeypatch, rest):
    monkeypatch.setattr("datalayer.records.field_encoder.MAX_VALUE_BYTES", 1000)
    monkeypatch.setattr("datalayer.records.field_encoder._LONG_BYTES", 500)
    records = [np.zeros((length, *rest), np.uint8) for length in [1, 2] * 100 + [1001]]
    with pytest.raises(RecordError, match=r"record 200, .* the limit"):
        list(Encoder().encode_records(records))


def test_pieces_are_written_whole_when_the_system_takes_only_some_bytes(tmp_path, monkeypatch):
    pieces = [bytes([number % 256]) * (number % 5) for number in range(3000)]
    monkeypatch.setattr(os, "writev", lambda descriptor, some: os.write(descriptor, b"".join(some)[:1001]))
    with (tmp_path / "file").open("wb") as file:
        write_pieces(file.fileno(), pieces)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)
