"""TFRecord files, as TensorFlow itself writes them."""

import numpy as np
import pytest
import tensorflow as tf

from datalayer import Field
from datalayer.sources.files.formats import read_file
from tests.support.files import in_one_schema, read_bytes

RECORDS = [
    {"boxes": [], "image": [b"\0\xff"], "label": [-(2**63)], "words": []},
    {"boxes": [0.5], "image": [b""], "label": [2], "words": None},
    {"boxes": [float(np.float32(0.1)), 2.0], "image": [b"c"], "label": [3], "words": [b"a", b"b"]},
]
LISTS = {"boxes": "float_list", "image": "bytes_list", "label": "int64_list", "words": "bytes_list"}


def example(record):
    features = {
        key: tf.train.Feature(**{LISTS[key]: {"value": value}})
        for key, value in record.items()
        if value is not None
    }
    return tf.train.Example(features={"feature": features}).SerializeToString()


@pytest.fixture
def written(tmp_path):
    def write(payloads, compression=""):
        with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord"), compression) as writer:
            for payload in payloads:
                writer.write(payload)
        return (tmp_path / "a.tfrecord").read_bytes()

    return write


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_record_is_a_dict_by_feature(written, compression):
    data = written(map(example, RECORDS), compression)
    assert read_bytes("a.tfrecord", data) == (RECORDS, [])
    expected = [{"label": record["label"], "absent": None} for record in RECORDS]
    assert read_bytes("a.tfrecord", data, ["label", "absent"]) == (expected, [])


@pytest.mark.parametrize("first", range(3))
def test_a_feature_has_one_form_whichever_record_comes_first(written, tmp_path, first):
    written(map(example, RECORDS[first:] + RECORDS[:first]))
    chunks = read_file(lambda: (tmp_path / "a.tfrecord").open("rb"), "a", "tfrecord", None, pytest.fail)
    assert in_one_schema(list(chunks))[0].shaped_schema.schema.spec == {
        "boxes": Field("float32", (None,)),
        "image": Field("bytes", (1,)),
        "label": Field("int64", (1,)),
        "words": Field("bytes", (None,), nullable=True),
    }


def test_a_large_zlib_file_is_read_whole_and_a_cut_off_one_is_reported(written):
    records = [{"image": [bytes([number]) * 300_000]} for number in range(4)]
    data = written(map(example, records), "ZLIB")
    assert read_bytes("a.tfrecord", data + data) == (records * 2, [])
    assert "cut off" in str(read_bytes("a.tfrecord", data[:-2])[1])


def test_any_changed_byte_or_cut_is_reported(written):
    records = [{"label": [number]} for number in range(3)]
    data = written(map(example, records))
    each = len(data) // 3
    for at in range(each, 2 * each):
        found, [skipped] = read_bytes("a.tfrecord", data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert found == (records[:1] if at < each + 12 else records[::2])
        assert "record 2" in skipped and "checksum" in skipped
    for size in range(each + 1, 2 * each):
        expected = ["a.tfrecord, from record 2 on: the file is cut off. Copy or write it again."]
        assert read_bytes("a.tfrecord", data[:size]) == (records[:1], expected)


def test_a_record_that_is_no_example_is_refused_rather_than_read_in_part(written):
    sequence = tf.train.SequenceExample(
        feature_lists={"feature_list": {"frames": tf.train.FeatureList()}}
    ).SerializeToString()
    records, skipped = read_bytes("a.tfrecord", written([sequence, b"plain text", example({"label": [1]})]))
    assert records == [{"label": [1]}] and ["no tf.train.Example" in each for each in skipped] == [True] * 2


def test_a_length_that_looks_like_gzip_is_a_length(written):
    size = 0x088B1F
    image = bytes(2 * size - len(example({"image": [bytes(size)]})))
    data = written([example({"image": [image]})])
    assert data.startswith(b"\x1f\x8b\x08") and read_bytes("a.tfrecord", data) == ([{"image": [image]}], [])


def test_a_feature_that_changes_its_type_is_named_with_its_record(written):
    other = tf.train.Example(
        features={"feature": {"label": tf.train.Feature(bytes_list={"value": [b"cat"]})}}
    )
    data = written([example({"label": [1]}), other.SerializeToString(), example({"label": [3]})])
    records, [skipped] = read_bytes("a.tfrecord", data)
    assert records == [{"label": [1]}, {"label": [3]}]
    assert skipped.startswith("a.tfrecord, record 2: field label: dtype bytes")
