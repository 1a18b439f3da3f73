"""A MinIO server on loopback, with one bucket."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from benchmarks.errors import BenchmarkError

_INSTALLED_BY_CI = Path(__file__).parents[1] / ".tools" / "minio" / "bin"
_START_LIMIT_S = 60


@dataclass(frozen=True)
class Uploaded:
    file: Path
    etag: str


@dataclass(frozen=True)
class Bucket:
    endpoint_url: str
    secret_key: str = field(repr=False)
    access_key: str = "benchmark"
    name: str = "benchmark"
    server_pid: int = 0

    @property
    def variables(self) -> dict[str, str]:
        """For the loaders that find a server through the environment."""
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "S3_ENDPOINT_URL": self.endpoint_url,
            "AWS_ALLOW_HTTP": "true",
        }

    def put_in_environment(self) -> None:
        """The user's own credentials and endpoints then play no part."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
        os.environ.update(self.variables | files, AWS_EC2_METADATA_DISABLED="true")

    def server_cpu_s(self) -> float:
        """With that of this process, which runs the relay."""
        user, system = Path(f"/proc/{self.server_pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") + time.process_time()

    def url(self, prefix: str) -> str:
        return f"s3://{self.name}/{prefix}"

    def client(self) -> Any:
        session = boto3.Session(self.access_key, self.secret_key, region_name="us-east-1")
        config = botocore.config.Config(max_pool_connections=32)
        return session.client("s3", endpoint_url=self.endpoint_url, config=config)

    def upload(self, folder: Path) -> dict[str, Uploaded]:
        """Returns the objects by the paths of their URLs."""
        client = self.client()

        def put(path: Path) -> tuple[str, Uploaded]:
            key = str(path.relative_to(folder.parent))
            with path.open("rb") as file:
                reply = client.put_object(Bucket=self.name, Key=key, Body=file)
            return f"/{self.name}/{key}", Uploaded(path, reply["ETag"])

        with ThreadPoolExecutor(8) as threads:
            return dict(threads.map(put, filter(Path.is_file, folder.rglob("*"))))


def find_minio() -> str | None:
    return shutil.which("minio") or shutil.which("minio", path=_INSTALLED_BY_CI)


def require_minio() -> str:
    if not (minio := find_minio()):
        raise BenchmarkError("minio is not on PATH. Install it with `make minio`.")
    return minio


@contextlib.contextmanager
def serving(minio: str, folder: Path) -> Iterator[Bucket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    bucket = Bucket(f"http://{address}", secrets.token_hex(16))
    variables = {"MINIO_ROOT_USER": bucket.access_key, "MINIO_ROOT_PASSWORD": bucket.secret_key}
    server = subprocess.Popen(
        [minio, "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "data"],
        env={**os.environ, **variables, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        _create(bucket)
        yield replace(bucket, server_pid=server.pid)
    finally:
        server.kill()
        server.wait()


def _create(bucket: Bucket) -> None:
    deadline = time.monotonic() + _START_LIMIT_S
    while True:
        try:
            bucket.client().create_bucket(Bucket=bucket.name)
            return
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"MinIO did not answer within {_START_LIMIT_S} s: {error}") from None
            time.sleep(0.1)
