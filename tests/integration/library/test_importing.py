"""Importing with workers, and from the command line."""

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
from tests.support.import_samples import labels, lines, numbers, photos, write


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
