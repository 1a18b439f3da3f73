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
from pathlib import Path

from tests.support.requirements import require

BUCKET = "test-bucket"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
_INSTALLED_BY_CI = Path(__file__).parents[2] / ".tools" / "minio" / "bin"
_START_LIMIT_S = 60

_GCS_EMULATOR = """
import sys
from gcp_storage_emulator import server, storage

# It would serialise its whole index after every write, which makes a long session quadratic.
storage.Storage._write_config_to_file = lambda self: None
server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket=sys.argv[2]).run()
"""


@dataclass(frozen=True)
class Server:
    """`turn` is held around each request, for a server that cannot be trusted with two at once."""

    kind: str
    program: str
    port: int
    turn: contextlib.AbstractContextManager


@contextlib.contextmanager
def s3_server(folder):
    port = free_port()
    if minio := shutil.which("minio") or shutil.which("minio", path=_INSTALLED_BY_CI):
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}"]
        command += ["--certs-dir", folder / "certs", folder / "data"]
        server = Server("s3", "minio", port, contextlib.nullcontext())
    else:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            require(False, "MinIO is not installed")
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        # Left to itself, moto now and then lets two conditional writes win.
        server = Server("s3", "moto", port, threading.Lock())
    variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    with _running(command, port, folder, MINIO_UPDATE="off", MINIO_BROWSER="off", **variables):
        _create_s3_bucket(port)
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
        while not _listens(port):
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


def _create_s3_bucket(port):
    import boto3
    from botocore.config import Config

    # MinIO answers 503 for a moment after it starts to listen.
    patient = Config(retries={"mode": "standard", "total_max_attempts": 10})
    session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
    with contextlib.closing(
        session.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=patient)
    ) as s3:
        s3.create_bucket(Bucket=BUCKET)
