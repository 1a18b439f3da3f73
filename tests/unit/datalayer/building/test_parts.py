import json
import os

import numpy as np
import pytest

import datalayer
from datalayer.cli import main
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import assert_same, read


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    for number in range(20):
        (folder / f"{number:02}").write_text(str(100 * number))
    return folder


def from_files(storage, folder, calls, **options):
    @storage.cacheable("d", 1, parts=sorted(map(str, folder.iterdir())), sources=[folder], **options)
    def make(path):
        calls.append(os.path.basename(path))
        with open(path) as file:
            first = int(file.read())
        return range(first, first + 10)

    return make()


def expected(folder):
    return [int(path.read_text()) + more for path in sorted(folder.iterdir()) for more in range(10)]


@pytest.mark.parametrize("shard_size", [48, 1000, 10**6])
def test_a_new_revision_builds_only_new_and_changed_parts(storage, root, files, shard_size, caplog, tmp_path):
    calls, before = [], expected(files)
    old = from_files(storage, files, calls, shard_size=shard_size)
    assert len(calls) == 20
    (files / "07").write_text("77777")
    (files / "20").write_text("5")
    (files / "03").unlink()
    new = from_files(storage, files, calls, shard_size=shard_size)
    assert calls[20:] == ["07", "20"]
    assert read(new) == expected(files) and read(old) == before
    assert sum(shard.records for shard in set(new.manifest.shards) - set(old.manifest.shards)) == 20
    assert from_files(storage, files, calls).revision == new.revision and len(calls) == 22
    assert from_files(datalayer.open_storage(tmp_path / "fresh"), files, []).revision == new.revision
    assert "WARNING" not in caplog.text and not list(root.rglob("receipts"))

    assert main(["rm", str(root), "--old-revisions", "--keep", "2", "--yes"]) == 0
    assert storage.fetch("d", 1, revision=old.revision)[0] == 0
    assert main(["rm", str(root), "--old-revisions", "--yes"]) == 0
    assert read(datalayer.open_storage(root).fetch("d", 1)) == expected(files)
    assert len(list(root.rglob("*.mdb"))) == len(new.manifest.shards)
    assert len(list(root.rglob("manifests/*"))) == 1


def test_parts_that_differ_only_in_order_or_in_a_file_inside_them_are_told_apart(storage, files):
    parts = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, (1, 2), [1, 2]]
    assert list(storage.cacheable("e", 1, parts=parts)(lambda part: [repr(part)])()) == list(map(repr, parts))
    make = storage.cacheable("d", 1, parts=[(files / "01", 0)])(lambda part: [part[0].read_text()])
    assert list(make()) == ["100"]
    (files / "01").write_text("7")
    assert list(make()) == ["7"]


def test_thousands_of_tiny_parts_make_one_shard(storage, root):
    ref = storage.cacheable("d", 1, parts=range(2000))(lambda part, step: [part * step] * (part % 3))(2)
    assert read(ref) == [part * 2 for part in range(2000) for _ in range(part % 3)]
    assert len(list(root.rglob("*.mdb"))) == 1


def test_parts_may_differ_in_shape_and_repeat(storage):
    def records(size):
        return [{"x": np.full((size, 2), size), "v": np.arange(size), "s": "é" * size}] * 2

    for parts in ([2], [2, 1, 2, 3], [3, 2]):
        ref = storage.cacheable("d", 1, parts=parts, compression="zstd")(records)()
        assert_same(tuple(ref), tuple(record for part in parts for record in records(part)))


@pytest.mark.parametrize(
    ("parts", "factory", "message"),
    [
        (["a", b"b"], lambda part: [part], "part 1: the value: Field.'bytes'"),
        ([1, 2], lambda part: [(1,) * part], "part 1.*same structure"),
        ([1, 2], lambda part: [1, object()][:part], "part 1: record 1"),
        ([1, 2], lambda part: [], "no part has a record"),
        ([1], lambda: [1], "first argument is the part"),
        ([], list, "empty"),
        ("*.csv", list, "must be a list"),
        ([object()], list, "Part 0"),
    ],
)
def test_parts_that_do_not_fit_are_named(storage, root, parts, factory, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        storage.cacheable("d", 1, parts=parts)(factory)()
    assert not list(root.rglob("manifests"))


@pytest.mark.parametrize("on_change", [None, "warn"])
def test_parts_of_old_and_new_code_are_never_mixed(storage, on_change):
    def build(parts, factor, on_change):
        make = storage.cacheable("d", 1, parts=parts, on_change=on_change)(lambda part: [part * factor])
        return read(make())

    assert build([1], 10, on_change) == [10]
    with pytest.raises(datalayer.DriftError):
        build([1, 2], 100, "error")
    assert build([1, 2], 100, on_change) == [100, 200]
    assert build([1, 2, 3], 10, on_change) == [10, 20, 30]


def test_a_search_stays_on_its_revision_when_files_come_and_go(storage, files, tmp_path):
    now_ns = max(path.stat().st_ctime_ns for path in files.iterdir())
    search = storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins"), clock_ns=lambda: now_ns)))
    first = from_files(search, files, [])
    (files / "07").write_text("77777")
    (files / "20").write_text("5")
    (files / "03").unlink()
    assert from_files(storage, files, []).revision != first.revision == from_files(search, files, []).revision


def test_a_trial_that_asks_for_other_parts_gets_them(storage, files, tmp_path):
    long_after_the_files = Pins(SharedFsStore(tmp_path / "pins"), clock_ns=lambda: 2**62)
    search = storage.within(Scope(pins=long_after_the_files))
    for listed in (sorted(files.iterdir()), [1, 2, 3]):
        lengths = [len(search.cacheable("d", 1, parts=listed[:n])(lambda part: [0])()) for n in (2, 3, 1)]
        assert lengths == [2, 3, 1]


def test_info_counts_the_parts(storage, root, files, capsys):
    from_files(storage, files, [])
    capsys.readouterr()
    main(["info", str(root), "--json"])
    (row,) = json.loads(capsys.readouterr().out)
    assert row["parts"] == 20 and row["not_fingerprinted"] == ["calls, which the factory changes"]
