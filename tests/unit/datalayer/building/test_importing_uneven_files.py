"""Files whose records, units or classes differ more than usual."""

import datetime
import io
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datalayer.errors import RecordError, UsageError
from datalayer.sources.files.formats import read_file
from tests.support.import_samples import lines, numbers, write


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def chunks_of(data):
    return read_file(lambda: io.BytesIO(data), "a.jsonl", "jsonl", None, pytest.fail)


def test_nulls_among_long_vectors_take_little_memory():
    data = json_lines([{"vector": [0.5] * 10_000}] + [{"vector": None}] * 2000)  # 160 MB as rows.
    tracemalloc.start()
    try:
        count = sum(map(len, chunks_of(data)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 2001 and peak < 50 * 2**20


def test_a_skipped_record_between_chunks_takes_no_other_with_it(storage, tmp_path):
    records = [{"n": n, "wide": 2**70} for n in range(300)]
    deep = json.loads('{"a":' * 40 + "1" + "}" * 40)
    write(tmp_path, {"a.jsonl": json_lines([*records[:150], deep, *records[150:280], deep, *records[280:]])})
    assert numbers(storage.import_files(tmp_path / "a.jsonl", "a", "v1", on_error="skip")) == list(range(300))


def test_dicts_with_ever_new_keys_are_kept_whole_at_once(storage, tmp_path):
    records = [{"counts": {f"word{n}": n, "the": None}} for n in range(400)]
    assert len(list(chunks_of(json_lines(records)))) == 1
    write(tmp_path, {"a.jsonl": json_lines(records)})
    assert list(storage.import_files(tmp_path / "a.jsonl", "a", "v1")) == records


def test_files_may_differ_in_their_unit_of_time(storage, tmp_path):
    times = [np.datetime64(1, "ns"), np.datetime64("9999-12-31", "us"), np.datetime64("2024-02-29")]
    for number, time in enumerate(times):
        column = pa.array(np.array([time, time]), mask=np.array([False, True]))
        pq.write_table(pa.table({"at": column}), tmp_path / f"{number}.parquet")
    found = [record["at"] for record in storage.import_files(tmp_path / "*.parquet", "a", "v1")]
    assert list(map(repr, found[::2])) == list(map(repr, times)) and found[1::2] == [None] * 3


def imported_int96(storage, path, **columns):
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True, row_group_size=2)
    return storage.import_files(path, path.stem, "v1")


def test_the_timestamps_that_spark_writes_keep_far_years_and_nanoseconds(storage, tmp_path):
    times = [datetime.datetime(2024, 1, 1, 0, 0, 0, 1), None, datetime.datetime.max, datetime.datetime.min]
    far = imported_int96(storage, tmp_path / "far.parquet", at=times)
    assert far.take(range(4))["at"].tolist() == times
    pairs = pa.array([[("end", times[2])], None], pa.map_(pa.string(), pa.timestamp("us")))
    inner = imported_int96(storage, tmp_path / "inner.parquet", a=[[{"at": times[3], "n": 1}], []], b=pairs)
    assert inner[0] == {"a": [{"at": times[3], "n": 1}], "b": [("end", times[2])]}
    nano = pa.array([0, None, 1000, -1], pa.timestamp("ns"))
    assert imported_int96(storage, tmp_path / "fine.parquet", at=nano)[3]["at"] == np.datetime64(-1, "ns")
    with pytest.raises(RecordError, match="timestamps of far, fine have nanoseconds"):
        imported_int96(storage, tmp_path / "both.parquet", far=times, fine=nano)


@pytest.mark.parametrize("format", [None, "parquet"])
def test_a_delta_table_is_refused(storage, tmp_path, format):
    folder = write(tmp_path / "table", {"_delta_log/0.json": b'{"remove": {"path": "0.parquet"}}'})
    pq.write_table(pa.table({"n": [1]}), folder / "0.parquet")
    with pytest.raises(UsageError, match="is a Delta table"):
        storage.import_files(folder, "a", "v1", format=format)


def test_the_splits_of_a_table_share_one_numbering(storage, tmp_path):
    def imported(split, *names):
        features = {"label": {"_type": "ClassLabel", "names": names}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(pa.table({"label": [0, 1]}, metadata=metadata), tmp_path / f"{split}.parquet")
        return storage.import_files(tmp_path / f"{split}.parquet", "pets", "v1", split=split)

    imported("train", "dog", "cat")
    imported("train", "cat", "dog")
    with pytest.raises(RecordError, match=r"are 'dog', 'cat', but in split 'train' 'cat', 'dog'"):
        imported("test", "dog", "cat")
    assert imported("test", "cat", "dog", "eel").classes == ["cat", "dog", "eel"]


@pytest.mark.parametrize(
    ("names", "warns"),
    [
        (["data/train-00000-of-00001", "data/test-00000-of-00001"], True),
        (["train/0", "val/0"], True),
        (["train-1", "train-2", "latest"], False),
        (["dev-1", "test-1"], False),
    ],
)
def test_training_and_test_files_in_one_split_are_pointed_out(storage, tmp_path, caplog, names, warns):
    folder = write(tmp_path / "all", {f"{name}.jsonl": lines(1) for name in names})
    assert len(storage.import_files(folder, "a", "v1")) == len(names)
    assert ("look like different splits" in caplog.text) == warns


def test_records_keep_their_sides_while_files_of_the_same_name_come_and_go(storage, tmp_path):
    def held_out(start, **counts):
        starts = {"may": 0, "june": 100, "october": 200}
        files = {f"{k}/log.jsonl": lines(*range(starts[k], starts[k] + n)) for k, n in counts.items()}
        ref = storage.import_files([write(tmp_path, files) / name for name in files], "a", "v1")
        return [n for n in numbers(ref.split([0.5, 0.5])[1]) if start <= n < start + 40]

    may = held_out(0, may=40)
    assert held_out(0, may=50) == held_out(0, may=50, june=40) == may
    june = held_out(100, may=50, june=40)
    assert held_out(0, may=60, june=50, october=1) == may
    assert held_out(100, june=60) == june
