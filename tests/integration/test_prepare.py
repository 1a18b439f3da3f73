import subprocess
import sys

import yaml

import datalayer
from tests.support.environments import tensorflow_only
from tests.support.harness_runs import TRIALS
from tests.support.records import read


def test_prepare_builds_and_downloads_and_trains_nothing(s3_bucket, tmp_path):
    # The trial's factory gives these records too, so its revision shares their shards.
    built_elsewhere = datalayer.open_storage(s3_bucket.url, cache_dir=tmp_path / "other", **s3_bucket.options)
    built_elsewhere.submit(range(1000), "ids", "v1", shard_size=2000)
    experiment = {
        "entrypoint": "counting:CountingTrial",
        "hyperparameters": {"global_batch_size": 4},
        "resources": {"slots_per_trial": 2},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": 5}},
        "data": {"notes": str(tmp_path / "notes"), "errors": [1, 2, 3], "records": 1000},
        "data_layer": s3_bucket.config | {"local_cache_host_path": "cache"},
    }
    (tmp_path / "experiment.yaml").write_text(yaml.safe_dump(experiment))
    command = [sys.executable, "-m", "harness", "prepare", "experiment.yaml", TRIALS]
    done = subprocess.run(
        command, cwd=tmp_path, env=tensorflow_only(), capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert s3_bucket.options["secret_key"] not in done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "experiment.yaml", "other"]

    downloads = s3_bucket.proxy.count("read", r"[.]mdb$")
    storage = datalayer.open_storage(s3_bucket.url, cache_dir=tmp_path / "cache", **s3_bucket.options)
    assert read(storage.fetch("ids", "v1")) == list(range(1000))
    assert [label for _, label in storage.fetch("ids", "v1", split="validation")] == [1, 2, 3]
    assert s3_bucket.proxy.count("read", r"[.]mdb$") == downloads == 4
