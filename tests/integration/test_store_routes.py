"""Ranges go where the SDK's requests go: with its credentials, region, certificates and proxies."""

import contextlib
import datetime
import http.server
import ipaddress
import json
import re
import select
import socket
import ssl
import threading
import time

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from datalayer.errors import StorageError
from datalayer.stores import retries
from datalayer.stores.ranges import bucket_reader, pacing
from datalayer.stores.urls import open_store

DATA = bytes(range(256)) * 400
KEYS = {"access_key": "dummy-access-key", "secret_key": "dummy-secret-key"}
BUNDLE_VARIABLES = {"s3": "AWS_CA_BUNDLE", "gs": "REQUESTS_CA_BUNDLE"}


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves ranges of DATA under any name, tunnels as a proxy does, and issues tokens."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        if not self.server.answer(self):
            start, last = map(int, re.findall(r"\d+", self.headers["range"]))
            self.reply(206, DATA[start : last + 1], {"content-range": f"bytes {start}-{last}/{len(DATA)}"})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.reply(200, json.dumps({"access_token": self.server.token, "expires_in": 3600}).encode())

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)
        self.close_connection = True

    def reply(self, status, body, headers=None):
        self.send_response_only(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True


@pytest.fixture
def serve(monkeypatch):
    def start(certificate=None, answer=lambda handler: False):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.answer = [], answer
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        return server

    monkeypatch.setattr(pacing, "_SOONEST_HEDGE_S", 600)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "certificate.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


def store_at(scheme, server):
    return open_store(f"{scheme}://bucket/folder", endpoint_url=server.url, **KEYS if scheme == "s3" else {})


def read(store, key="a"):
    """Whether the bytes are right."""
    out = bytearray(30)
    store.read_ranges([key] * 3, [5, 100, 200], [10] * 3, memoryview(out))
    return out == DATA[5:15] + DATA[100:110] + DATA[200:210]


def by_sdk(server):
    return sum(headers["user-agent"] != "datalayer" for _, headers in server.seen)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_only_the_certificates_that_the_sdk_trusts_are_trusted(serve, certificate, monkeypatch, scheme):
    server = serve(certificate)
    with pytest.raises(StorageError, match="no trusted TLS connection"):
        read(store_at(scheme, server))
    assert server.seen == []
    monkeypatch.setenv(BUNDLE_VARIABLES[scheme], str(certificate))
    assert read(store_at(scheme, server)) and by_sdk(server) == 0


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_proxy_of_the_sdk_is_used(serve, certificate, monkeypatch, scheme, is_exempt):
    server, proxy = serve(certificate), serve()
    monkeypatch.setenv(BUNDLE_VARIABLES[scheme], str(certificate))
    monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "other.invalid")
    assert read(store_at(scheme, server)) and by_sdk(server) == 0
    logins = {headers["proxy-authorization"] for _, headers in proxy.seen}
    assert logins == (set() if is_exempt else {"Basic bWU6cEBzcw=="})


def test_signatures_are_those_of_the_sdk_and_follow_renewed_credentials(serve, tmp_path, monkeypatch):
    def issue(token):
        keys = {"Version": 1, "AccessKeyId": "key", "SecretAccessKey": f"of {token}", "SessionToken": token}
        soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300))
        (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": soon}))

    (tmp_path / "config").write_text(f"[default]\nregion=eu-west-3\ncredential_process=cat {tmp_path}/keys")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setattr(bucket_reader, "ROUTE_LIFE_S", 0)
    server = serve()
    store = open_store("s3://bucket/folder", endpoint_url=server.url)
    for token in ("first/+=", "second"):
        issue(token)
        assert read(store, "a b/é+%")
        path, headers = server.seen[-1]
        signed = {name: value for name, value in headers.items() if name.lower().startswith("x-amz-")}
        request = AWSRequest("GET", server.url + path, signed)
        request.context["timestamp"] = headers["x-amz-date"]
        auth = SigV4Auth(Credentials("key", f"of {token}", token), "s3", "eu-west-3")
        auth._normalize_url_path = str
        expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        assert (headers["authorization"][-64:], headers["x-amz-security-token"]) == (expected, token)
    assert by_sdk(server) == 0


def test_a_bucket_in_another_region_is_followed_there(serve):
    def redirect(handler):
        if "/eu-north-1/s3/" not in handler.headers["authorization"]:
            body = b"<Error><Code>PermanentRedirect</Code></Error>"
            return handler.reply(301, body, {"x-amz-bucket-region": "eu-north-1"})

    store = store_at("s3", server := serve(answer=redirect))
    assert read(store)
    server.seen.clear()
    assert read(store) and (len(server.seen), by_sdk(server)) == (3, 0)


def test_a_token_that_is_refused_is_renewed(serve, tmp_path, monkeypatch):
    def refuse(handler):
        return handler.headers["authorization"] != f"Bearer {server.token}" and handler.reply(401, b"{}")

    server = serve(answer=refuse)
    login = {"type": "external_account_authorized_user", "token_url": f"{server.url}/token"}
    login |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy")
    (tmp_path / "login.json").write_text(json.dumps(login))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "login.json"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "dummy")
    store, server.token = store_at("gs", server), "first"
    assert read(store) and by_sdk(server) == 0
    server.token = "second"
    assert read(store)
    server.seen.clear()
    assert read(store) and (len(server.seen), by_sdk(server)) == (3, 0)


def test_a_body_that_trickles_is_fetched_again(serve, monkeypatch):
    def trickle(handler):
        if len(server.seen) <= 2:
            handler.reply(206, b"", {"content-length": 100_000, "content-range": "bytes 0-99999/102400"})
            while True:
                handler.wfile.write(b".")
                time.sleep(0.02)

    monkeypatch.setattr(retries, "TIMEOUT_S", 0.3)
    monkeypatch.setattr(retries, "RETRY_FOR_S", 2.0)
    server, out = serve(answer=trickle), bytearray(100_000)
    store_at("s3", server).read_ranges(["a"], [0], [100_000], memoryview(out))
    assert {bytes(out)} == {DATA[:100_000]} and by_sdk(server) >= 2
