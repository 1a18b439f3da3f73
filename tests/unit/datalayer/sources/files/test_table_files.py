"""Parquet and Arrow files."""

import errno
import gzip
import io

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from datalayer.errors import RecordError
from datalayer.sources.files.formats import read_file
from tests.support.files import read_bytes, read_opened

RECORDS = [
    {"id": n, "a.b": f"text {n}", "a": {"b": n / 2}, "turns": [{"role": "user", "n": n}] * (n % 3)}
    for n in range(30)
]
TABLE = pa.Table.from_pylist(RECORDS)


def parquet(table, rows=10, **options):
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=rows, **options)
    return file.getvalue()


def arrow(table, rows=10, new=pa.ipc.new_file, **options):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return file.getvalue()


FILES = {
    "a.parquet": parquet(TABLE),
    "rows.parquet": parquet(TABLE, 1),
    "a.arrow": arrow(TABLE),
    "a.feather": arrow(TABLE, compression="lz4"),
    "stream.arrow": arrow(TABLE, new=pa.ipc.new_stream),
    "stream.arrow.gz": gzip.compress(arrow(TABLE, new=pa.ipc.new_stream)),
    "a.arrow.gz": gzip.compress(arrow(TABLE)),
    "a.parquet.gz": gzip.compress(parquet(TABLE)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_record_is_a_dict_by_column(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_opened(name, lambda: (tmp_path / name).open("rb")) == (RECORDS, [])
    assert read_bytes(name, FILES[name]) == (RECORDS, [])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("columns", [["a.b", "id"], ["a"], ["absent", "id"], ["absent"]])
def test_columns_come_in_the_order_asked_for_and_may_be_missing(name, columns):
    expected = [{column: record.get(column) for column in columns} for record in RECORDS]
    assert repr(read_bytes(name, FILES[name], columns)) == repr((expected, []))


def test_a_file_without_rows_gives_no_record():
    assert read_bytes("a.parquet", parquet(TABLE[:0])) == read_bytes("a.arrow", arrow(TABLE[:0])) == ([], [])


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_is_reported(name):
    for size in (0, 21, len(FILES[name]) // 2 | 1, len(FILES[name]) - 11):
        records, [skipped] = read_bytes(name, FILES[name][:size])
        assert records == RECORDS[: len(records)] and skipped.startswith(name) and "cut off" in skipped


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_stream_must_end_where_its_file_does(tmp_path, on_disk):
    whole, path = FILES["stream.arrow"], tmp_path / "a.arrow"
    for data, reason in ((whole[:-8], "the stream has no end mark"), (whole * 2, "more data follows")):
        path.write_bytes(data)
        records, [skipped] = (
            read_opened("a.arrow", lambda: path.open("rb")) if on_disk else read_bytes("a.arrow", data)
        )
        assert records == RECORDS and skipped.startswith(f"a.arrow, from row 31 on: {reason}")
    assert read_bytes("a.arrow", arrow(TABLE, new=pa.ipc.new_stream, use_legacy_format=True)) == (RECORDS, [])


def test_a_damaged_row_group_or_batch_is_named_and_the_others_are_kept():
    options = {"compression": None, "write_page_checksum": True, "write_statistics": False}
    data = parquet(TABLE, **options).replace(b"text 15", b"text 51")
    records, [skipped] = read_bytes("a.parquet", data)
    assert records == RECORDS[:10] + RECORDS[20:] and skipped.startswith("a.parquet, rows 11 to 20: ")
    records, [skipped] = read_bytes("a.arrow", arrow(TABLE).replace(b"text 15", b"text\xff15"))
    assert records == RECORDS[:10] + RECORDS[20:] and skipped.startswith("a.arrow, batch 2: ")


def test_an_error_of_the_disk_is_not_taken_for_a_broken_file():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if size > 100:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    with pytest.raises(OSError, match="Input/output"):
        read_opened("a.parquet", lambda: Failing(FILES["a.parquet"]))


def test_a_column_that_cannot_be_stored_is_refused_with_the_file():
    with pytest.raises(RecordError, match=r"a\.arrow: .*two columns named 'x'"):
        read_bytes("a.arrow", arrow(pa.table([[1], [2]], names=["x", "x"])), ["x"])


@pytest.mark.parametrize("repeated", [False, True])
def test_one_huge_row_group_is_never_in_memory(repeated):
    texts = pa.array([f"{0 if repeated else n:020000}" for n in range(5000)])
    data = parquet(pa.table({"text": texts}), len(texts), write_batch_size=16, compression=None)
    del texts
    before, peak, count = pa.total_allocated_bytes(), 0, 0
    for chunk in read_file(lambda: io.BytesIO(data), "a.parquet", "parquet", None, pytest.fail):
        peak, count = max(peak, pa.total_allocated_bytes() - before), count + len(chunk)
    assert count == 5000 and peak < 50e6


@pytest.mark.filterwarnings("ignore:.*[Ff]eather")
def test_the_first_version_of_feather_is_read():
    records, file = [{"n": 1, "text": "é"}, {"n": None, "text": ""}], io.BytesIO()
    pyarrow.feather.write_feather(pa.Table.from_pylist(records), file, version=1)
    assert read_bytes("a.feather", file.getvalue()) == (records, [])
    assert "cut off" in str(read_bytes("a.feather", file.getvalue()[:-9])[1])
