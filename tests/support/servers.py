"""Real S3 and GCS servers on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from tests.support.environments import ROOT
from tests.support.requirements import require

BUCKET = "test-bucket"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
_INSTALLED_BY_CI = ROOT / ".tools" / "minio" / "bin"
_START_LIMIT_S = 60

_GCS_EMULATOR = """
import sys
from gcp_storage_emulator import server, storage

# It would serialise its whole index after every write, which makes a long session quadratic.
storage.Storage._write_config_to_file = lambda self: None
server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket=sys.argv[2]).run()
"""

# The retries wait for the server to listen, and then out the 503s with which MinIO begins.
_CREATE_BUCKET = """
import sys, time, boto3, botocore.config, botocore.exceptions as errors

url, access_key, secret_key, bucket = sys.argv[1:]
once = botocore.config.Config(retries={"total_max_attempts": 1})
session = boto3.Session(access_key, secret_key, region_name="us-east-1")
client = session.client("s3", endpoint_url=url, config=once)
for attempts_left in reversed(range(600)):
    try:
        client.create_bucket(Bucket=bucket)
        break
    except (errors.BotoCoreError, errors.ClientError):
        if not attempts_left:
            raise
        time.sleep(0.1)
"""


@dataclass(frozen=True)
class Server:
    """`turn` is held around each request, for a server that cannot be trusted with two at once."""

    kind: str
    program: str
    port: int
    turn: contextlib.AbstractContextManager


@contextlib.contextmanager
def s3_server(folder, address="127.0.0.1", enter=()):
    """`enter` is a command prefix that leads into a network namespace of the test's, which has `address`."""
    port = free_port()
    if minio := shutil.which("minio") or shutil.which("minio", path=_INSTALLED_BY_CI):
        command = [minio, "server", "--quiet", "--address", f"{address}:{port}"]
        command += ["--certs-dir", folder / "certs", folder / "data"]
        server = Server("s3", "minio", port, contextlib.nullcontext())
    else:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            require(False, "MinIO is not installed")
        command = [sys.executable, "-m", "moto.server", "--host", address, "--port", str(port)]
        # Left to itself, moto now and then lets two conditional writes win.
        server = Server("s3", "moto", port, threading.Lock())
    variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with _running([*enter, *command], None, folder, **variables):
        create = [
            sys.executable,
            "-c",
            _CREATE_BUCKET,
            f"http://{address}:{port}",
            ACCESS_KEY,
            SECRET_KEY,
            BUCKET,
        ]
        subprocess.run([*enter, *create], check=True, timeout=2 * _START_LIMIT_S)
        yield server


@contextlib.contextmanager
def gcs_server(folder):
    port = free_port()
    with _running([sys.executable, "-c", _GCS_EMULATOR, str(port), BUCKET], port, folder):
        yield Server("gcs", "gcp-storage-emulator", port, threading.Lock())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _running(command, port, folder, **variables):
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + _START_LIMIT_S
        while port is not None and not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
