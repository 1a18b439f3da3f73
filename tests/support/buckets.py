"""Fixtures that give a test a fresh folder in a bucket, behind a proxy of its own."""

import contextlib
import functools
import uuid

import pytest

from datalayer.stores import connection, retries
from datalayer.stores.urls import open_store
from tests.support import servers
from tests.support.proxy import Proxy


class Bucket:
    """`url` and `options` open it, and `config` is the same as an experiment's `data_layer` section."""

    def __init__(self, server, prefix=None):
        self.server, self.kind, self.prefix = server, server.kind, prefix or f"tests/{uuid.uuid4().hex[:12]}"
        self.url = f"{'s3' if self.kind == 's3' else 'gs'}://{servers.BUCKET}/{self.prefix}"
        self.proxy = Proxy(server, self.prefix)
        self._proxies = [self.proxy]
        self.options = {"endpoint_url": self.proxy.url}
        if self.kind == "s3":
            self.options |= {"access_key": servers.ACCESS_KEY, "secret_key": servers.SECRET_KEY}
        place = {"type": self.kind, "bucket": servers.BUCKET, "bucket_directory_path": self.prefix}
        self.config = place | self.options
        self.store = open_store(self.url, **self.options)

    @functools.cached_property
    def direct(self):
        """A store of the same folder that `proxy` neither counts nor disturbs."""
        self._proxies.append(proxy := Proxy(self.server, self.prefix))
        return open_store(self.url, **self.options | {"endpoint_url": proxy.url})

    def close(self):
        for proxy in self._proxies:
            proxy.close()
        connection._have_answered.clear()  # Another test's server may get the same port.


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    with servers.gcs_server(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture
def s3_bucket(s3_server):
    with contextlib.closing(Bucket(s3_server)) as fresh:
        yield fresh


@pytest.fixture
def gcs_bucket(gcs_server):
    with contextlib.closing(Bucket(gcs_server)) as fresh:
        yield fresh


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")


@pytest.fixture
def short_retries(monkeypatch):
    """Makes this process give up on a failing server after half a second."""
    monkeypatch.setattr(retries, "RETRY_FOR_S", 0.5)
    monkeypatch.setattr(retries, "OUTAGE_S", 0.5)
