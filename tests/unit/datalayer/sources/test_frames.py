"""Tables as sources. Equal revisions mean equal specs and bytes, so plain records are the reference."""

import importlib.util

import numpy as np
import pytest

from datalayer import Field, Ragged
from datalayer.errors import RecordError

if importlib.util.find_spec("tensorflow_estimator"):
    pytest.skip("the Estimator environment has none of these libraries", allow_module_level=True)
datasets, pd, pa, Image = map(importlib.import_module, ["datasets", "pandas", "pyarrow", "PIL.Image"])

ROWS = range(23)


def ragged(rows, dtype):
    flat = np.array([item for row in rows for item in row], dtype)
    return Ragged(flat, (np.cumsum([0, *map(len, rows)]),))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.to_list() if isinstance(value, Ragged) else np.asarray(value, object).tolist()


def rows_of(ref):
    return [plain(ref[index]) for index in range(len(ref))]


TEXTS = [f"é{'x' * (row % 4)}\0" * (row % 3) for row in ROWS]
LISTS = [list(range(row, row + row % 4)) for row in ROWS]
NESTED = [LISTS[row : row + row % 3] for row in ROWS]
WORDS = [TEXTS[row : row + row % 3] for row in ROWS]
COLUMNS = {
    "bool": (pa.bool_(), [row % 3 == 0 for row in ROWS], bool),
    "uint64": (pa.uint64(), [2**64 - 1 - row for row in ROWS], np.uint64),
    "float32": (pa.float32(), [row / 4 for row in ROWS], np.float32),
    "timestamp": (pa.timestamp("ms", "Asia/Tokyo"), list(ROWS), lambda value: np.datetime64(value, "ms")),
    "date": (pa.date32(), list(ROWS), lambda value: np.datetime64(value, "D")),
    "string": (pa.string(), TEXTS, str),
    "string view": (pa.string_view(), TEXTS, str),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), TEXTS, str),
    "binary": (pa.large_binary(), [text.encode() for text in TEXTS], bytes),
    "fixed binary": (pa.binary(2), [bytes([row, 0]) for row in ROWS], bytes),
    "list": (pa.list_(pa.int16()), LISTS, lambda value: np.array(value, "int16")),
    "list view": (pa.list_view(pa.int64()), LISTS, lambda value: np.array(value, "int64")),
    "even lists": (pa.list_(pa.int64()), [[row, -row] for row in ROWS], np.array),
    "list of text": (pa.list_(pa.string()), WORDS, lambda value: np.array(value, object)),
    "list of pairs": (
        pa.list_(pa.list_(pa.int64(), 2)),
        [[[item, 1] for item in row] for row in LISTS],
        lambda value: np.array(value, "int64").reshape(-1, 2),
    ),
    "ragged": (pa.list_(pa.large_list(pa.int32())), NESTED, lambda value: ragged(value, "int32")),
    "ragged text": (
        pa.list_(pa.list_(pa.string())),
        [WORDS[row : row + row % 4] for row in ROWS],
        lambda value: ragged(value, object),
    ),
    "struct": (
        pa.struct({"n": pa.int64(), "t": pa.string()}),
        [{"n": row, "t": TEXTS[row]} for row in ROWS],
        dict,
    ),
    "list of structs": (
        pa.list_(pa.struct({"n": pa.int64()})),
        [[{"n": item} for item in row] for row in LISTS],
        lambda value: {"n": np.array([item["n"] for item in value], "int64")},
    ),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_sliced_and_chunked_column_is_stored_as_its_records_would_be(storage, name):
    kind, values, convert = COLUMNS[name]
    whole = pa.array(values, kind)
    pieces = [whole[1:4], whole[4:4], pa.array(values[4:5], kind), whole[5:]]
    table = pa.table({"c": pa.chunked_array(pieces)})
    expected = storage.submit([{"c": convert(value)} for value in values[1:]], "records", 1)
    for number, source in enumerate([table, table.to_reader(max_chunksize=2)]):
        ref = storage.submit(source, "table", number, shard_size=100)
        assert (ref.spec, ref.revision) == (expected.spec, expected.revision)
        assert rows_of(ref) == rows_of(expected)


def test_deep_lists_and_tensors_come_back(storage):
    deep = [NESTED[row : row + row % 4] for row in ROWS]
    images = np.arange(23 * 6, dtype="uint8").reshape(23, 2, 3)
    table = pa.table({"deep": deep, "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    ref = storage.submit(table.slice(2), "table", 1)
    assert ref.spec["image"] == Field("uint8", (2, 3))
    assert rows_of(ref) == [{"deep": deep[row], "image": images[row].tolist()} for row in ROWS[2:]]


def test_a_reader_may_reuse_its_buffer(storage):
    def batches(buffer):
        for number in range(3):
            buffer[:] = number
            yield pa.record_batch({"n": buffer})

    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches(np.zeros(2, "int64")))
    assert [row["n"] for row in rows_of(storage.submit(reader, "reader", 1))] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pa.table([[1], [2]], names=["a", "a"]), "two columns named 'a'"),
        (pa.table({"a": [1]}).slice(1), "no record"),
        (
            pa.table({"a": pa.array([[1000], None, [], [0, 1001]], pa.list_(pa.time64("ns")))}).to_reader(2),
            "record 3, column a: a time of day has nanoseconds",
        ),
        (pd.DataFrame({"a": [{1}, {2}]}), "record 0, field a: .*set"),
        (pd.DataFrame({"a": [np.arange(2), np.ma.array([1, 2], mask=[0, 1])]}), "record 1, field a: .*mask"),
        ([pa.table({"a": [1]}), {"a": 2}], "item 1 is a dict, but those before it are tables"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"a": [1]})), "Return one of them"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(storage, source, message):
    with pytest.raises(RecordError, match=message):
        storage.submit(source, "bad", 1)


def test_a_pandas_frame_keeps_its_row_order_dtypes_and_nans(storage):
    frame = pd.DataFrame(
        {
            "x": np.array([1, np.nan, 3], "float32"),
            "kind": pd.Categorical(["b", "a", "b"]),
            "list": [[np.nan], [1.0, 2.0], []],
            "image": list(np.arange(12).reshape(3, 2, 2)),
        },
        index=[5, 9, 7],
    )[::-1]
    records = [
        {"x": np.float32(x), "kind": kind, "list": np.array(items, float), "image": image}
        for x, kind, items, image in frame.itertuples(index=False)
    ]
    ref = storage.submit(frame, "frame", 1)
    assert np.isnan(ref[1]["x"])
    assert ref.revision == storage.submit(records, "records", 1).revision


def test_a_hugging_face_dataset_is_read_as_it_shows_itself(storage):
    base = datasets.Dataset.from_dict({"n": list(ROWS), "text": TEXTS, "list": LISTS})
    mapped = base.shuffle(seed=1).filter(lambda row: row["n"] % 3).select([7, 7, 2, 0, 9])
    doubled = mapped.with_transform(lambda batch: {"twice": [2 * n for n in batch["n"]]})
    for number, dataset in enumerate([mapped, doubled, mapped.with_format(columns=["n"])]):
        assert rows_of(storage.submit(dataset, "hub", number)) == list(dataset)


def test_hugging_face_images_are_decoded_and_other_columns_keep_their_dtype(storage):
    pixels = [np.full((2, 2 + row // 20, 3), row, "uint8") for row in ROWS]
    grids = np.arange(23 * 4, dtype="float32").reshape(23, 2, 2)
    features = datasets.Features(image=datasets.Image(), grid=datasets.Array2D((2, 2), "float32"))
    dataset = datasets.Dataset.from_dict(
        {"image": list(map(Image.fromarray, pixels)), "grid": grids}, features
    )
    ref = storage.submit(dataset.select(ROWS[::-1]), "hub", 1)
    assert ref.spec == {"image": Field("uint8", (2, None, 3)), "grid": Field("float32", (2, 2))}
    assert rows_of(ref) == [
        {"image": pixels[row].tolist(), "grid": grids[row].tolist()} for row in ROWS[::-1]
    ]
