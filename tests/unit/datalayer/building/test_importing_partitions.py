"""Values in the names of folders become columns."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import datalayer
from datalayer.errors import UsageError
from tests.support.import_samples import lines, parts_built, write


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("given", ["", "/*/*/*/*", "/**", "shell"])
def test_a_partitioned_table_comes_back_as_it_was_written(storage, tmp_path, format, given):
    rows = [
        {"n": 0, "year": 2023, "city": "a/b=c 100%", "code": "007"},
        {"n": 1, "year": -1, "city": "Zürich+", "code": "7"},
        {"n": 2, "year": None, "city": None, "code": "12"},
        {"n": 3, "year": None, "city": None, "code": "12"},
    ]
    folder, keys = tmp_path / "run=1", ["year", "city", "code"]
    ds.write_dataset(
        pa.Table.from_pylist(rows), folder, format=format, partitioning=keys, partitioning_flavor="hive"
    )
    files = list(folder.glob("*/*/*/*")) if given == "shell" else f"{folder}{given}"
    ref = storage.import_files(files, "table", "v1")
    assert sorted(ref, key=lambda record: record["n"]) == rows
    assert list(ref.spec) == ["n", *keys] and ref.spec["year"] == datalayer.Field("int64", nullable=True)
    codes = storage.import_files(files, "table", "v1", columns=["code"])
    assert list(codes) == [{"code": record["code"]} for record in ref]


def test_a_value_that_is_no_number_makes_text_of_the_earlier_ones(storage, tmp_path, caplog):
    folder = write(tmp_path / "logs", {"id=1/a.jsonl": lines(1), "id=2/a.jsonl": b"{}\n{}"})
    assert list(storage.import_files(folder, "logs", "v1")) == [
        {"n": 1, "id": 1},
        *[{"n": None, "id": 2}] * 2,
    ]
    parts_built(caplog)
    assert len(storage.import_files(write(folder, {"id=3/a.jsonl": lines(3)}), "logs", "v1")) == 4
    assert parts_built(caplog) == 1
    ref = storage.import_files(write(folder, {f"id={2**63}/a.jsonl": lines(4)}), "logs", "v1")
    assert [record["id"] for record in ref] == ["1", "2", "2", "3", str(2**63)]


def test_a_column_of_the_file_keeps_its_type_if_it_agrees(storage, tmp_path):
    (folder := tmp_path / "data/day=2024-01-02/month=01/ok=true").mkdir(parents=True)
    table = pa.table({"month": [1, None], "day": [datetime.date(2024, 1, 2)] * 2, "ok": [True, True]})
    pq.write_table(table, folder / "a.parquet")
    expected = {"month": 1, "day": np.datetime64("2024-01-02"), "ok": True}
    assert list(storage.import_files(tmp_path / "data", "table", "v1")) == [expected] * 2


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("n=1/a.jsonl", lines(1, 2), r"a\.jsonl: its column 'n' holds 2, but .* says 1"),
        ("n=7/a.jsonl", b'{"n": "007"}', "holds '007'"),
        ("n=__HIVE_DEFAULT_PARTITION__/a.jsonl", lines(1), "says None"),
        ("n=1/a.jsonl", b'{"n": {"m": 1}}', "holds a dict"),
        ("n=1/a.jsonl", b"5", "no JSON object"),
        ("n=1/n=2/a.jsonl", lines(1), "two values"),
    ],
)
def test_a_clash_is_an_error(storage, tmp_path, name, data, message):
    with pytest.raises((datalayer.RecordError, UsageError), match=message):
        storage.import_files(write(tmp_path / "logs", {name: data}), "logs", "v1", on_error="skip")
