import json

import pytest

import datalayer
from datalayer.cli import main
from tests.support.import_samples import labels, lines, numbers, parts_built, png, write


def put(bucket, files):
    for name, data in files.items():
        bucket.direct.write(f"raw/{name}", data)


def test_files_in_a_bucket_are_imported_and_watched(bucket, caplog):
    storage = datalayer.open_storage(bucket.url, **bucket.options)
    put(bucket, {"logs/a é.jsonl": lines(1), "logs/b [1].JSONL": lines(2), "logs/old/c.jsonl": lines(3)})
    put(bucket, {"logs/_SUCCESS": b"", "logs/._a.jsonl": b"\0", "logs2/d.jsonl": lines(9)})

    def imported(end):
        return numbers(storage.import_files(f"{bucket.url}/raw/{end}", "logs", "v1"))

    assert imported("logs/") == imported("logs/**/*.jsonl") == [1, 2, 3]
    assert imported("logs/*.jsonl") == [1, 2]
    assert imported("logs/b [1].JSONL") == [2]
    assert parts_built(caplog) == 3
    put(bucket, {"logs/a é.jsonl": lines(7)})
    bucket.direct.delete("raw/logs/old/c.jsonl")
    assert imported("logs") == [7, 2]
    assert parts_built(caplog) == 1
    with pytest.raises(datalayer.DataLayerError, match="no file to import"):
        imported("log")


def test_a_factory_sees_new_photos_in_a_bucket(bucket):
    storage = datalayer.open_storage(f"{bucket.url}/stored", **bucket.options)
    pieces = [*bucket.url.partition("//"), "/raw"]

    @storage.cacheable("copied", "v1")
    def copied():
        yield from storage.import_files("".join(pieces), "pets", "v1")

    put(bucket, {"dog/1.png": png(1)})
    assert list(copied()) == [{"image": png(1), "label": 0, "path": "dog/1.png"}]
    put(bucket, {"cat/1.png": png(2)})
    assert labels(copied()) == {"cat/1.png": 1, "dog/1.png": 0}


def test_the_printed_line_holds_no_key(s3_bucket, tmp_path, capsys):
    config = write(tmp_path, {"a.jsonl": lines(1)}) / "experiment.yaml"
    config.write_text(json.dumps({"data_layer": s3_bucket.config}))
    assert main(["import", str(config), "logs", "v1", str(tmp_path / "a.jsonl")]) == 0
    printed = capsys.readouterr().out
    assert s3_bucket.url in printed and s3_bucket.options["endpoint_url"] in printed
    assert s3_bucket.options["secret_key"] not in printed
