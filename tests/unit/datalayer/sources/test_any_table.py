"""Tables of random types come back as `to_pylist` gives them, wherever batches, shards and parts end."""

import datetime
import decimal
import importlib.util
import itertools
import random
import uuid

import numpy as np
import pytest

from datalayer import Ragged
from datalayer.records.objects import pack

if importlib.util.find_spec("tensorflow_estimator"):
    pytest.skip("the Estimator environment has no pyarrow", allow_module_level=True)
pa = importlib.import_module("pyarrow")
packed = importlib.import_module("datalayer.sources.arrow_packing").packed

ROWS = 24
MOMENT = datetime.datetime(2021, 3, 4, 5, 6, 7, 8)
BORDERS = [
    sign * 2**bits + step for bits in (0, 5, 7, 8, 15, 16, 31, 32) for sign in (1, -1) for step in (-1, 0)
]
TEXTS = ["", "é\0", "x" * 31, "x" * 32, "x" * 256]
JSON_LEAVES = [
    (pa.bool_(), [True, False]),
    (pa.int8(), [-128, 0, 127]),
    (pa.int64(), [-(2**63), 2**63 - 1, *BORDERS]),
    (pa.uint64(), [0, 200, 2**32, 2**64 - 1]),
    (pa.float32(), [-0.5, float("inf")]),
    (pa.float64(), [0.1, 1e300]),
    (pa.string(), TEXTS),
    (pa.string_view(), TEXTS),
    (pa.large_binary(), [b"", b"\xff\0", b"y" * 256]),
    (pa.binary(2), [b"\0\0", b"ab"]),
    (pa.null(), [None]),
]
LEAVES = [
    *JSON_LEAVES,
    (pa.timestamp("us"), [MOMENT]),
    (pa.date32(), [MOMENT.date(), datetime.date(1900, 1, 1)]),
    (pa.duration("ms"), [datetime.timedelta(days=-2, milliseconds=1)]),
    (pa.time64("ns"), [MOMENT.time()]),
    (pa.time32("s"), [datetime.time(23, 59, 59)]),
    (pa.decimal128(30, 2), [decimal.Decimal("-0.10"), decimal.Decimal("1234567890123456789012345.67")]),
    (pa.month_day_nano_interval(), [(1, -2, 3)]),
    (pa.uuid(), [uuid.UUID(int=7).bytes]),
    (pa.json_(), ['{"a": 1}']),
    (pa.bool8(), [0, 2]),
]
PLAIN = ["list", "list", "struct", "struct", "large list", "list view", "fixed list"]
KINDS = [*PLAIN, "map", "dictionary", "runs", "dense union", "sparse union"]


def random_array(rng, count, depth, leaves=LEAVES, kinds=KINDS):
    """Its nulls are few, so that most batches have none. Null lists and structs have values beneath them."""
    rate = rng.choice([0, 0, 0.05, 0.3])
    is_null = [rng.random() < rate for _ in range(count)]
    mask = pa.array(is_null, pa.bool_())
    kind = rng.choice(["leaf", "leaf", *kinds]) if depth else "leaf"

    def child(size):
        return random_array(rng, size + 1, depth - 1, leaves, kinds)[1:]

    if kind == "leaf":
        type_, values = rng.choice(leaves)
        return pa.array([None if null else rng.choice(values) for null in is_null], type_)
    if kind == "struct":
        names = ["a", "b.c"][: rng.randint(1, 2)]
        return pa.StructArray.from_arrays([child(count) for _ in names], names, mask=mask)
    if kind == "fixed list":
        return pa.FixedSizeListArray.from_arrays(child(2 * count), 2, mask=mask)
    if kind == "dictionary":
        indices = pa.array([None if null else rng.randrange(3) for null in is_null], pa.int8())
        return pa.DictionaryArray.from_arrays(indices, random_array(rng, 3, 0))
    if kind == "runs":
        ends = sorted({*rng.sample(range(1, count + 1), count // 2), count} - {0})
        return pa.RunEndEncodedArray.from_arrays(
            pa.array(ends, pa.int32()), random_array(rng, len(ends), 0, JSON_LEAVES)
        )
    if kind.endswith("union"):
        codes = pa.array([rng.randrange(2) for _ in is_null], pa.int8())
        members = [child(count), child(count)]
        if kind == "sparse union":
            return pa.UnionArray.from_sparse(codes, members)
        return pa.UnionArray.from_dense(codes, pa.array(range(count), pa.int32()), members)
    choices = rng.choice([[0, 1, 3], [2], [2] * 20 + [0], [0] * 8 + [1]])
    sizes = [rng.choice(choices) for _ in is_null]
    offsets, items = np.cumsum([0, *sizes]), child(sum(sizes))
    if kind == "list view":
        starts, sizes = (pa.array(each[::-1], pa.int32()) for each in (offsets[:-1].tolist(), sizes))
        return pa.ListViewArray.from_arrays(starts, sizes, items, mask=mask)
    if kind == "map":
        keys = pa.array([rng.choice("ab") for _ in range(len(items))], pa.string())
        return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, items, mask=mask)
    return (pa.ListArray if kind == "list" else pa.LargeListArray).from_arrays(offsets, items, mask=mask)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Ragged):
        return value.to_list()
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def in_the_form_of(spec, value):
    """Where the spec has a dict for a list of structs, the lists move inside it."""

    def member(value, key):
        return [member(item, key) for item in value] if isinstance(value, list) else value[key]

    if value is None or not isinstance(spec, dict):
        return plain(value)
    return {key: in_the_form_of(inner, member(value, key)) for key, inner in spec.items()}


@pytest.mark.parametrize("seed", range(8))
def test_any_table_comes_back_in_one_form_however_it_is_cut(storage, seed):
    rng = random.Random(seed)
    table = pa.table({f"c{number}": random_array(rng, ROWS, number % 4) for number in range(12)})
    cuts = [0, *sorted(rng.sample(range(1, ROWS), 3)), ROWS]
    pieces = [table[low:high] for low, high in itertools.pairwise(cuts)]

    @storage.cacheable("parts", 1, parts=range(4))
    def in_parts(number):
        return pieces[number]

    whole = storage.submit(table, "whole", 1)
    expected = [in_the_form_of(whole.spec, row) for row in table.to_pylist()]
    for ref in whole, storage.submit(iter(pieces), "batches", 1, shard_size=1500), in_parts():
        assert ref.spec == whole.spec
        assert [plain(record) for record in ref.stream()] == expected


@pytest.mark.parametrize("seed", range(2))
def test_a_column_is_packed_as_its_python_values_would_be(seed):
    rng = random.Random(seed)
    arrays = [random_array(rng, ROWS, 3, JSON_LEAVES, PLAIN) for _ in range(20)]
    sizes = [15, 16, 2**16 - 1, 2**16]
    arrays += [
        pa.array(BORDERS),
        pa.array(["x" * size for size in sizes]),
        pa.array([[0] * size for size in sizes]),
    ]
    for array in arrays:
        assert packed(array, "c").to_pylist() == list(map(pack, array.to_pylist()))
