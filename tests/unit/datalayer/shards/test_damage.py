import json
import os
import random
import time

import numpy as np
import pytest

import datalayer
from datalayer.format import manifest
from tests.support.records import assert_same, read, writable

RECORDS = tuple((n, "x" * n, np.full((n % 3, 2), n)) for n in range(40))


@pytest.fixture
def advance_clock(monkeypatch):
    """`advance_clock(seconds)` moves the wall clock and the monotonic clock forward."""

    def advance(seconds):
        time_ns, monotonic = time.time_ns, time.monotonic
        monkeypatch.setattr(time, "time_ns", lambda: time_ns() + seconds * 10**9)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + seconds)

    return advance


def flip(path, offset):
    stat = path.stat()
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    while path.stat().st_ctime_ns == stat.st_ctime_ns:  # The file system's own clock ticks coarsely.
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("already_open", [False, True])
@pytest.mark.parametrize("damage", [lambda path: flip(path, 9000), lambda path: os.truncate(path, 4096)])
def test_a_damaged_shard_is_named_with_a_remedy(storage, root, advance_clock, damage, already_open):
    ref = storage.submit(range(5000), "d", 1)
    advance_clock(3)
    assert ref[0] == 0
    (path,) = root.rglob("*.mdb")
    damage(writable(path))
    with pytest.raises(datalayer.DamagedDataError, match="datalayer rm") as caught:
        read(ref if already_open else storage.fetch("d", 1))
    assert str(path) in str(caught.value)


def test_damage_between_two_batches_is_noticed_in_any_of_many_shards(storage, root, advance_clock):
    batches = storage.submit(range(2000), "d", 1, shard_size=160).stream(shuffle=True).batches(500)
    next(batches), next(batches)
    os.truncate(writable(sorted(root.rglob("*.mdb"))[57]), 0)
    advance_clock(2)
    with pytest.raises(datalayer.DamagedDataError):
        next(batches)


@pytest.mark.parametrize("shard_size", ["1MB", 160])
def test_the_very_next_batch_after_a_write_to_a_mapped_shard_is_checked(
    storage, root, monkeypatch, shard_size
):
    ref = storage.submit(range(2000), "d", 1, shard_size=shard_size)
    assert read(ref) == list(range(2000))
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    batches = ref.stream(shuffle=True).batches(100)
    next(batches), next(batches)
    for path in root.rglob("*.mdb"):
        with writable(path).open("r+b") as file:
            file.write(b"\xff" * path.stat().st_size)
    with pytest.raises(datalayer.DamagedDataError):
        next(batches)


def test_a_missing_shard_is_named(storage, root):
    ref = storage.submit(range(5), "d", 1)
    (path,) = root.rglob("*.mdb")
    path.unlink()
    with pytest.raises(datalayer.DamagedDataError, match=f"{path.name}.*missing"):
        ref[0]


def test_a_passed_check_is_remembered(storage, advance_clock, monkeypatch):
    storage.submit(range(5), "d", 1)
    advance_clock(3)
    offsets, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *call: offsets.append(call[2]) or preadv(*call))
    assert [storage.fetch("d", 1)[2] for _ in range(3)] == [2, 2, 2]
    assert offsets.count(0) == 1, "the file was read through once"


@pytest.mark.parametrize("pattern", ["000001.json", "*.mdb"])
def test_fuzzed_bytes_give_our_own_error_or_the_right_data(storage, root, pattern):
    storage.submit(RECORDS, "d", 1, compression="zstd")
    (path,) = root.rglob(pattern)
    original, chance, errors = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        data, place = bytearray(original), chance.randrange(len(original))
        noise = chance.randbytes(chance.choice([0, 1, 1, 8]))
        data[place : place + chance.choice([0, 1, len(noise), len(data)])] = noise
        writable(path).write_bytes(data)
        try:
            assert_same(tuple(datalayer.open_storage(root).fetch("d", 1)), RECORDS)
        except datalayer.DataLayerError:
            errors += 1
    assert errors > 200


def edit_manifest(root, edit):
    """As somebody would who knows how to make the checksum fit."""
    (path,) = root.rglob("000001.json")
    content = json.loads(path.read_text())
    del content["checksum"]
    edit(content)
    path.write_text(json.dumps({**content, "checksum": manifest._checksum(content)}))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: content.update(format_version=3), "format version 3.*Upgrade"),
        (lambda content: content.update(order_version=2), "order version 2.*Upgrade"),
        (lambda content: content.update(features=["sideways"]), "'sideways'.*Upgrade"),
        (lambda content: content.update(name="other"), "belongs to dataset 'other'"),
        (lambda content: content["shards"][0].__setitem__(0, "../../../../etc"), "damaged"),
        (lambda content: content["shards"][0].__setitem__(3, 10**9), "other records"),
        (lambda content: content["record"]["fields"][0].update(dtype="object"), "damaged"),
        (lambda content: content["record"]["fields"][0].update(dtype="complex128"), "wrong size"),
        (lambda content: content.update(common_shapes=[[], None, [10**6, 2]]), "wrong size"),
    ],
)
def test_a_manifest_is_not_taken_on_trust(storage, root, edit, message):
    storage.submit(RECORDS, "d", 1)
    edit_manifest(root, edit)
    with pytest.raises(datalayer.DataLayerError, match=message):
        datalayer.open_storage(root).fetch("d", 1)[0]
