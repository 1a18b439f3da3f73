"""Importing from buckets, with workers, and from the command line."""

import functools
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import datalayer
from datalayer.cli import main
from tests.support.import_samples import labels, lines, numbers, parts_built, photos, png, write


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


def test_workers_give_the_same_records(storage, tmp_path, capfd, caplog):
    folder = write(
        tmp_path / "logs", {f"{n:02}.jsonl": lines(*range(n * 50, n * 50 + 50)) for n in range(20)}
    )
    assert numbers(storage.import_files(folder, "logs", "v1", workers=2)) == list(range(1000))
    assert "worker" not in capfd.readouterr().err + caplog.text.replace(str(tmp_path), "")


def test_the_command_prints_the_spec_and_a_line_that_opens_the_dataset(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(photos(tmp_path / "pets", "cat/1.png", "dog/1.png"), {"dog/2.png": b"<html>"})
    arguments = ["import", "Bo's cache", 'my "pets"', "1", "pets", "--split", "val", "--classes", "dog, cat"]
    assert main(arguments) == 1
    assert "dog/2.png" in capsys.readouterr().err
    assert main([*arguments, "--skip-bad"]) == 0
    printed = capsys.readouterr().out
    assert "2 records, 1 skipped" in printed and re.search(r"label +int64.*'dog', 'cat'", printed)
    assert main([*arguments, "--skip-bad", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["skipped_places"][0].startswith("dog/2.png: ")
    monkeypatch.chdir("pets")
    exec(printed.splitlines()[-1], names := {"datalayer": datalayer})
    assert labels(names["ref"]) == {"cat/1.png": 1, "dog/1.png": 0}


def test_the_printed_line_holds_no_key(s3_bucket, tmp_path, capsys):
    config = write(tmp_path, {"a.jsonl": lines(1)}) / "experiment.yaml"
    config.write_text(json.dumps({"data_layer": s3_bucket.config}))
    assert main(["import", str(config), "logs", "v1", str(tmp_path / "a.jsonl")]) == 0
    printed = capsys.readouterr().out
    assert s3_bucket.url in printed and s3_bucket.options["endpoint_url"] in printed
    assert s3_bucket.options["secret_key"] not in printed


def test_the_readme_imports_a_chat_file_with_nulls(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    ((command, program),) = re.findall(r"\n(datalayer import .*?)\n```\s+```py\n(.*?)```", readme, re.DOTALL)
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": None, "calls": []}]
    monkeypatch.chdir(write(tmp_path, {"chats.jsonl": json.dumps({"messages": chat, "id": None}).encode()}))
    assert main(shlex.split(command, comments=True)[1:]) == 0
    exec(program, names := {})
    assert len(list(filter(None, program.splitlines()))) == 2 and names["messages"] == chat


@pytest.mark.parametrize("program", [["-m", "datalayer"], ["datalayer"]])
def test_ctrl_c_while_the_command_loads_ends_it_quietly(tmp_path, program):
    # With -m, the working folder comes first on the path, as a script's own folder does.
    write(tmp_path, {"xxhash.py": b"import signal; signal.raise_signal(signal.SIGINT)"})
    write(tmp_path, {"datalayer": b"from datalayer.cli import main; main()"})
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    command = [sys.executable, *program, "ls", "x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False, preexec_fn=heed)
    assert (done.returncode, done.stderr) == (130, b"")
