"""Writing a column while its shard fills changes no stored byte, and leaves nothing behind."""

import errno
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xxhash

import datalayer
from datalayer.building import shard_draft
from datalayer.building.shard_draft import ShardDraft
from datalayer.errors import StorageError
from datalayer.format.shard_writer import encode_shard, group_into_shards
from datalayer.records.encoder import Encoder

COUNT = 900


@pytest.fixture(autouse=True)
def small_chunks_and_writes(monkeypatch):
    monkeypatch.setattr("datalayer.records.encoder.CHUNK_BYTES", 2**13)
    monkeypatch.setattr("datalayer.records.record_loop.CHUNK_BYTES", 2**13)
    monkeypatch.setattr(shard_draft, "_MIN_WRITE_BYTES", 2**14)
    monkeypatch.setattr(shard_draft, "_MAX_WRITE_BYTES", 2**15)


def noise(number, size):
    return np.random.default_rng(number).bytes(size)


KINDS = {
    "arrays": lambda n: {"label": n, "x": np.frombuffer(noise(n, 800), np.int32)},
    "bytes": lambda n: noise(n, n * 37 % 1500),
    "nulls": lambda n: {"x": None if n % 97 == 96 else np.frombuffer(noise(n, 800), np.int32)},
    "empty at times": lambda n: {"x": noise(n, 0 if n // 50 % 3 == 2 else 1000), "label": n},
    "a wider type": lambda n: {"x": [n + 0.5 * (n > 200)] * 100},
    "a new field": lambda n: {"x": noise(n, 800)} | ({"a": n} if n > 200 else {}),
    "another field grows": lambda n: {"x": noise(n, 800 * (n < 100)), "y": noise(n, 900 * (n >= 100))},
    "equal fields": lambda n: {"x": noise(n, 400), "y": noise(n + 1, 400)},
}


def chunks_of(kind):
    return Encoder().encode_records(map(KINDS[kind], range(COUNT)))


@pytest.mark.parametrize("shard_bytes", [50_000, 300_000])
@pytest.mark.parametrize("kind", KINDS)
def test_the_files_are_those_of_shards_that_were_encoded_in_memory(tmp_path, kind, shard_bytes):
    groups = group_into_shards(chunks_of(kind), shard_bytes)
    expected = [b"".join(encode_shard(group, compress=False).pieces) for group in groups]
    storage = datalayer.open_storage(tmp_path)
    storage.submit(map(KINDS[kind], range(COUNT)), "data", "v1", shard_size=shard_bytes)
    found = {path.stem: path.read_bytes() for path in tmp_path.rglob("*.mdb")}
    assert found == {xxhash.xxh3_128_hexdigest(content): content for content in expected}
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("kind", ["arrays", "bytes"])
def test_a_large_column_leaves_memory_early_and_its_file_becomes_the_shard(tmp_path, kind):
    columns = []
    with ThreadPoolExecutor(1) as pool:
        draft = ShardDraft(tmp_path, pool, compress=False)
        for chunk in chunks_of(kind):
            columns.append(weakref.ref(max(chunk.columns, key=lambda column: len(column.data)).data))
            draft.add(chunk)
    assert len(columns) > 50 and sum(column() is not None for column in columns) <= 5
    (begun,) = tmp_path.iterdir()
    inode = begun.stat().st_ino
    draft.encode().write(tmp_path / "shard")
    draft.close()
    assert [(path.name, path.stat().st_ino) for path in tmp_path.iterdir()] == [("shard", inode)]


def fail(*_):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def test_a_column_that_the_disk_has_lost_is_not_copied_into_a_shard(tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        draft = ShardDraft(tmp_path, pool, compress=False)
        for chunk in chunks_of("another field grows"):
            draft.add(chunk)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match="Input/output error"):
        draft.encode()
    draft.close()


@pytest.mark.parametrize("good_writes", [0, 3, 12])
def test_one_failed_write_ends_the_build(tmp_path, monkeypatch, good_writes):
    writes = iter([*[os.writev] * good_writes, fail, *[os.writev] * 1000])
    monkeypatch.setattr(os, "writev", lambda *arguments: next(writes)(*arguments))
    with pytest.raises(StorageError, match="Input/output error"):
        datalayer.open_storage(tmp_path).submit(map(KINDS["arrays"], range(COUNT)), "data", "v1")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_factory_that_fails_leaves_no_file_open_or_stored(tmp_path):
    def records():
        yield from map(KINDS["arrays"], range(COUNT))
        assert list(tmp_path.rglob("builds/*/*.tmp"))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as _keeps_the_frames:
        datalayer.open_storage(tmp_path).submit(records(), "data", "v1")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    links = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    assert not [link for link in links if link.startswith(str(tmp_path))]
