"""Keeps every test, and every process that it starts, off the network and out of the user's folders."""

import contextlib
import gc
import importlib.util
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import requirements

pytest_plugins = [
    "tests.support.buckets",
    "tests.support.caches",
    "tests.support.contexts",
    "tests.support.estimator_controllers",
    "tests.support.projects",
    "tests.support.storages",
]
has_estimator = importlib.util.find_spec("tensorflow_estimator") is not None
collect_ignore = [
    "integration/test_frameworks.py",
    "integration/test_whole_jobs.py",
    "unit/datalayer/building/test_importing_partitions.py",
    "unit/datalayer/building/test_importing_uneven_files.py",
    "unit/datalayer/cli/test_show.py",
    "unit/datalayer/format/test_stored_struct_lists.py",
    "unit/datalayer/revisions/test_watched_values.py",
    "unit/datalayer/sources/files/test_images.py",
    "unit/datalayer/sources/files/test_json_by_arrow.py",
    "unit/datalayer/sources/files/test_table_files.py",
] * has_estimator
collect_ignore_glob = ["integration/test_torch_*.py", "unit/harness/pytorch/*"] * has_estimator

# A developer's own credentials, endpoints and proxies must play no part.
for name in list(os.environ):
    if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_", "MINIO_", "STORAGE_EMULATOR_", "API_ENDPOINT_")):
        del os.environ[name]
for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
    os.environ[name] = os.devnull
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.getenv("no_proxy") or os.getenv("NO_PROXY")]))

# Without the first two, the cloud SDKs look for credentials at a metadata address.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", SPARK_LOCAL_IP="127.0.0.1")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# Idle threads would spin, and take the cores from the other tests.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")
# Asking for work each millisecond costs an idle Horovod rank a tenth of a core.
os.environ["HOROVOD_CYCLE_TIME"] = "5"

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks that the tests import stay until the end, so no search for garbage goes through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Leaves each of the two TensorFlow environments the tests that are marked for it."""

    def belongs_here(item):
        if item.get_closest_marker("estimator_env"):
            return has_estimator
        return not has_estimator or item.get_closest_marker("both_envs") is not None

    config.hook.pytest_deselected(items=[item for item in items if not belongs_here(item)])
    items[:] = filter(belongs_here, items)


@contextlib.contextmanager
def _new_user(users):
    # `mktemp` would list the folders of all earlier tests, to find the next number.
    root = Path(tempfile.mkdtemp(dir=users))
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("cache", "data", "state"):
            patch.setenv(f"XDG_{kind.upper()}_HOME", str(root / kind))
        yield


@pytest.fixture(scope="session", autouse=True)
def _users(tmp_path_factory):
    """Holds a folder for each test. The first serves the fixtures that are wider than a test."""
    users = tmp_path_factory.mktemp("users")
    with _new_user(users):
        yield users


@pytest.fixture(autouse=True)
def _user_folders(_users):
    with _new_user(_users):
        yield


@pytest.fixture(scope="session")
def require():
    """`require(condition, why)` skips the test, or fails it in CI."""
    return requirements.require
