"""Bucket stores, when the location, the credentials or the permissions are wrong."""

import http.server
import json
import threading
import traceback
from pathlib import Path

import pytest

from datalayer.errors import StorageError, UsageError
from datalayer.stores import retries
from datalayer.stores.urls import open_store
from tests.support.dialects import S3, Gcs
from tests.support.proxy import ALWAYS
from tests.support.records import output_of, start_python
from tests.support.servers import ACCESS_KEY, BUCKET, SECRET_KEY

PASSWORD = "dummy-password"
OPERATIONS = {
    "read": lambda store, path: store.read("a"),
    "download": lambda store, path: store.download("a", path),
    "write": lambda store, path: store.write("a", b"."),
    "create": lambda store, path: store.create("a", b"."),
    "upload": lambda store, path: store.upload("a", path),
    "entries": lambda store, path: store.entries(""),
    "folders": lambda store, path: store.folders(""),
    "delete": lambda store, path: store.delete("a"),
}


def assert_no_secret(error, *others):
    text = repr(others)
    while error is not None:
        text += "".join(traceback.format_exception_only(error)) + repr(error) + repr(vars(error))
        error = error.__cause__ or error.__context__
    assert not [secret for secret in (ACCESS_KEY, SECRET_KEY, PASSWORD) if secret in text]


@pytest.fixture
def assert_refused(tmp_path):
    def check(store, cause):
        (tmp_path / "file").write_bytes(b".")
        for operation in OPERATIONS.values():
            with pytest.raises(StorageError, match=cause) as caught:
                operation(store, tmp_path / "file")
            assert caught.type is StorageError
            assert_no_secret(caught.value, store)

    return check


@pytest.mark.parametrize("wrong", ["access_key", "secret_key"])
def test_wrong_keys_are_named(s3_bucket, assert_refused, require, wrong):
    require(s3_bucket.server.program == "minio", "moto accepts any key")
    store = open_store(s3_bucket.url, **s3_bucket.options | {wrong: PASSWORD})
    assert_refused(store, "rejected the credentials")
    assert s3_bucket.proxy.count() == len(OPERATIONS)


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "rejected the credentials"), (403, "permission was denied.*Reading needs")]
)
def test_a_refusal_is_neither_retried_nor_taken_for_absence(bucket, assert_refused, status, cause):
    bucket.proxy.fail(status, times=ALWAYS)
    assert_refused(bucket.store, cause)
    assert bucket.proxy.count() == len(OPERATIONS)


@pytest.mark.parametrize(
    ("kind", "reply", "advice"),
    [
        ("s3", ("User: x is not authorized to perform: kms:Decrypt on resource: y",), "a KMS key"),
        ("s3", ("Not valid for the object's storage class", "InvalidObjectState"), "is archived"),
        ("s3", ("Denied with an explicit deny in a resource-based policy",), "more rights will not help"),
        ("s3", ("User: arn:aws:iam::1:user/kms is not authorized on bucket/hold",), "Reading needs"),
        ("gcs", ("Provided scope(s) are not authorized",), "access scopes"),
        ("gcs", ("Permission denied on Cloud KMS key.",), "a KMS key"),
        ("gcs", ("The billing account for the owning project is disabled",), "billing is off"),
        ("gcs", ("kms@example.com does not have storage.objects.get access",), "Reading needs"),
    ],
)
def test_a_refusal_is_quoted_and_gets_the_advice_for_its_cause(request, kind, reply, advice):
    bucket = request.getfixturevalue(f"{kind}_bucket")
    bucket.proxy.fail((S3() if kind == "s3" else Gcs()).error(403, *reply))
    with pytest.raises(StorageError, match=advice) as caught:
        bucket.store.read("kms/retention")
    assert reply[0] in str(caught.value)


@pytest.mark.parametrize("named_by", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "a profile"])
def test_a_server_that_is_not_given_by_keyword_gets_no_checksums(s3_bucket, monkeypatch, tmp_path, named_by):
    if named_by == "a profile":
        (tmp_path / "config").write_text(f"[default]\nendpoint_url = {s3_bucket.proxy.url}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    else:
        monkeypatch.setenv(named_by, s3_bucket.proxy.url)
    store = open_store(s3_bucket.url, access_key=ACCESS_KEY, secret_key=SECRET_KEY)
    store.write("a", b".")
    assert not [name for name in s3_bucket.proxy.requests[0].headers if "checksum" in name]
    s3_bucket.proxy.fail(403)
    with pytest.raises(StorageError, match="denied" if named_by == "a profile" else s3_bucket.proxy.url):
        store.read("a")


class BusyMetadata(http.server.BaseHTTPRequestHandler):
    """An instance's metadata service, which throttles the first `server.refusals` requests."""

    def do_GET(self):
        self.server.refusals -= 1
        keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": ""}
        body = (
            json.dumps(keys | {"Expiration": "2100-01-01T00:00:00Z"}) if self.path[-4:] == "role" else "role"
        )
        self.send_response_only(429 if self.server.refusals >= 0 else 200)
        self.end_headers()
        self.wfile.write(body.encode())

    do_PUT = do_GET


def test_s3_asks_a_busy_metadata_service_again(s3_bucket, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), BusyMetadata) as service:
        service.refusals = 4
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{service.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        try:
            assert open_store(s3_bucket.url, endpoint_url=s3_bucket.proxy.url).entries("") == []
        finally:
            service.shutdown()
    assert service.refusals < 0


def test_gcs_looks_for_credentials_again_and_for_longer_if_it_had_some(gcs_bucket, monkeypatch, tmp_path):
    import google.auth
    from google.auth.credentials import AnonymousCredentials

    failures = [None] * 1000

    def look_up(scopes):
        if failures:
            failures.pop()
            raise google.auth.exceptions.DefaultCredentialsError
        return AnonymousCredentials(), None

    def list_afresh():
        return open_store(gcs_bucket.url, **gcs_bucket.options).entries("")

    (tmp_path / "application_default_credentials.json").touch()
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr(google.auth, "default", look_up)
    monkeypatch.setattr(retries, "RETRY_FOR_S", 0.05)
    with pytest.raises(StorageError, match="no usable credentials"):
        list_afresh()
    failures.clear()
    assert list_afresh() == []
    failures += [None] * 20
    assert list_afresh() == []


def test_a_missing_bucket_is_not_an_empty_one(bucket, assert_refused):
    store = open_store(bucket.url.replace(BUCKET, "no-such-bucket"), **bucket.options)
    assert_refused(store, "no-such-bucket.*the bucket does not exist")


def test_s3_finds_keys_in_the_environment_once_they_are_there(s3_bucket, assert_refused, monkeypatch):
    store = open_store(s3_bucket.url, endpoint_url=s3_bucket.proxy.url)
    assert_refused(store, "no usable credentials.*AWS_ACCESS_KEY_ID")
    assert not s3_bucket.proxy.requests
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    assert store.create("a", b".")


def test_a_token_that_cannot_be_sent_is_not_quoted(s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_SESSION_TOKEN", f"{PASSWORD}\nmore")
    with pytest.raises(StorageError, match="line break") as caught:
        open_store(s3_bucket.url, endpoint_url=s3_bucket.proxy.url).read("a")
    assert_no_secret(caught.value)


def test_gcs_does_not_quote_a_key_that_stands_where_its_path_should(gcs_bucket, assert_refused, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", json.dumps({"private_key": PASSWORD}))
    assert_refused(gcs_bucket.store, "no usable credentials.*GOOGLE_APPLICATION_CREDENTIALS")
    assert not gcs_bucket.proxy.requests


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_gcs_is_anonymous_at_an_emulator(gcs_bucket, monkeypatch, scheme):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_bucket.proxy.url.replace("http://", scheme))
    assert open_store(gcs_bucket.url).entries("") == []
    [request] = gcs_bucket.proxy.requests
    assert "authorization" not in request.headers


def test_a_password_in_an_emulator_s_address_is_not_quoted(gcs_bucket, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_bucket.proxy.url.replace("://", f"://me:{PASSWORD}@"))
    gcs_bucket.proxy.fail(400)
    with pytest.raises(StorageError, match="HTTP 400") as caught:
        open_store(gcs_bucket.url).read("a")
    assert_no_secret(caught.value)


@pytest.mark.parametrize(
    ("scheme", "module", "package"),
    [("s3", "boto3", "boto3"), ("gs", "google.cloud.storage", "google-cloud-storage")],
)
def test_a_missing_sdk_is_named(scheme, module, package):
    script = """
        import sys
        sys.modules[sys.argv[2]] = None
        from datalayer.errors import MissingDependencyError
        from datalayer.stores.urls import open_store
        try:
            open_store(sys.argv[1] + "://bucket", endpoint_url="http://127.0.0.1:1")
        except MissingDependencyError as error:
            print(error)
    """
    assert f"pip install {package}`" in output_of(start_python(script, scheme, module))


@pytest.mark.parametrize(
    ("location", "options", "complaint"),
    [
        ("", {}, "must be the path of a folder"),
        (7, {}, "must be the path of a folder"),
        ("gcs://bucket", {}, "Write gs://"),
        (f"https://me:{PASSWORD}@127.0.0.1/bucket", {}, "as endpoint_url"),
        (Path("s3://bucket/a"), {}, "not as a Path"),
        ("file://relative/path", {}, "three slashes"),
        ("s3://", {}, "bucket's name is ''"),
        ("gs://a bucket/x", {}, "bucket's name is 'a bucket'"),
        (f"s3://{ACCESS_KEY}:{PASSWORD}/x@bucket", {}, "has credentials"),
        ("s3://bucket/a/../b", {}, r"no \. or \.\. part"),
        ("s3://bucket", {"secret_key": SECRET_KEY}, "only secret_key"),
        ("s3://bucket", {"access_key": ACCESS_KEY}, "only access_key"),
        ("s3://bucket", {"access_key": ACCESS_KEY, "secret_key": f"{SECRET_KEY}\n"}, "one line"),
        ("s3://bucket", {"endpoint_url": "127.0.0.1:9000"}, "must start with https://"),
        ("gs://bucket", {"endpoint_url": f"http://me:{PASSWORD}@127.0.0.1"}, "has credentials"),
        ("gs://bucket", {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}, "no such option"),
        ("folder", {"endpoint_url": "http://127.0.0.1"}, "Found endpoint_url.*a folder"),
    ],
)
def test_a_bad_location_is_explained(location, options, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        open_store(location, **options)
    assert_no_secret(caught.value)


def test_spellings_of_one_place_agree(tmp_path):
    folder = tmp_path / "a b"
    assert open_store(folder.as_uri()).locate("x") == open_store(folder).locate("x") == str(folder / "x")
    assert open_store("S3://bucket//a/b/").locate("x") == "s3://bucket/a/b/x"
    assert open_store("gs://bucket/").locate("x") == "gs://bucket/x"
