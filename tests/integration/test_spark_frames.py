"""Factories that return a Spark DataFrame, on one local Spark."""

import decimal
import sys
import time

import numpy as np
import pytest

import datalayer
from datalayer import Field
from datalayer.errors import RecordError
from datalayer.sources.registry import open_source
from tests.support.local_spark import spark_variables
from tests.support.servers import ACCESS_KEY, SECRET_KEY


@pytest.fixture(scope="module")
def spark():
    # Two cores, and two attempts for each task.
    variables = spark_variables("local[2,2]") | {"PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with SparkSession.builder.getOrCreate() as session:
            yield session


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_executors_store_every_kind_of_column_in_order_without_the_drivers_cache(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    def vector(n):
        return Vectors.sparse(3, [1], [n]) if n % 2 else Vectors.dense([0, n, 0])

    rows = [
        (n, f"é{n}", bytes([n, 0]), list(range(n // 10)), vector(n), (n / 2, vector(n))) for n in range(30)
    ]
    frame = spark.createDataFrame(rows, ["n", "a.b", "raw", "list", "vector", "inner"])
    frame = frame.orderBy("n", ascending=False).repartitionByRange(3, frame.n.desc())
    frame = frame.sortWithinPartitions("n", ascending=False)
    storage = datalayer.open_storage(tmp_path / "storage", cache_dir=tmp_path / "cache")
    ref = storage.submit(frame, "rows", 1, shard_size=300)
    assert not list((tmp_path / "cache").rglob("*.mdb"))
    assert (ref.spec["vector"], ref.spec["list"]) == (Field("float64", (3,)), Field("int64", (None,)))
    assert len(ref) == 30
    for record, n in zip(ref.stream(), reversed(range(30)), strict=True):
        inner = {"_1": n / 2, "_2": [0, n, 0]}
        expected = {"n": n, "a.b": f"é{n}", "raw": bytes([n, 0]), "list": list(range(n // 10))}
        np.testing.assert_equal(record, expected | {"vector": [0, n, 0], "inner": inner})


def test_a_retried_task_leaves_no_duplicate_and_no_stray_shard(spark, tmp_path):
    def fail_once(batches):
        import pyarrow as pa
        from pyspark import TaskContext

        if TaskContext.get().attemptNumber():
            yield from batches
            return
        for batch in batches:
            yield pa.record_batch({"id": -batch["id"].to_numpy()})
        deadline = time.monotonic() + 30
        while not list(tmp_path.rglob("*.mdb")) and time.monotonic() < deadline:
            time.sleep(0.1)
        (tmp_path / "strays").write_text(str(len(list(tmp_path.rglob("*.mdb")))))
        raise RuntimeError("the first attempt fails")

    frame = spark.range(0, 400_000, numPartitions=1).mapInArrow(fail_once, "id long")
    ref = datalayer.open_storage(tmp_path / "storage").submit(frame, "ids", 1, shard_size=800_000)
    assert int((tmp_path / "strays").read_text()) > 0
    np.testing.assert_array_equal(next(iter(ref.stream().batches(10**6)))["id"], np.arange(400_000))
    names = files_in(tmp_path / "storage/ids/1/train/builds")
    assert sorted(name.rpartition(".")[2] for name in names) == ["json", *["mdb"] * 4]


@pytest.mark.parametrize(("keys_given", "shards"), [(False, 2), (True, 1)])
def test_executors_write_to_a_bucket_unless_only_the_driver_has_its_keys(
    spark, s3_bucket, monkeypatch, keys_given, shards
):
    options = s3_bucket.options
    if not keys_given:
        for name, value in {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setitem(spark.sparkContext.environment, name, value)
        options = {"endpoint_url": options["endpoint_url"]}
    storage = datalayer.open_storage(s3_bucket.url, **options)
    ref = storage.submit(spark.range(0, 10, numPartitions=2), "ids", 1)
    assert [record["id"] for record in ref.stream()] == list(range(10))
    # An executor writes a shard for each partition.
    assert sum(entry.key.endswith(".mdb") for entry in s3_bucket.direct.entries("")) == shards


def test_nulls_and_other_types_are_stored_whichever_partition_shows_them(spark, tmp_path):
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql.functions import array, lit, when

    columns = {
        "n": ("if(id = 7, null, id)", lambda n: None if n == 7 else n),
        "items": ("array(if(id = 7, null, id))", lambda n: [None if n == 7 else n]),
        "chat": (
            "array(struct(if(id = 7, null, 'hi') as text))",
            lambda n: [{"text": None if n == 7 else "hi"}],
        ),
        "map": ("map('k', id)", lambda n: [("k", n)]),
        "price": ("cast(id / 4 as decimal(9, 2))", lambda n: decimal.Decimal(n) / 4),
        "nothing": ("null", lambda n: None),
        "variant": ("parse_json('[1]')", lambda n: "[1]"),
        "months": ("interval 14 months", lambda n: "INTERVAL '14' MONTH"),
    }
    frame = spark.range(0, 10, numPartitions=2)
    frame = frame.selectExpr(*(f"{text} as {name}" for name, (text, _) in columns.items()))
    frame = frame.withColumn("vector", when(frame.n < 0, array_to_vector(array(lit(1.0)))))
    ref = datalayer.open_storage(tmp_path).submit(frame, "rows", 1)
    expected = [
        {name: value(n) for name, (_, value) in columns.items()} | {"vector": None} for n in range(10)
    ]
    assert list(ref.stream()) == expected


def test_a_struct_with_two_members_of_one_name_is_refused(spark, tmp_path):
    frame = spark.range(2).selectExpr("array(named_struct('a', id, 'a', id)) as bad")
    with pytest.raises(RecordError, match="column bad has two columns named 'a'"):
        datalayer.open_storage(tmp_path).submit(frame, "bad", 1)


def test_an_executors_refusal_reaches_the_driver_and_leaves_no_shard(spark, tmp_path):
    def refuse_seven(batches):
        for batch in batches:
            if 7 in batch["id"].to_pylist():
                raise RecordError("record 2 is refused")
            yield batch

    frame = spark.range(0, 10, numPartitions=2).mapInArrow(refuse_seven, "id long")
    with pytest.raises(RecordError, match="record 2 is refused"):
        datalayer.open_storage(tmp_path).submit(frame, "bad", 1)
    assert not list(tmp_path.rglob("*.mdb"))


def test_a_frame_can_be_streamed_through_the_driver(spark):
    source = open_source(spark.range(0, 10, numPartitions=3))
    chunks = list(source.chunks)
    data = np.concatenate([chunk.columns[0].data for chunk in chunks])
    assert data.view("<i8").tolist() == list(range(10))
    assert chunks[-1].shaped_schema.schema.spec == {"id": Field("int64")}
