"""Nulls, unusual types and tables in pieces, from Arrow, pandas and Hugging Face."""

import datetime
import importlib.util
import io
from decimal import Decimal

import numpy as np
import pytest

import datalayer
from datalayer import Field
from datalayer.errors import RecordError
from datalayer.sources.registry import open_source

if importlib.util.find_spec("tensorflow_estimator"):
    pytest.skip("the Estimator environment has none of these libraries", allow_module_level=True)
datasets, pd, pa, pq, ds = map(
    importlib.import_module, ["datasets", "pandas", "pyarrow", "pyarrow.parquet", "pyarrow.dataset"]
)
file_chunks = importlib.import_module("datalayer.sources.arrow").file_chunks

DAY, NOON = datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)
NANO = pd.Timestamp("2020-01-01 00:00:00.000000001")
CHATS = [
    {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]},
    {"messages": []},
    {"messages": [{"role": "assistant", "content": None}]},
    {"messages": None},
]


def objects(*values):
    return pd.Series(list(values), dtype=object)


def plain(value):
    """Python's values, except for times, which would lose their nanoseconds."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "Mm"
    return value.tolist() if is_numpy else value


def rows_of(ref):
    return list(map(plain, ref.stream()))


# For each column: its values, the dtype of its field, and what comes back.
ARROW = {
    "int": (pa.array([1, None], pa.int8()), "int8", [1, None]),
    "half": (pa.array(np.array([1.5, 0], "float16"), mask=np.array([False, True])), "float16", [1.5, None]),
    "typed nulls": (pa.nulls(2, pa.int32()), "int32", [None, None]),
    "nulls": (pa.nulls(2), "null", [None, None]),
    "list": (pa.array([[1, 2], None]), "int64", [[1, 2], None]),
    "dictionary": (pa.DictionaryArray.from_arrays([0, 1], ["x", None]), "str", ["x", None]),
    "empty struct": (pa.array([{}, None], pa.struct([])), "object", [{}, None]),
    "nanoseconds": (
        pa.array([[1, None], []], pa.list_(pa.timestamp("ns", "Asia/Tokyo"))),
        "object",
        [[np.datetime64(1, "ns"), None], []],
    ),
    "permuted tensor": (
        pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=[1, 0]),
            pa.array([None, list(range(6))], pa.list_(pa.int8(), 6)),
        ),
        "int8",
        [None, [[0, 3], [1, 4], [2, 5]]],
    ),
}
PANDAS = {
    "text": (pd.Series(["x", np.nan]), "str", ["x", None]),
    "object text": (objects("x", np.nan), "str", ["x", None]),
    "object floats": (objects(None, np.nan), "float64", [None, np.nan]),
    "nullable": (pd.array([2**64 - 1, None], "UInt64"), "uint64", [2**64 - 1, None]),
    "boolean": (pd.array([None, True], "boolean"), "bool", [None, True]),
    "time": (pd.Series([NANO, pd.NaT]), "datetime64[ns]", [NANO.to_numpy(), None]),
    "object time": (objects(pd.NaT, NANO), "datetime64[ns]", [None, NANO.to_numpy()]),
    "categorical": (pd.Categorical(["x", None]), "str", ["x", None]),
    "mixed categorical": (pd.Categorical(["x", 1]), "object", ["x", 1]),
    "period": (pd.PeriodIndex(["2020Q1", None], freq="Q"), "str", ["2020Q1", None]),
    "sparse": (pd.arrays.SparseArray([0, 3]), "int64", [0, 3]),
    "complex": (np.array([1j, 2]), "complex128", [1j, 2 + 0j]),
    "decimal": (objects(Decimal("0.10"), pd.NA), "object", [Decimal("0.10"), None]),
    "nan in a list": (objects([np.nan], None), "float64", [[np.nan], None]),
    "NA in a list": (objects([1, pd.NA], [2]), "object", [[1, None], [2]]),
    "big": (objects(2**70, 0.5), "object", [2**70, 0.5]),
    "true among floats": (objects([0.5, True], [1.5]), "object", [[0.5, True], [1.5]]),
    "text among bytes": (objects([b"x", "y"], []), "object", [[b"x", "y"], []]),
    "time among dates": (objects(DAY, NOON), "object", [DAY, NOON]),
    "mixed dicts": (objects([{"a": 1}], [{"a": "x"}]), "object", [[{"a": 1}], [{"a": "x"}]]),
    "images": (objects(None, np.ones((1, 2), "uint8")), "uint8", [None, [[1, 1]]]),
}


@pytest.mark.parametrize(("make", "columns"), [(pa.table, ARROW), (pd.DataFrame, PANDAS)])
def test_each_value_comes_back_exactly(storage, make, columns):
    ref = storage.submit(make({name: values for name, (values, _, _) in columns.items()}), "table", 1)
    rows = rows_of(ref)
    found = {name: (ref.spec[name].dtype, repr([row[name] for row in rows])) for name in columns}
    assert found == {name: (dtype, repr(expected)) for name, (_, dtype, expected) in columns.items()}


def test_nullable_numbers_are_a_masked_array_and_the_same_revision_as_from_python(storage):
    rows = [{"n": 1, "s": {"t": "x"}}, {"n": None, "s": None}, {"n": 3, "s": {"t": None}}]
    ref = storage.submit(pa.Table.from_pylist(rows), "table", 1)
    assert next(iter(ref.stream().batches(3)))["n"].tolist() == [1, None, 3]
    assert rows_of(ref) == rows
    assert ref.revision == storage.submit(rows, "rows", 1).revision


def test_nulls_among_large_arrays_are_encoded_a_few_at_a_time():
    rows = [np.ones(2**20, "uint8"), *[None] * 200]
    chunks = list(open_source(pa.table({"a": pa.array(rows, pa.list_(pa.uint8()))})).chunks)
    assert sum(map(len, chunks)) == 201
    assert max(len(chunk.columns[0].data) for chunk in chunks) <= 2**25


@pytest.mark.parametrize(
    "make",
    [
        pa.Table.from_pylist,
        lambda rows: pa.Table.from_pylist(rows).to_reader(1),
        pd.DataFrame,
        datasets.Dataset.from_list,
        lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
    ],
)
def test_chats_with_nulls_are_lists_of_dicts(storage, make):
    assert list(storage.submit(make(CHATS), "chats", 1, shard_size=10).stream()) == CHATS


def test_an_imported_list_of_structs_is_an_object_even_without_nulls():
    (chunk,) = file_chunks([pa.Table.from_pylist(CHATS[:2])])
    assert chunk.shaped_schema.schema.spec == {"messages": Field("object")}


def test_imported_text_that_is_not_utf8_is_refused():
    table = pa.table({"a": pa.array([b"x", b"\xe9"]).view(pa.string())})
    with pytest.raises(RecordError, match="record 2, column a: its text is not UTF-8"):
        list(file_chunks([pa.table({"a": ["y"]}), table]))


def test_tables_may_differ_in_the_order_presence_and_type_of_their_columns(storage):
    pieces = [
        pa.record_batch({"a": [1], "b": ["x"]}),
        pd.DataFrame(),
        pd.DataFrame({"b": ["y"], "a": [1.5]}),
        pa.table({"a": pa.array([2], pa.int32()), "c": [[1]]}),
    ]
    ref = storage.submit(pieces, "pieces", 1)
    assert ref.spec["a"] == Field("float64")
    assert rows_of(ref) == [
        {"a": 1, "b": "x", "c": None},
        {"a": 1.5, "b": "y", "c": None},
        {"a": 2, "b": None, "c": [1]},
    ]


def test_an_empty_list_before_ragged_ones_counts_towards_the_shape(storage):
    ref = storage.submit([pa.table({"a": [[]]}), pa.table({"a": [[[1], [2, 3]]]})], "pieces", 1)
    assert ref.spec["a"] == Field("int64", (None, None), "ragged", 1)
    assert [row["a"].to_list() for row in ref.stream()] == [[], [[1], [2, 3]]]


def test_a_column_that_is_too_deep_for_a_spec_is_an_object(storage):
    row = {"dicts": 1, "lists": 1}
    for _ in range(40):
        row = {"dicts": {"a": row["dicts"]}, "lists": [row["lists"]]}
    assert storage.submit(pa.Table.from_pylist([row]), "deep", 1)[0] == row


def test_parquet_files_are_read_as_a_dataset_or_in_batches(storage, tmp_path):
    rows = [{"n": n or None} for n in range(9)]
    (tmp_path / "files").mkdir()
    for low in (0, 3, 6):
        pq.write_table(pa.Table.from_pylist(rows[low : low + 3]), tmp_path / f"files/{low}.parquet", 2)
    dataset = ds.dataset(tmp_path / "files")
    assert rows_of(storage.submit(dataset, "dataset", 1)) == rows
    assert rows_of(storage.submit(dataset.scanner(filter=ds.field("n") > 6), "scanner", 1)) == rows[7:]
    batches = pq.ParquetFile(tmp_path / "files/0.parquet").iter_batches(1)
    assert rows_of(storage.submit(batches, "batches", 1)) == rows[:3]


def test_a_csv_in_chunks_gives_what_the_whole_file_gives(storage):
    text = "n,late,early,x,never,day\n1,,a,,,\n2,,,,,2020-01-01\n3.5,b,,,,\n4,,,0.5,,\n5,,,,,\n"
    whole = storage.submit(pd.read_csv(io.StringIO(text), parse_dates=["day"]), "whole", 1)
    chunked = storage.submit(pd.read_csv(io.StringIO(text), parse_dates=["day"], chunksize=1), "chunked", 1)
    assert chunked.spec == whole.spec
    assert repr(rows_of(chunked)) == repr(rows_of(whole))
    assert [row["late"] for row in rows_of(chunked)] == [None, None, "b", None, None]


def test_an_iterator_that_starts_again_gives_its_first_record_once(storage):
    class Countdown:
        def __iter__(self):
            self.rest = iter([2, 1])
            return self

        def __next__(self):
            return next(self.rest)

    assert list(storage.submit(Countdown(), "numbers", 1).stream()) == [2, 1]


def test_hugging_face_keeps_encoded_images_and_class_names(storage):
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = datasets.Features(
        image=datasets.Image(decode=False),
        label=label,
        more={"tags": datasets.List(label), "grid": datasets.Array2D((1, 2), "int8")},
    )
    rows = [
        {"image": {"bytes": b"png", "path": None}, "label": 1, "more": {"tags": [0], "grid": [[1, 2]]}},
        {"image": None, "label": None, "more": None},
    ]
    dataset = datasets.Dataset.from_list(rows, features)
    for number, source in enumerate([dataset, dataset.to_iterable_dataset(), dataset.data.table]):
        ref = storage.submit(source, "pets", number)
        assert rows_of(ref) == rows
        assert ref.spec["label"].classes == ref.spec["more"]["tags"].classes == ("cat", "dog")
        assert ref.spec["more"]["grid"].shape == (1, 2)
    opposite = datasets.Features({**features, "label": datasets.ClassLabel(names=["dog", "cat"])})
    other = storage.submit(datasets.Dataset.from_list(rows, opposite), "other", 1)
    with pytest.raises(datalayer.DataLayerError, match="cat"):
        datalayer.concat([ref, other])
