"""Google Cloud Storage as a store."""

import base64
import contextlib
import functools
import os
import random
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from datalayer.errors import MissingDependencyError
from datalayer.stores import bucket as buckets
from datalayer.stores import refusals, retries
from datalayer.stores.base import Entry
from datalayer.stores.bucket import BucketStore, Page
from datalayer.stores.downloads import READ_BYTES, Body, range_header
from datalayer.stores.ranges.routes import Route
from datalayer.stores.retries import Cause, Fault

try:
    import google.auth
    import google.cloud.storage as storage
    import google_crc32c
    import requests
    import urllib3
    from google.api_core import exceptions
    from google.auth import exceptions as auth_exceptions
    from google.auth.credentials import AnonymousCredentials
    from google.auth.transport.requests import AuthorizedSession
    from google.cloud.storage._media import _upload
    from google.cloud.storage.exceptions import DataCorruption
    from google.cloud.storage.retry import DEFAULT_RETRY
except ImportError as missing:
    raise MissingDependencyError("A gs:// storage", "google-cloud-storage", "gcs") from missing

_SCOPES = ("https://www.googleapis.com/auth/devstorage.read_write",)
_SEND_BYTES = 1 << 17
_LISTED_FIELDS = "kind,items(name,size,generation),prefixes,nextPageToken"
_CONNECTION_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
    auth_exceptions.TransportError,
    exceptions.RetryError,
    ConnectionError,
    TimeoutError,
)
# Each small upload draws a number. In the background, that would shift a sequence that the user has seeded.
_upload.random = random.SystemRandom()


class _AbsentError(Exception):
    """The bucket exists, and the object does not."""


class _PiecewiseAdapter(requests.adapters.HTTPAdapter):
    """A time-out bounds each send, so a body that went in one would fail on a slow link."""

    def send(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(request.body, bytes) and len(request.body) > _SEND_BYTES:
            body, request = memoryview(request.body), request.copy()
            request.body = [body[low : low + _SEND_BYTES] for low in range(0, len(body), _SEND_BYTES)]
        return super().send(request, *args, **kwargs)


@dataclass
class _Client:
    bucket: Any
    session: Any
    endpoint_url: str
    has_seen_bucket: bool = False


class GcsStore(BucketStore[_Client]):
    """Keeps each object below `prefix`, with Google's application default credentials."""

    advice: ClassVar[dict[Cause, str]] = {
        Cause.NO_CREDENTIALS: "Run `gcloud auth application-default login`, or set "
        "GOOGLE_APPLICATION_CREDENTIALS to the path of a service account's key file.",
        Cause.WRONG_CREDENTIALS: "Run `gcloud auth application-default login` again, or check the key file "
        "that GOOGLE_APPLICATION_CREDENTIALS names.",
        Cause.DENIED: "Reading needs the role roles/storage.objectViewer, and building "
        "roles/storage.objectUser. Have it granted, or use other credentials.",
    }

    def _connect(self) -> _Client:
        endpoint_url = self._endpoint_url()
        # Finding no file, google.auth.default would go on to ask a metadata server.
        anonymous = endpoint_url and not _has_credentials_file()
        credentials = AnonymousCredentials() if anonymous else google.auth.default(_SCOPES)[0]
        # Anonymous credentials cannot be refreshed, and trying would hide the server's 401.
        session = AuthorizedSession(credentials, max_refresh_attempts=0 if anonymous else 1)
        for scheme in ("http://", "https://"):
            session.mount(scheme, _PiecewiseAdapter(pool_maxsize=buckets.CONNECTIONS))
        options = {"api_endpoint": endpoint_url.rstrip("/")} if endpoint_url else None
        client = storage.Client(project=None, credentials=credentials, _http=session, client_options=options)
        # Otherwise an SDK thread fetches the bucket's details for its traces, with retries of its own.
        client._bucket_metadata_cache = None
        return _Client(client.bucket(self.address.bucket), session, client.api_endpoint)

    def _endpoint_url(self) -> str | None:
        url = self.address.endpoint_url or os.environ.get("STORAGE_EMULATOR_HOST")
        return f"http://{url}" if url and "://" not in url else url

    @contextlib.contextmanager
    def _get(self, client: _Client, name: str, start: int, last: int | None = None) -> Iterator[Body | None]:
        # Not Blob.download_to_file, whose 8 KiB reads keep parallel downloads waiting for the GIL.
        path = f"download/storage/v1/b/{self.address.bucket}/o/{urllib.parse.quote(name, safe='')}"
        url, span = f"{client.endpoint_url}/{path}?alt=media", range_header(start, last)
        with client.session.get(url, headers=span, stream=True, timeout=retries.TIMEOUT_S) as reply:
            if reply.status_code not in ((200, 206, 416) if span else (200,)):
                raise self._absent_or(client, exceptions.from_http_response(reply))
            yield None if reply.status_code == 416 else _body_of(reply)

    def _route(self, client: _Client) -> Route | None:
        session, headers = client.session, dict[str, str]()
        url = f"{client.endpoint_url}/download/storage/v1/b/{self.address.bucket}/o/{{}}?alt=media"
        transport = functools.partial(session._auth_request, timeout=retries.TIMEOUT_S)
        session.credentials.before_request(transport, "GET", url, headers)
        settings = session.merge_environment_settings(url, {}, None, None, None)
        trusted = requests.utils.DEFAULT_CA_BUNDLE_PATH if settings["verify"] is True else settings["verify"]
        return Route(url, trusted, requests.utils.select_proxy(url, settings["proxies"]), headers)

    def _put(
        self, client: _Client, name: str, file: BinaryIO, size_bytes: int, if_absent: bool = False
    ) -> None:
        is_large = size_bytes > buckets.LARGE_BYTES and not if_absent
        # A new Blob each time: one that is used again insists on the generation that it last saw.
        client.bucket.blob(name, chunk_size=buckets.PART_BYTES).upload_from_file(
            file,
            size=size_bytes,
            if_generation_match=0 if if_absent else None,
            timeout=retries.TIMEOUT_S,
            retry=DEFAULT_RETRY.with_timeout(retries.RETRY_FOR_S) if is_large else None,
        )

    def _list(self, client: _Client, prefix: str, delimiter: str, token: str | None) -> Page:
        listing = client.bucket.list_blobs(
            prefix=prefix,
            delimiter=delimiter or None,
            page_token=token,
            fields=_LISTED_FIELDS,
            timeout=retries.TIMEOUT_S,
            retry=None,
        )
        page = next(listing.pages)
        client.has_seen_bucket = True
        entries = [Entry(blob.name, blob.size, str(blob.generation)) for blob in page]
        return Page(entries, list(page.prefixes), listing.next_page_token)

    def _delete(self, client: _Client, name: str) -> None:
        try:
            client.bucket.blob(name).delete(timeout=retries.TIMEOUT_S, retry=None)
        except exceptions.NotFound as error:
            raise self._absent_or(client, error) from None

    def _absent_or(self, client: _Client, error: Exception) -> Exception:
        """A missing bucket gives a 404 too. Google's text tells the two apart, but an emulator's may not."""
        text = str(getattr(error, "message", "")).lower()
        if not isinstance(error, exceptions.NotFound) or "bucket does not exist" in text:
            return error
        if "no such object" not in text and not client.has_seen_bucket:
            self._list(client, self.address.name(""), "/", None)
        return _AbsentError()

    def _diagnose(self, error: Exception) -> Fault:
        if isinstance(error, _AbsentError):
            return Fault(Cause.ABSENT, "HTTP 404")
        if isinstance(error, _CONNECTION_ERRORS):
            return retries.connection_fault(error)
        if isinstance(error, DataCorruption):
            return Fault(Cause.TRANSIENT, "a transfer with the wrong checksum")
        if isinstance(error, exceptions.GoogleAPICallError):
            return _http_fault(int(error.code or 0), str(error.message))
        # The text of these can quote a key file, or the key itself if the variable holds it by mistake.
        if isinstance(error, auth_exceptions.RefreshError):
            if error.retryable:
                return Fault(Cause.TRANSIENT, "no token was issued")
            if isinstance(error.__cause__, auth_exceptions.TransportError):
                return Fault(
                    Cause.NO_CREDENTIALS, "the metadata service gave no token", may_be_transient=True
                )
            return Fault(Cause.WRONG_CREDENTIALS, "no token was issued")
        if isinstance(error, auth_exceptions.GoogleAuthError):
            # Unless a key file is named, the search ends at a metadata service, which may have been busy.
            may_be_transient = not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            return Fault(Cause.NO_CREDENTIALS, type(error).__name__, may_be_transient=may_be_transient)
        return Fault(Cause.OTHER, _masked(f"{type(error).__name__}: {error}"))


def _body_of(reply: Any) -> Body:
    headers = reply.headers
    pieces = iter(functools.partial(reply.raw.read1, READ_BYTES, decode_content=True), b"")
    # The checksum and the ranges of an object that is stored with gzip are not those of its content.
    if "gzip" in (headers.get("x-goog-stored-content-encoding"), headers.get("content-encoding")):
        return Body(pieces, reply.status_code == 206, None)
    expected = re.search(r"crc32c=([^,\s]+)", headers.get("x-goog-hash", ""))
    checksum = (google_crc32c.Checksum(), base64.b64decode(expected[1])) if expected else None
    return Body(
        pieces,
        reply.status_code == 206,
        headers.get("x-goog-generation"),
        checksum,
        headers.get("content-range", ""),
    )


def _http_fault(status: int, message: str) -> Fault:
    # 410 ends an upload session that the server has lost, and a new attempt starts another.
    cause = {404: Cause.NO_BUCKET, 410: Cause.TRANSIENT}.get(status) or retries.cause_of_status(status)
    if status == 404 and "upload_id=" in message:
        cause = Cause.TRANSIENT
    if cause not in (Cause.OTHER, Cause.DENIED):
        return Fault(cause, f"HTTP {status}")
    advice = refusals.advice_on(message) if cause is Cause.DENIED else ""
    return Fault(cause, f"HTTP {status}: {_masked(message)}", advice)


def _masked(text: str) -> str:
    # Whoever has an upload session's id may write to it.
    return retries.without_secrets(text, re.findall(r"upload_id=([^&\s]+)", text))


def _has_credentials_file() -> bool:
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    logged_in = os.path.isfile(Path(folder, "application_default_credentials.json"))
    return logged_in or bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
