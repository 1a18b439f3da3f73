import json
import shutil

import pytest
import yaml

from tests.support import servers
from tests.support.charts import scalars_in
from tests.support.harness_runs import TRIALS
from tests.support.hosts import FIRST, SECOND, two_hosts
from tests.support.records import Integers

BOTH = f"{SECOND}:1,{FIRST}:1"


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as made:
        yield made


def write_experiment(tmp_path, **settings):
    (tmp_path / "notes").mkdir()
    experiment = {
        "entrypoint": "counting:CountingTrial",
        "hyperparameters": {"global_batch_size": 4},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": 3}},
        "data": {"notes": str(tmp_path / "notes"), "records": 21, "errors": [0, 0, 0, 0, 10]},
        "max_restarts": 0,
    }
    (tmp_path / "experiment.yaml").write_text(yaml.safe_dump(experiment | settings))
    return tmp_path / "experiment.yaml", TRIALS


def test_two_hosts_that_share_only_a_bucket_prepare_train_and_resume(hosts, tmp_path):
    (tmp_path / "s3").mkdir()
    with servers.s3_server(tmp_path / "s3", FIRST, hosts.on_first()) as server:
        bucket = {"type": "s3", "bucket": servers.BUCKET, "endpoint_url": f"http://{FIRST}:{server.port}"}
        keys = {"access_key": servers.ACCESS_KEY, "secret_key": servers.SECRET_KEY}
        experiment = write_experiment(tmp_path, data_layer=bucket | keys)
        prepared = hosts.harness("prepare", *experiment, "--hosts", BOTH)
        assert prepared.stderr.count("Building dataset") == 2
        assert [len(list(home.glob(".cache/datalayer/shards/*.mdb"))) for home in hosts.homes] == [2, 2]

        output = hosts.private / "output"
        run = ["run", *experiment, "--hosts", BOTH, "--output", output]
        assert "Building dataset" not in hosts.harness(*run).stderr
        resumed = hosts.harness(*run, "--resume", "--set", "searcher.max_length.batches=8")
    assert "Resuming after batch 3" in resumed.stderr and "val_loss=2" in resumed.stdout
    assert servers.SECRET_KEY not in hosts.ssh_log.read_text()

    seed = json.loads((output / "experiment.json").read_text())["trials"][0]["seed"]
    for rank in (0, 1):
        lines = (tmp_path / "notes" / f"trained-{rank}").read_text().splitlines()
        batches = (
            Integers(21).stream(shuffle=True, seed=seed, rank=rank, world_size=2, epochs=None).batches(2)
        )
        assert [json.loads(line)["ids"] for line in lines] == [next(batches).tolist() for _ in range(8)]

    scalars = scalars_in(output)
    assert scalars["validation/val_loss", 3] == scalars["validation/val_loss", 8] == 2.0
    assert scalars["speed/records_per_second", 8] > 0 and 0 <= scalars["speed/input_wait_share", 8] <= 1
    assert ("training/loss", 8) in scalars


def test_a_host_that_cannot_play_its_part_is_named(hosts, tmp_path):
    run = ["run", *write_experiment(tmp_path), "--hosts"]
    unseen = hosts.harness(*run, SECOND, "--output", hosts.private / "a", status=2)
    assert f"on {SECOND}: the first host writes the results" in unseen.stderr
    dead = hosts.harness(*run, "10.77.0.3", "--output", hosts.private / "b", status=1)
    assert "nothing could be started on 10.77.0.3" in dead.stderr
    assert "Traceback" not in unseen.stderr + dead.stderr


@pytest.mark.parametrize(
    ("setting", "effective"), [("", "ask"), ("yes", "true"), ("accept-new", "accept-new")]
)
def test_the_users_ssh_settings_decide_which_host_keys_to_trust(hosts, tmp_path, require, setting, effective):
    require(shutil.which("ssh"), "install an OpenSSH client")
    (tmp_path / "ssh_config").write_text(setting and f"StrictHostKeyChecking {setting}\n")
    # With -G, the real ssh prints the settings that it would use, and connects to nothing.
    (tmp_path / "bin" / "ssh").write_text(
        f'#!/bin/sh\n{shutil.which("ssh")} -F {tmp_path}/ssh_config -G "$@" > {hosts.ssh_log}\nexit 255\n'
    )
    refused = hosts.harness("prepare", *write_experiment(tmp_path), "--hosts", SECOND, status=1)
    used = dict(line.split(" ", 1) for line in hosts.ssh_log.read_text().splitlines())
    # In batch mode, `ask` refuses an unknown key.
    assert (used["stricthostkeychecking"], used["batchmode"]) == (effective, "yes")
    assert "a question about its host key" in refused.stderr
