import io
import json
import subprocess
import sys

import pytest
import yaml

import datalayer
from datalayer.cli import main
from tests.support.records import read, writable


@pytest.fixture
def root(tmp_path):
    storage = datalayer.open_storage(tmp_path / "storage")
    make = storage.cacheable("a/b", "v1", shard_size=400)(lambda count: ({"n": n} for n in range(count)))
    make(10), make(100)
    storage.submit([1], "a/b", "v1", split="validation")
    storage.submit(["x"], "[red]\x1b", 2)
    return tmp_path / "storage"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def test_ls_lists_every_dataset(run, root):
    rows = run("ls", root, "--json")
    assert [(row["name"], row["split"], row["records"], row["revisions"]) for row in rows] == [
        ("[red]\x1b", "train", 1, 1),
        ("a/b", "train", 100, 2),
        ("a/b", "validation", 1, 1),
    ]
    table = subprocess.run(
        [sys.executable, "-m", "datalayer", "ls", root], capture_output=True, text=True
    ).stdout
    assert "[red]" in table and "\x1b" not in table and len(table.splitlines()) == 4
    assert len(run("ls", root, "--json", "a/b", "v1", "--split", "train")) == 1


def test_info_tells_the_spec_the_revisions_and_the_last_use(run, root):
    assert run("info", root, "a/b", "--json")[0]["last_use"] is None
    datalayer.open_storage(root).fetch("a/b", "v1")[0]
    row = run("info", root, "a/b", "--json")[0]
    assert row["spec"] == {"n": {"dtype": "int64", "shape": [], "kind": "dense"}} and row["last_use"]
    assert [found["inputs"]["arguments"] for found in row["revisions"]] == [{"count": "100"}, {"count": "10"}]
    assert all(
        part in run("info", root, "a/b") for part in ("int64", "count=10", "2 shards", "read in place")
    )


def test_mistakes_are_explained(run, root):
    assert "'a/b'" in run("info", root, "a-b", status=1)
    assert "must be a folder" in run("ls", root / "nowhere", status=2)
    assert "No datasets" in run("verify", root / "a%2Fb", status=1)
    assert "--cache-dir" in run("gc", "--cache-dir", root / "nowhere", status=2)
    assert "50GiB" in run("gc", "--limit", "lots", status=2)


def test_a_damaged_dataset_is_reported_and_can_be_removed(run, root):
    assert "DAMAGED" not in run("verify", root)
    shard = next(root.glob("a%2Fb/v1/validation/builds/*/*.mdb"))
    writable(shard).write_bytes(shard.read_bytes()[:-1] + b"!")
    manifest = root / "a%2Fb/v1/train/manifests/000001.json"
    manifest.write_text("{")
    fine, train, validation = run("verify", root, "--json", status=1)
    assert fine["ok"] and str(manifest) in train["problems"][0] and str(shard) in validation["problems"][0]
    assert "damaged" in run("ls", root, status=1)
    run("rm", root, "a/b", "--yes")
    assert [row["version"] for row in run("ls", root, "--json")] == ["2"]
    assert not (root / "a%2Fb").exists()


@pytest.mark.parametrize(("answer", "status", "left"), [("", 2, 3), ("n\n", 1, 3), ("y\n", 0, 1)])
def test_rm_asks_first_and_spares_other_files(run, root, monkeypatch, answer, status, left):
    notes = root / "a%2Fb/v1/train/notes.txt"
    notes.write_text("mine")
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    assert "[y/N]" in run("rm", root, "a/b", "v1", status=status)
    assert len(run("ls", root, "--json")) == left and notes.exists()


def test_rm_aborts_a_build_in_progress(run, tmp_path):
    def records():
        run("rm", tmp_path, "d", "--yes")
        yield 1

    with pytest.raises(datalayer.StorageError, match="was removed"):
        datalayer.open_storage(tmp_path).submit(records(), "d", 1)
    assert run("ls", tmp_path, "--json") == []


def test_the_commands_reach_a_bucket_through_an_experiment_file(run, bucket, tmp_path):
    cache, config = tmp_path / "cache", tmp_path / "experiment.yaml"
    experiment = {
        "entrypoint": "model_def:Trial",
        "hyperparameters": {"global_batch_size": 1},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": 1}},
        "data_layer": bucket.config | {"local_cache_host_path": str(cache)},
    }
    config.write_text(yaml.safe_dump(experiment))
    storage = datalayer.open_storage(bucket.url, cache_dir=cache, cache_limit="1MB", **bucket.options)
    storage.submit(range(300), "d", 1, shard_size=800)
    assert run("info", config, "--json")[0]["cached_shards"] == 3

    assert run("gc", "--cache-dir", cache, "--json")["limit_bytes"] == 10**6
    (cache / "shards" / "mine.mdb").write_text("mine")
    stored = bucket.direct.entries("")
    assert len(run("gc", "--cache-dir", cache, "--limit", 0, "--dry-run", "--json")["removed"]) == 3
    assert "3 of 3 shards" in run("info", config)
    assert "Removed 3 files" in run("gc", "--cache-dir", cache, "--limit", 0)
    assert run("info", config, "--json")[0]["cached_bytes"] == 0
    assert bucket.direct.entries("") == stored and (cache / "shards" / "mine.mdb").exists()

    assert read(storage.fetch("d", 1)) == list(range(300))
    shard = next(entry.key for entry in stored if entry.key.endswith(".mdb"))
    bucket.direct.write(shard, b"damaged")
    assert shard in run("verify", config, status=1)
    assert len(run("rm", config, "d", "--yes", "--json")["removed"]) == 1
    assert bucket.direct.entries("") == []
