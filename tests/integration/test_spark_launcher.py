"""`harness run --spark`, on local Spark."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from harness.launch import admission
from tests.support.harness_runs import Run, is_running, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "spark"
SPARK = "--master local[2] --conf spark.ui.enabled=false --driver-java-options -XX:TieredStopAtLevel=1"


@pytest.fixture
def spark_variables(require):
    require(find_spec("pyspark") and shutil.which("java"), "install Java and the spark extra")
    require(find_spec("horovod"), "run `harness install-horovod`")
    return {"PYSPARK_SUBMIT_ARGS": f"{SPARK} pyspark-shell", "CUDA_VISIBLE_DEVICES": ""}


def test_the_example_trains_from_parquet_on_two_executor_slots(tmp_path, spark_variables):
    subprocess.run([sys.executable, EXAMPLE / "write_parquet.py"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "harness", "run", EXAMPLE / "const.yaml", "--spark", "--output", "out"]
    environ = os.environ | spark_variables
    done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    last = json.loads((tmp_path / "out/trial-1/metrics.jsonl").read_text().splitlines()[-1])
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


@pytest.mark.parametrize("same_key", [True, False])
def test_only_two_ends_with_one_key_get_a_connection(same_key):
    key = admission.new_key()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        calling = pool.submit(
            admission.call, listener.getsockname(), key if same_key else admission.new_key()
        )
        with listener.accept()[0] as connection:
            if same_key:
                admission.admit(connection, key)
                with calling.result() as caller:
                    caller.sendall(b"x")
                    assert connection.recv(1) == b"x"
            else:
                with pytest.raises(ConnectionRefusedError):
                    admission.admit(connection, key)
                assert isinstance(calling.exception(), ConnectionRefusedError)
