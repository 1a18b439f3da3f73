"""A trial's storage pickles none of the experiment's secrets, and its factories get them anywhere."""

import os
import pickle
import time
from pathlib import Path

import cloudpickle

from tests.support.records import read


def test_a_trials_storage_pickles_no_secret_and_still_builds(config, make_context):
    config["data"]["api_token"], config["hyperparameters"]["password"] = "dummy-token", "dummy-password"
    context = make_context()
    storage = context.experimental.storage
    assert b"dummy" not in pickle.dumps(storage) + cloudpickle.dumps(storage)
    make = pickle.loads(pickle.dumps(storage)).cacheable("numbers", 1)
    assert read(make(lambda: range(context.get_hparam("size")))().stream()) == [0, 1, 2]


def test_the_workers_of_a_trials_factory_get_its_secrets(config, make_context, tmp_path):
    config["data"]["api_token"], config["hyperparameters"]["password"] = "dummy-token", "dummy-password"
    env, folder = make_context().env, str(tmp_path)

    @make_context().experimental.storage.cacheable("seen", 1, parts=[0, 1], workers=2)
    def make(part):
        Path(folder, f"begun-{part}").touch()
        deadline = time.monotonic() + 60
        while not Path(folder, f"begun-{1 - part}").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return [(os.getpid(), env.config.data_values()["api_token"], env.hparam("password"))]

    first, second = make().stream()
    assert first[0] != second[0]
    assert first[1:] == second[1:] == ("dummy-token", "dummy-password")


def test_a_factory_that_reads_secrets_stores_none(config, make_context, tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "dummy-key")
    config["hyperparameters"] |= {"password": 48151623, "api_key": "dummy-key"}
    context, url, pin = make_context(), "https://me:dummy-password@example.com/a", 73737373

    @context.experimental.storage.cacheable("lengths", 1, parts=[url])
    def make(part, argument):
        values = [url, pin, os.environ["API_KEY"], *map(context.get_hparam, ["password", "api_key"])]
        return [len(str(value)) for value in values]

    assert read(make(url).stream()) == [39, 8, 9, 8, 9]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.json"))
    assert b"lengths" in stored
    assert [secret for secret in (b"dummy", b"48151623", b"73737373") if secret in stored] == []
