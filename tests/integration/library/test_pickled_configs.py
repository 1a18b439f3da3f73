"""A pickled config gives its secrets to a worker, and to no other process."""

import multiprocessing
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pytest

from datalayer.stores.credentials import dumps_for_worker
from master_config import ExperimentConfig, parse_experiment
from master_config.sections.masking import MASK
from tests.support.records import output_of, start_python
from tests.support.secret_sections import sections

SECRET = "dummy7Hunter2"
S3 = {"type": "s3", "bucket": "team", "access_key": "dummy-access", "secret_key": "dummy/secret+key"}


def test_a_worker_gets_the_secrets_and_another_program_is_told_that_it_has_none(tmp_path):
    settings = {"hyperparameters": {"global_batch_size": 8}, "data": {"api_token": SECRET, "size": 3}}
    config = parse_experiment(settings | {"data_layer": S3, "checkpoint_storage": S3})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(ExperimentConfig.data_values, [config])["api_token"] == SECRET
    (tmp_path / "plain").write_bytes(pickle.dumps(config))
    (tmp_path / "worker").write_bytes(dumps_for_worker(lambda: config))
    script = """
        import logging, pathlib, pickle, sys
        logging.basicConfig(stream=sys.stdout)
        plain, worker = (pickle.loads(pathlib.Path(sys.argv[1], x).read_bytes()) for x in ("plain", "worker"))
        for config in (plain, worker()):
            print(config.data_values(), config.data_layer.connection().get("secret_key"))
    """
    warning, plain, worker = output_of(start_python(script, tmp_path)).splitlines()
    assert "masks for data.api_token. Load its file" in warning
    assert plain == f"{ {'api_token': MASK, 'size': 3} } None"
    assert worker == f"{config.data_values()} {S3['secret_key']}"


@pytest.mark.parametrize(("dumps", "key"), [(ForkingPickler.dumps, "SECRET11111"), (pickle.dumps, "*" * 10)])
def test_only_a_worker_gets_the_values(dumps, key):
    code = "import pickle, sys; found = pickle.load(sys.stdin.buffer); print(found[0]['api_key'], found)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=bytes(dumps(sections())), capture_output=True, check=True
    )
    value, shown = done.stdout.decode().split(" ", 1)
    assert value == key and "SECRET" not in shown
