import collections
import dataclasses
import functools
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import datalayer
from datalayer.building.removal import remove
from datalayer.building.spark_uploads import Uploads
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import encode_shard
from datalayer.records.encoder import Encoder
from datalayer.revisions.drift.tokens import token
from datalayer.revisions.pins import Pins
from datalayer.revisions.settings import Scope, Settings
from datalayer.stores.shared_fs import SharedFsStore
from tests.support.records import read


def test_arguments_select_the_revision_however_they_are_passed(storage):
    runs = []

    @storage.cacheable("d", 1, ignore=["workers"])
    def make(client, count, step=1, workers=1):
        runs.append((count, step))
        return range(0, count, step)

    refs = [make(object(), 4), make(object(), 4, 2), make(object(), step=1, count=4, workers=8)]
    assert runs == [(4, 1), (4, 2)]
    assert list(map(read, refs)) == [[0, 1, 2, 3], [0, 2], [0, 1, 2, 3]]
    assert storage.fetch("d", 1).revision == refs[1].revision
    assert read(storage.fetch("d", 1, revision=refs[0].revision)) == [0, 1, 2, 3]


def test_different_values_have_different_tokens():
    size = dataclasses.make_dataclass("Size", ["pixels"])
    values = [1, 1.0, True, "1", b"1", None, [1], [[1]], {1}, {1: 1}, {"1": 1}, size(1), size(2), range(1)]
    values += [np.zeros(2), np.zeros((1, 2)), np.zeros(2, int), np.eye(2), len, max, lambda x: x + 1]
    values += [lambda x: x + 2, ["a", "b"], ["ab"], Path("a"), pow, math.pow, {1: 1}.get, {1: 2}.get]
    values += [
        lambda r: [x + 1 for x in r],
        lambda r: [x * 9 for x in r],
        collections.deque([2]),
        {3: 1}.keys(),
    ]
    values += [functools.cache(lambda: 1), functools.cache(lambda: 2), *(lambda *, k=k: k for k in (1, 2))]
    values += [np.ma.array([1], mask=[flag]) for flag in (True, False)]
    values += [collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)]
    tokens = list(map(token, values))
    assert None not in tokens and len(set(tokens)) == len(values)


def test_data_that_cannot_select_a_revision_is_refused(storage):
    make = storage.cacheable("d", 1, ignore="log")(lambda rows, client, log: list(rows))
    with pytest.raises(datalayer.DataLayerError, match=r"'rows' holds a list_iterator.*ignore='rows'"):
        make(iter([1]), object(), iter([]))
    ref = storage.submit(range(4), "e", 1)
    assert [read(make(ref.stream(rank=rank, world_size=2), 0, 0)) for rank in (0, 1)] == [[0, 2], [1, 3]]


def test_no_text_argument_reaches_the_manifest(storage, root):
    storage.cacheable("d", 1)(lambda password: [1])("hunter2")
    assert "hunter2" not in next(root.rglob("000001.json")).read_text()


def run_with(storage, values, factory, pins=None):
    settings = Settings(values)
    view = settings.view()
    return storage.within(Scope(settings, pins)).cacheable("d", 1)(lambda: factory(view))()


@pytest.mark.parametrize(
    "size_of",
    [
        lambda view: view["data"]["size"],
        lambda view: view["data"].get("size"),
        lambda view: dict(view["data"])["size"],
        lambda view: (lambda size: size)(**view["data"]),
        lambda view: json.loads(json.dumps(view["data"]))["size"],
        lambda view: view.copy()["data"]["size"],
    ],
)
def test_only_the_settings_that_the_factory_read_select_the_revision(storage, size_of):
    runs = []

    def factory(view):
        runs.append(1)
        yield from range(size_of(view))

    trials = [{"rate": rate, "data": {"size": size}} for rate, size in [(1, 2), (2, 2), (2, 3), (3, 2)]]
    assert [len(run_with(storage, values, factory)) for values in trials] == [2, 2, 3, 2]
    assert len(runs) == 2


def test_a_setting_that_was_absent_counts(storage):
    lengths = [
        len(run_with(storage, values, lambda view: range(view.get("n", 1)))) for values in ({}, {"n": 2})
    ]
    assert lengths == [1, 2]


def test_a_factory_depends_on_the_settings_of_a_cached_one_that_it_calls(storage):
    def outer_length(size):
        settings = Settings({"size": size})
        scoped = storage.within(Scope(settings))
        inner = scoped.cacheable("inner", 1)(lambda: range(settings.read("size")))
        inner()
        return len(scoped.cacheable("outer", 1)(lambda: list(inner()))())

    assert [outer_length(2), outer_length(3)] == [2, 3]


def test_a_pinned_revision_is_never_swapped_for_other_records(storage, root, tmp_path):
    pins = Pins(SharedFsStore(tmp_path / "pins"))
    first = run_with(storage, {}, lambda view: [1], pins)
    shutil.rmtree(root)
    assert storage.submit([2], "d", 1).revision != first.revision
    with pytest.raises(datalayer.DatasetNotFoundError, match=first.revision):
        run_with(storage, {}, lambda view: [2], pins)


def test_a_stream_as_an_argument_stands_for_the_records_that_it_gives(storage):
    ref = storage.submit(range(100), "d", 1, shard_size=80)
    options = [{}, {"shuffle": True}, {"shuffle": True, "seed": 1}, {"start": 1}, {"with_position": True}]
    options += [{"shuffle": datalayer.WindowedShuffle(window, lanes=1)} for window in (50_000, 100_000)]
    first, again = ([token(ref.stream(**each)) for each in options] for _ in range(2))
    assert first == again and len(set(first)) == len(options)


def test_a_group_fetches_the_revision_that_its_first_member_got(storage, root, tmp_path):
    def fetched_in_group():
        return storage.within(Scope(pins=Pins(SharedFsStore(tmp_path / "pins")))).fetch("d", 1)

    make = storage.cacheable("d", 1)(lambda count: range(count))
    with pytest.raises(datalayer.DatasetNotFoundError):
        fetched_in_group()
    first = make(2)
    assert len(fetched_in_group()) == 2
    make(3)
    assert (len(fetched_in_group()), len(storage.fetch("d", 1))) == (2, 3)
    shutil.rmtree(root)
    make(3)
    with pytest.raises(datalayer.DatasetNotFoundError, match=f"experiment uses revision {first.revision}"):
        fetched_in_group()


def test_names_neither_collide_nor_escape(storage, root):
    keys = [
        ("a/b", "c"),
        ("a", "b/c"),
        ("..", ".."),
        ("mnist_v1", "2"),
        ("mnist", "v1_2"),
        ("%2E.", ".."),
        ("é", " "),
    ]
    for number, key in enumerate(keys):
        storage.submit([number], *key)
    storage.submit([99], *keys[0], split="validation")
    assert [storage.fetch(*key)[0] for key in keys] == list(range(len(keys)))
    assert [path.name for path in root.parent.iterdir()] == ["storage"]


def test_a_missing_dataset_lists_those_that_exist(storage):
    storage.submit([1], "mnist", "v1")
    with pytest.raises(
        datalayer.DatasetNotFoundError, match=r"(?s)no dataset 'minst'.*'mnist', version 'v1'"
    ):
        storage.fetch("minst", "v1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda storage: storage.submit([1], "d", 1, shuffle=True), "no option 'shuffle'"),
        (lambda storage: storage.cacheable("", 1), "name must be text"),
        (lambda storage: storage.cacheable("d" * 300, 1), "shorter"),
        (lambda storage: storage.cacheable("d", None), "version must be text"),
        (lambda storage: storage.cacheable("d", 1, compression="gzip"), "zstd"),
        (lambda storage: storage.cacheable("d", 1, shard_size="big"), "50GiB"),
        (lambda storage: storage.cacheable("d", 1)([1, 2]), "needs a function"),
        (lambda storage: storage.cacheable("d", 1, ignore=["cuont"])(lambda count: []), "'count'"),
    ],
)
def test_a_mistake_in_the_decorator_is_explained(storage, call, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        call(storage)


def test_removal_takes_the_notes_of_a_spark_build_whose_driver_died(storage, root):
    shard = storage.submit(range(3), "d", 1).manifest.shards[0]
    key, catalog = DatasetKey.of("d", 1, "train"), storage._catalog
    uploads = Uploads(catalog.store, key, shard.build)
    uploads.open()
    uploads.put(encode_shard(list(Encoder().encode_records([7])), compress=False))
    remove(catalog, key)
    assert [path for path in root.rglob("*") if path.is_file()] == []
