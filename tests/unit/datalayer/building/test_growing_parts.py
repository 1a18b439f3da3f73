"""Datasets of many parts that grow, shrink and fail, against what a fresh build gives."""

import itertools
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import datalayer
from datalayer.cli import main
from datalayer.format.paths import DatasetKey
from datalayer.order.base import Span, StoredOrder
from datalayer.revisions.factory import FactoryOptions, write_options
from datalayer.revisions.listed_parts import ListedParts
from datalayer.sources.registry import open_source
from tests.support.json_values import random_records, same
from tests.support.records import read, writable

RELEASED = Path(__file__).parents[1] / "revisions/samples/fingerprint-2/storage"


class Numbers:
    """Each part is one number. A negative one is skipped with a note, and `broken` raises."""

    def __init__(self, values, broken=None):
        self.values, self.broken, self.asked = values, broken, []

    def records(self, index, note):
        if self.values[index] == self.broken:
            raise OSError("broken")
        if self.values[index] < 0:
            note(f"skipped {self.values[index]}")
            return []
        return [self.values[index]]

    def read(self, index, note):
        chunks = open_source(self.records(index, note)).chunks
        self.asked.append(self.values[index])
        return chunks


class NumbersTogether(Numbers):
    def read_together(self, indices, note):
        each = [self.records(index, lambda text, index=index: note(index, text)) for index in indices[:700]]
        self.asked += [self.values[index] for index in indices[:700]]
        values = np.array([value for records in each for value in records])
        return next(open_source(values).chunks) if len(values) else None, list(map(len, each))


def imported(storage, values, kind=NumbersTogether, broken=None, shard_size=20_000, **options):
    """`values` are by the parts' names. Gives the dataset, and the values that were read for it."""
    reader = kind([values[name] for name in sorted(values)], broken)
    parts = ListedParts(list(map(str, sorted(values))), list(map(str, reader.values)), reader, **options)
    factory = FactoryOptions(DatasetKey.of("d", 1, "train"), write_options(None, shard_size))
    return storage._answer(storage._setup.of_listed(parts, factory)), reader.asked


def assert_nothing_is_orphaned(storage, root):
    key = DatasetKey.of("d", 1, "train")
    needed = {file for found in storage._catalog.revisions(key).newest_first for file in key.files(found)}
    stored = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    assert {
        file for file in stored if not file.endswith("outcome.json") and "/manifests/" not in file
    } <= needed


def test_scattered_changes_read_only_those_parts_and_move_no_record(storage, root, tmp_path):
    rng, fresh = random.Random(1), iter(range(10**6))
    values = {rng.random(): next(fresh) for _ in range(5000)}
    stored, sides = set(), {}
    for _ in range(4):
        ref, asked = imported(storage, values)
        assert sorted(asked) == sorted(set(values.values()) - stored)
        assert read(ref) == [values[name] for name in sorted(values)]
        held_out = set(read(ref.split([0.9, 0.1])[1]))
        assert len(held_out) / len(ref) == pytest.approx(0.1, abs=0.015)
        assert all(
            sides.setdefault(name, value in held_out) == (value in held_out) for name, value in values.items()
        )
        stored, last = set(values.values()), dict(values)
        for name in rng.sample(sorted(values), 100):
            del values[name]
        for name in rng.sample(sorted(values), 100) + [rng.random() for _ in range(250)]:
            values[name] = next(fresh)
    assert ref.revision == imported(datalayer.open_storage(tmp_path / "fresh"), last)[0].revision
    assert max(path.stat().st_size for path in root.rglob("manifests/*")) < 20_000
    assert sorted(read(ref.stream(shuffle=datalayer.WindowedShuffle("100KB")))) == sorted(stored)
    assert_nothing_is_orphaned(storage, root)

    assert main(["rm", str(root), "--old-revisions", "--yes"]) == 0 == main(["verify", str(root)])
    assert_nothing_is_orphaned(storage, root)
    assert set(read(storage.fetch("d", 1).split([0.9, 0.1])[1])) == held_out
    assert main(["rm", str(root), "d", "--yes"]) == 0 and not list(root.iterdir())


def test_a_lost_table_is_named_and_its_parts_are_read_again(storage, root):
    values = dict(enumerate(range(3000)))
    ref, _ = imported(storage, values)
    for table in root.rglob("*.zst"):
        table.write_bytes(b"x")
    assert read(ref) == list(values) and main(["verify", str(root)]) == 1
    with pytest.raises(datalayer.DamagedDataError, match=r"table of parts .* is damaged"):
        ref.split([0.5, 0.5])
    assert read(imported(storage, values | {3000: 3000})[0]) == list(range(3001))


@pytest.mark.parametrize("kind", [Numbers, NumbersTogether])
def test_an_error_keeps_every_part_before_it(storage, root, kind):
    values = dict(enumerate(range(300)))
    with pytest.raises(OSError, match="broken"):
        imported(storage, values, kind, broken=295)
    del values[7]
    ref, asked = imported(storage, values | {-1: 1000}, kind)
    assert asked == [1000, *range(295, 300)] and read(ref) == [1000, *values]
    assert_nothing_is_orphaned(storage, root)


@pytest.mark.parametrize("kind", [Numbers, NumbersTogether])
def test_notes_options_and_class_names_decide_what_is_reused(storage, kind):
    values = {"a": 0, "b": -5, "c": 1}
    imported(storage, values, kind, source="here")
    ref, asked = imported(storage, values | {"d": 2}, kind, classes={"": ["x", "y", "z"]})
    assert asked == [2] and ref.spec.classes == ("x", "y", "z")
    assert list(storage._catalog.parts_of(ref.manifest).notes.values()) == [["skipped -5"]]
    assert imported(storage, values, kind, reuses_parts_with_notes=False)[1] == [-5]
    assert imported(storage, values, kind, options="other")[1] == [0, -5, 1]
    assert read(imported(storage, {}, kind, source="here")[0]) == [0, 1]


@pytest.mark.parametrize("damage", ["delete", "zero"])
def test_the_parts_of_a_damaged_shard_are_built_again(storage, root, damage):
    values = dict(enumerate(range(40)))
    ref, _ = imported(storage, values, shard_size=80)
    path = root / DatasetKey.of_manifest(ref.manifest).shard(ref.manifest.shards[1])
    path.unlink() if damage == "delete" else writable(path).write_bytes(bytes(path.stat().st_size))
    ref, asked = imported(storage, values | {40: 40}, shard_size=80)
    assert asked == [*range(10, 20), 40] and read(ref) == list(range(41))


def test_a_copied_storage_lends_its_parts(storage, root, tmp_path):
    imported(storage, {0: 0, 1: 1})
    copy = datalayer.open_storage(shutil.copytree(root, tmp_path / "copy"))
    assert imported(copy, {0: 0, 1: 1, 2: 2})[1] == [2]


def test_a_factory_that_fails_within_a_part_keeps_those_before_and_none_of_that_one(storage, root):
    calls = []

    def build(parts, failing):
        @storage.cacheable("d", 1, parts=parts, ignore="failing", shard_size=400)
        def make(part, failing):
            calls.append(part)
            yield from [part] * (500 if part == 95 else 1)
            if part == failing:
                raise ZeroDivisionError

        return make(failing)

    with pytest.raises(ZeroDivisionError):
        build(range(100), 95)
    assert read(build(range(-1, 100), None)) == [*range(-1, 95), *[95] * 500, *range(96, 100)]
    assert calls[96:] == [-1, *range(95, 100)]
    assert_nothing_is_orphaned(storage, root)


ODD_RECORDS = ['{"a": 1, "b": "x"}', '{"a": null}', '{"a": 1.5}', '{"a": "text"}', '{"a": [1]}', "{}"]


@pytest.mark.parametrize("odd", ODD_RECORDS)
def test_the_schema_narrows_when_the_only_odd_part_goes(storage, tmp_path, odd):
    def build(storage, parts):
        return storage.cacheable("d", 1, parts=parts)(lambda part: [{"n": 0} | json.loads(part)])()

    usual = ['{"a": 1}', '{"a": 2}']
    assert (
        build(storage, [odd, *usual]).spec
        != (fresh := build(datalayer.open_storage(tmp_path / "new"), usual)).spec
    )
    ref = build(storage, usual)
    assert (ref.spec, ref.revision, repr(list(ref))) == (fresh.spec, fresh.revision, repr(list(fresh)))
    assert len(build(storage, [*usual, odd, '{"a": 3}'])) == 4


class Texts(Numbers):
    def records(self, index, note):
        return list(map(json.loads, self.values[index]))


@pytest.mark.parametrize("seed", range(8))
def test_any_json_parts_may_come_and_go_and_only_new_ones_are_read(storage, seed):
    rng = random.Random(seed)
    pool = list(dict.fromkeys(map(json.dumps, random_records(rng, 12))))
    parts = {name: rng.choices(pool, k=rng.choice([1, 1, 2])) for name in range(12)}
    imported(storage, dict(list(parts.items())[:8]), Texts)
    imported(storage, parts, Texts)
    for count in (6, 3, 1):
        parts = {name: parts[name] for name in sorted(rng.sample(sorted(parts), count))}
        ref, asked = imported(storage, parts, Texts)
        assert not asked and same(list(ref), [json.loads(text) for part in parts.values() for text in part])


def test_parts_of_the_first_release_keep_their_values_and_sides_when_a_new_one_widens_them(root, tmp_path):
    def build(storage, parts):
        return storage.cacheable("parts", 1, parts=parts)(lambda part: [{"n": 0.5, "new": 1}])()

    storage = datalayer.open_storage(shutil.copytree(RELEASED, root))
    parts, old = [0, ("a", 1), {"day": 2}], storage.fetch("parts", 1)
    # The sample's own factory never widens, so its manifest is made out to be this one's.
    ours = build(datalayer.open_storage(tmp_path / "other"), parts).manifest
    (path,) = root.glob("parts/1/train/manifests/*")
    path.write_bytes(old.manifest.model_copy(update={"fingerprint": ours.fingerprint}).to_bytes())
    for more in ([7], [8, 7]):
        ref = build(storage, more + parts)
        assert list(ref)[len(more) :] == [{"new": None, **record} for record in old]
        sides = [[row["n"] for row in each.split([0.5, 0.5])[0] if row["user"] == ""] for each in (old, ref)]
        assert sides[0] == sides[1] and set(old.manifest.shards) < set(ref.manifest.shards)


def test_a_stream_through_a_grown_dataset_looks_ahead_to_whole_shards(storage):
    values = {name: name for name in range(0, 4000, 2)}
    imported(storage, values, shard_size=1600)
    ref, _ = imported(storage, values | {name: name for name in range(1, 4000, 40)}, shard_size=1600)
    now, following = StoredOrder(len(ref)).shards_around(ref.source.footprint.record_map, Span(0, None), 0)
    assert now == [0] and following[:3] == [1, 2, 3]


def test_endless_parts_are_refused(storage):
    with pytest.raises(datalayer.DataLayerError, match="limit of 10,000,000"):
        storage.cacheable("d", 1, parts=itertools.repeat(1))
