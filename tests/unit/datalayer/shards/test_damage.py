import json
import os
import random
import time

import numpy as np
import pytest

import datalayer
from datalayer.format import manifest
from datalayer.shards import integrity
from tests.support.records import assert_same, read

RECORDS = tuple((n, "x" * n, np.full((n % 3, 2), n)) for n in range(40))


def flip(path, offset):
    stat = path.stat()
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("already_open", [False, True])
@pytest.mark.parametrize("damage", [lambda path: flip(path, 9000), lambda path: os.truncate(path, 4096)])
def test_a_damaged_shard_is_named_with_a_remedy(storage, root, damage, already_open):
    ref = storage.submit(range(5000), "d", 1)
    time.sleep(0.03)
    assert ref[0] == 0
    (path,) = root.rglob("*.mdb")
    damage(path)
    with pytest.raises(datalayer.DamagedDataError, match="datalayer rm") as caught:
        read(ref if already_open else storage.fetch("d", 1))
    assert str(path) in str(caught.value)


def test_damage_between_two_batches_is_noticed_in_any_of_many_shards(storage, root):
    batches = storage.submit(range(2000), "d", 1, shard_size=160).stream(shuffle=True).batches(500)
    next(batches), next(batches)
    os.truncate(sorted(root.rglob("*.mdb"))[57], 0)
    time.sleep(2)
    with pytest.raises(datalayer.DamagedDataError):
        next(batches)


def test_a_missing_shard_is_named(storage, root):
    ref = storage.submit(range(5), "d", 1)
    (path,) = root.rglob("*.mdb")
    path.unlink()
    with pytest.raises(datalayer.DamagedDataError, match=f"{path.name}.*missing"):
        ref[0]


def test_a_passed_check_is_remembered(storage, monkeypatch):
    storage.submit(range(5), "d", 1)
    time.sleep(0.03)
    digested, digest_of = [], integrity.digest_of
    monkeypatch.setattr(integrity, "digest_of", lambda file: digested.append(file) or digest_of(file))
    assert [storage.fetch("d", 1)[2] for _ in range(3)] == [2, 2, 2]
    assert len(digested) == 1


@pytest.mark.parametrize("pattern", ["000001.json", "*.mdb"])
def test_fuzzed_bytes_give_our_own_error_or_the_right_data(storage, root, pattern):
    storage.submit(RECORDS, "d", 1, compression="zstd")
    (path,) = root.rglob(pattern)
    original, chance, errors = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        data, place = bytearray(original), chance.randrange(len(original))
        noise = chance.randbytes(chance.choice([0, 1, 1, 8]))
        data[place : place + chance.choice([0, 1, len(noise), len(data)])] = noise
        path.write_bytes(data)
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
        (lambda content: content.update(format_version=2), "format version 2.*Upgrade"),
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
