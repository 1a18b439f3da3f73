"""`harness run --spark`, on local Spark."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from harness.launch.messages import GREETING
from tests.support import local_spark, servers
from tests.support.environments import ROOT, tensorflow_only
from tests.support.harness_runs import TRIALS, Run, is_running, lines_in, wait_until
from tests.support.hosts import FIRST, two_hosts
from tests.support.requirements import require_horovod

EXAMPLE = ROOT / "examples" / "spark"


@pytest.fixture
def spark_variables():
    require_horovod()
    return local_spark.spark_variables("local[2]")


def test_the_example_trains_from_parquet_on_two_executor_slots(tmp_path, spark_variables):
    subprocess.run([sys.executable, EXAMPLE / "write_parquet.py"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "harness", "run", EXAMPLE / "const.yaml", "--spark", "--output", "out"]
    environ = tensorflow_only("pandas") | spark_variables
    done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    last = lines_in(tmp_path / "out")[-1]
    assert last["metrics"]["val_accuracy"] >= 0.93
    assert last["records"] >= 6 * 1437


def test_sigterm_to_every_process_saves_the_last_batch_although_it_ends_spark(tmp_path, spark_variables):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "cues").write_text("{}")
    options = {"batch": 12, "length": {"batches": 10**6}, "env": spark_variables, "flags": ["--spark"]}
    with Run(tmp_path, "resuming:KerasTrial", 2, **options) as run:
        run.wait_for_note("trained-0", 3)
        children = psutil.Process(run.process.pid).children(recursive=True)
        run.process.terminate()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        run.finish(128 + signal.SIGTERM)
    (checkpoint,) = (run.output / "trial-1" / "checkpoints").iterdir()
    assert checkpoint.name == f"batch-{run.noted('trained-0')[-1]['step']:09}"
    wait_until(lambda: not any(is_running(child.pid) for child in children), timeout_s=60)


RECORD_TRAFFIC = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE, so that no packet is dropped.
with open(sys.argv[1], "wb", 0) as file:
    print(flush=True)
    while True:
        file.write(tap.recv(1 << 17))
"""


def test_a_rank_gets_the_secrets_and_the_network_never_sees_them(tmp_path, spark_variables):
    """All of it runs in a network namespace of the test's own, whose every packet is recorded."""
    for name in ("notes", "s3"):
        (tmp_path / name).mkdir()
    with two_hosts(tmp_path) as hosts, servers.s3_server(tmp_path / "s3", FIRST, hosts.on_first()) as server:
        bucket = {"type": "s3", "bucket": servers.BUCKET, "endpoint_url": f"http://{FIRST}:{server.port}"}
        experiment = {
            "entrypoint": "with_secrets:Trial",
            "hyperparameters": {"global_batch_size": 4},
            "searcher": {"max_length": {"batches": 2}},
            "data": {"notes": str(tmp_path / "notes"), "api_token": "dummy-token"},
            "data_layer": bucket | {"access_key": servers.ACCESS_KEY, "secret_key": servers.SECRET_KEY},
            "environment": {"environment_variables": ["DB_PASSWORD=dummy-password"]},
        }
        (tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
        hosts.environ |= spark_variables
        record = hosts.on_first(sys.executable, "-c", RECORD_TRAFFIC, tmp_path / "traffic")
        with subprocess.Popen(record, stdout=subprocess.PIPE) as recorder:
            try:
                assert recorder.stdout.readline()
                hosts.harness(
                    "run", tmp_path / "experiment.yaml", TRIALS, "--spark", "--output", tmp_path / "o"
                )
            finally:
                recorder.kill()
    assert json.loads((tmp_path / "notes" / "trained").read_text()) == ["dummy-token", "dummy-password"]
    traffic = (tmp_path / "traffic").read_bytes()
    assert GREETING in traffic and b"GET /" in traffic
    for secret in (servers.SECRET_KEY, "dummy-token", "dummy-password"):
        assert secret.encode() not in traffic
