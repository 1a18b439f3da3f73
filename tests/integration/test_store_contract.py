"""What every store promises."""

import fcntl
import multiprocessing
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from datalayer.errors import StorageError
from datalayer.stores.base import IncompleteObject
from datalayer.stores.urls import open_store


@pytest.fixture(params=["shared_fs", "s3", "gcs"])
def store(request, tmp_path):
    if request.param == "shared_fs":
        return open_store(tmp_path / "storage")
    return request.getfixturevalue(f"{request.param}_bucket").store


def noise(size_bytes, seed=0):
    return random.Random(seed).randbytes(size_bytes)


def keys(store, folder=""):
    return [entry.key for entry in store.entries(folder)]


def read_ranges(store, *ranges):
    out = bytearray(sum(size for _, _, size in ranges))
    store.read_ranges(*([each[part] for each in ranges] for part in range(3)), memoryview(out))
    return bytes(out)


def test_ranges_come_end_to_end(store):
    objects = {"a/b": noise(300_000), "a b%2F+é": noise(5_000, 1), "c": b"."}
    rng, ranges = random.Random(0), []
    for key, data in objects.items():
        store.write(key, data)
        starts = [rng.randrange(len(data)) for _ in range(20)]
        ranges += [(key, start, rng.randint(1, len(data) - start)) for start in starts]
        ranges += [(key, 0, len(data)), (key, 0, 1), (key, len(data) - 1, 1)]
    ranges.sort()
    expected = b"".join(objects[key][start : start + size] for key, start, size in ranges)
    assert {read_ranges(store, *ranges)} == {expected}
    assert read_ranges(store) == b""


@pytest.mark.parametrize("wanted", [("b", 5, 6), ("b", 10, 1), ("b", 500, 4), ("empty", 0, 1), ("no", 0, 1)])
def test_a_range_that_is_not_all_there_names_its_object(store, wanted):
    for key, data in {"a": b"whole", "b": b"0123456789", "empty": b""}.items():
        store.write(key, data)
    with pytest.raises(IncompleteObject, match=store.locate(wanted[0])) as caught:
        read_ranges(store, ("a", 1, 3), wanted)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.key, error.is_absent) == (wanted[0], wanted[0] == "no")


def test_an_empty_store_has_nothing(store, tmp_path):
    store.delete("a/b")
    assert store.read("a/b") is None
    assert store.entries("") == store.entries("a") == store.folders("") == store.folders("a") == []
    assert store.download("a/b", tmp_path / "copy") is False
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("data", [b"", b"\r\n\0\xff\r", noise(70_000)], ids=["empty", "line ends", "noise"])
def test_bytes_come_back_as_they_went_in(store, tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    store.write("written", data)
    assert store.create("created", data)
    store.upload("uploaded", tmp_path / "file")
    for key in ("written", "created", "uploaded"):
        assert store.download(key, tmp_path / key)
        assert store.read(key) == (tmp_path / key).read_bytes() == data


def test_writing_replaces_an_object_and_its_tag(store):
    store.write("a", b"one")
    [before] = store.entries("")
    assert store.entries("") == [before]
    store.write("a", b"two")
    [after] = store.entries("")
    assert (store.read("a"), after.key, after.size_bytes) == (b"two", "a", 3)
    assert after.tag != before.tag


def test_creating_works_only_where_nothing_is(store):
    assert store.create("a/b", b"one")
    assert not store.create("a/b", b"two")
    assert not store.create("a/b", b"one")
    assert store.read("a/b") == b"one"
    store.delete("a/b")
    assert store.create("a/b", b"three")
    assert keys(store) == ["a/b"]


def test_a_race_to_create_has_one_winner(store):
    start = threading.Barrier(8)

    def enter(key, runner):
        start.wait()
        return store.create(key, bytes([runner]))

    with ThreadPoolExecutor(8) as pool:
        for key in "abcde":
            won = list(pool.map(enter, [key] * 8, range(8)))
            assert won.count(True) == 1
            assert store.read(key) == bytes([won.index(True)])


def test_listings_are_sorted_and_keep_to_their_folder(store):
    for key in ("a/z", "a/m/1", "a/m-n/1", "a/b/c/d", "ab/x", "top"):
        store.write(key, b".")
    assert keys(store, "a") == ["a/b/c/d", "a/m-n/1", "a/m/1", "a/z"]
    assert store.folders("a") == ["b", "m", "m-n"]
    assert store.folders("") == ["a", "ab"]
    store.delete("a/b/c/d")
    assert store.folders("a") == ["m", "m-n"]


def test_escapes_in_keys_survive(store):
    names = sorted(["a%2Fb", "a%252Fb", "%2E.", "a%20b", "a b", "a+b", "a~b", "é"])
    for name in names:
        assert store.create(f"{name}/{name}", name.encode())
    assert store.folders("") == names
    for name in names:
        assert keys(store, name) == [f"{name}/{name}"]
        assert store.read(f"{name}/{name}") == name.encode()
        store.delete(f"{name}/{name}")
    assert keys(store) == []


def test_listings_go_on_past_a_thousand(store):
    names = [f"{number:04d}%2F" for number in range(1003)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.write(f"many/{name}/x", b"."), names))
    assert keys(store, "many") == [f"many/{name}/x" for name in names]
    assert store.folders("many") == names


def test_a_download_fills_the_file_that_the_caller_has_locked(store, tmp_path):
    store.write("a", b"short")
    path = tmp_path / "copy"
    path.write_bytes(b"something much longer")
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert store.download("a", path)
        assert held.read() == b"short"


def test_a_file_of_a_whole_shard_goes_up_and_comes_down(store, tmp_path):
    data = noise(1 << 20) * 64 + b"tail"
    (tmp_path / "file").write_bytes(data)
    store.upload("shard", tmp_path / "file")
    assert store.download("shard", tmp_path / "copy")
    same = (tmp_path / "copy").read_bytes() == data
    assert same
    store.delete("shard")


def test_sixteen_threads_download_at_once(store, tmp_path):
    names = [str(number) for number in range(16)]
    for name in names:
        store.write(name, noise(100_000, name))
    unused = pickle.loads(pickle.dumps(store))
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(lambda name: unused.download(name, tmp_path / name), names))
    assert all((tmp_path / name).read_bytes() == noise(100_000, name) for name in names)


def test_a_store_that_is_in_use_survives_a_fork(store):
    def echo(key):
        for count in range(10):
            store.write(key, b"%d" % count)
            assert store.read(key) == b"%d" % count

    assert store.create("before", b".")
    child = multiprocessing.get_context("fork").Process(target=echo, args=("child",), daemon=True)
    child.start()
    echo("parent")
    child.join()
    assert (child.exitcode, store.read("child")) == (0, b"9")


def test_a_local_path_that_cannot_be_used_is_named(store, tmp_path):
    store.write("a", b".")
    with pytest.raises(StorageError, match=r"nowhere/copy: No such file"):
        store.download("a", tmp_path / "nowhere" / "copy")
    with pytest.raises(StorageError, match="No such file"):
        store.upload("b", tmp_path / "missing")
    assert keys(store) == ["a"]
