"""Amazon S3, and servers that speak its protocol, as a store."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, ClassVar

from datalayer.errors import MissingDependencyError
from datalayer.stores import bucket as buckets
from datalayer.stores import refusals, retries
from datalayer.stores.base import Entry
from datalayer.stores.bucket import BucketStore, Page
from datalayer.stores.downloads import READ_BYTES, Body, WrongChecksum, range_header
from datalayer.stores.ranges.routes import Route, SignedRoute, signing_region
from datalayer.stores.retries import Cause, Fault

try:
    import boto3
    import urllib3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config
    from botocore.httpsession import get_cert_path
    from botocore.parsers import ResponseParserError
except ImportError as missing:
    raise MissingDependencyError("An s3:// storage", "boto3", "s3") from missing

_PART_ATTEMPTS = 5
_DRY_RUN_KEY = ".datalayer-dry-run"
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_AMAZON = re.compile(r"\.(amazonaws\.(com|com\.cn|eu)|api\.aws)/?$")
_CAUSES = {
    "NoSuchKey": Cause.ABSENT,
    "NoSuchBucket": Cause.NO_BUCKET,
    # Not a matter of permission, though its status is 403.
    "RequestTimeTooSkewed": Cause.OTHER,
    **dict.fromkeys(
        ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId"),
        Cause.WRONG_CREDENTIALS,
    ),
    **dict.fromkeys(
        ("RequestTimeout", "IncompleteBody", "BadDigest", "InternalError", "SlowDown", "Throttling"),
        Cause.TRANSIENT,
    ),
}
_CONNECTION_ERRORS = (
    exceptions.ConnectionError,
    exceptions.ConnectionClosedError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    ConnectionError,
    TimeoutError,
)
_LOOK_UP_ERRORS = (exceptions.CredentialRetrievalError, exceptions.MetadataRetrievalError)
_CREDENTIAL_ERRORS = (
    *_LOOK_UP_ERRORS,
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    exceptions.ConfigParseError,
)


class _DryRun(Exception):
    """Stops a request once the SDK has chosen its server and region, and renewed its credentials."""

    request: Any


def _stop_dry_run(request: Any, **_: object) -> None:
    if request.url.endswith(_DRY_RUN_KEY):
        stopped = _DryRun()
        stopped.request = request
        raise stopped


class S3Store(BucketStore[Any]):
    """Keeps each object below `prefix`. Without keys, boto3 looks for credentials in its usual places."""

    advice: ClassVar[dict[Cause, str]] = {
        Cause.NO_CREDENTIALS: "Give access_key and secret_key, set AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or log in to an AWS profile.",
        Cause.WRONG_CREDENTIALS: "Check the access key and the secret key, and that they have not expired.",
        Cause.DENIED: "Reading needs s3:GetObject and s3:ListBucket, and building also s3:PutObject and "
        "s3:DeleteObject. Have them granted, or use other credentials.",
    }

    def _connect(self, attempts: int = 1) -> Any:
        config = Config(
            connect_timeout=retries.TIMEOUT_S,
            read_timeout=retries.TIMEOUT_S,
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=buckets.CONNECTIONS,
            tcp_keepalive=True,
        )
        access_key, secret_key = self.key_pair
        # A session of our own: the default one is not thread-safe.
        session = boto3.Session(aws_access_key_id=access_key, aws_secret_access_key=secret_key)
        session.events.register("before-send.s3.GetObject", _stop_dry_run)
        # Many other servers do not know the checksum trailers that boto3 sends by default.
        plain = config.merge(Config(request_checksum_calculation="when_required"))
        if self.address.endpoint_url:
            return session.client("s3", endpoint_url=self.address.endpoint_url, config=plain)
        client = session.client("s3", config=config)
        # A variable or a profile may have named the server too.
        return client if _AMAZON.search(client.meta.endpoint_url) else session.client("s3", config=plain)

    def _endpoint_url(self) -> str | None:
        if self.address.endpoint_url or _is_set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            return self.address.endpoint_url
        return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")

    @contextlib.contextmanager
    def _get(self, client: Any, name: str, start: int, last: int | None = None) -> Iterator[Body | None]:
        span = range_header(start, last)
        try:
            reply = client.get_object(Bucket=self.address.bucket, Key=name, **span)
        except exceptions.ClientError as error:
            if not span or error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                raise
            reply = None
        if reply is None:
            yield None
            return
        with contextlib.closing(reply["Body"]) as body:
            # boto3 would wait for a whole block, however slowly it comes. This way it still checks the sum.
            body._raw_stream.read = body._raw_stream.read1
            try:
                pieces, sent = body.iter_chunks(READ_BYTES), reply.get("ContentRange", "")
                yield Body(pieces, bool(sent), reply.get("ETag"), content_range=sent)
            except exceptions.FlexibleChecksumError:
                raise WrongChecksum from None
            finally:
                del body._raw_stream.read

    def _route(self, client: Any) -> Route | None:
        try:
            client.get_object(Bucket=self.address.bucket, Key=_DRY_RUN_KEY)
            return None
        except _DryRun as stopped:
            request = stopped.request
        url, http = request.url.removesuffix(_DRY_RUN_KEY) + "{}", client._endpoint.http_session
        trusted, proxy = get_cert_path(http._verify), http._proxy_config.proxy_url_for(url)
        # A directory bucket, for one, has credentials of another kind.
        region = signing_region(request.headers.get("Authorization", b"").decode())
        if region is None or not trusted:
            return None
        return SignedRoute(url, trusted, proxy, region, client._get_credentials().get_frozen_credentials())

    def _put(self, client: Any, name: str, file: BinaryIO, size_bytes: int, if_absent: bool = False) -> None:
        # The managed transfer takes no condition.
        if if_absent or size_bytes <= buckets.LARGE_BYTES:
            condition = {"IfNoneMatch": "*"} if if_absent else {}
            client.put_object(Bucket=self.address.bucket, Key=name, Body=file, **condition)
            return
        parts = TransferConfig(
            multipart_threshold=buckets.LARGE_BYTES,
            multipart_chunksize=buckets.PART_BYTES,
            max_concurrency=4,
            preferred_transfer_client="classic",
        )
        with contextlib.closing(self._connect(_PART_ATTEMPTS)) as retrying_client:
            retrying_client.upload_fileobj(file, self.address.bucket, name, Config=parts)

    def _list(self, client: Any, prefix: str, delimiter: str, token: str | None) -> Page:
        optional = {"Delimiter": delimiter, "ContinuationToken": token}
        reply = client.list_objects_v2(
            Bucket=self.address.bucket,
            Prefix=prefix,
            **{name: value for name, value in optional.items() if value},
        )
        if "IsTruncated" not in reply:  # boto3 takes any XML, a web page too, for an empty listing.
            raise ResponseParserError
        return Page(
            [Entry(item["Key"], item["Size"], item["ETag"]) for item in reply.get("Contents", ())],
            [item["Prefix"] for item in reply.get("CommonPrefixes", ())],
            reply["NextContinuationToken"] if reply["IsTruncated"] else None,
        )

    def _delete(self, client: Any, name: str) -> None:
        client.delete_object(Bucket=self.address.bucket, Key=name)

    def _diagnose(self, error: Exception) -> Fault:
        if isinstance(error, exceptions.ClientError):
            return self._http_fault(error.response)
        if isinstance(error, _CONNECTION_ERRORS):
            return retries.connection_fault(error)
        if isinstance(error, ResponseParserError):
            return Fault(Cause.OTHER, "the reply is not an S3 server's")
        # The text of these can quote a header, a key file or the output of a credential program.
        if isinstance(error, _CREDENTIAL_ERRORS):
            # boto3 reports a metadata service that is busy just as one that is not there.
            was_asked = isinstance(error, _LOOK_UP_ERRORS) or (
                isinstance(error, exceptions.NoCredentialsError) and not _is_set("AWS_EC2_METADATA_DISABLED")
            )
            return Fault(Cause.NO_CREDENTIALS, type(error).__name__, may_be_transient=was_asked)
        if isinstance(error, exceptions.HTTPClientError):
            return Fault(Cause.OTHER, "it could not be sent; a credential may have a line break in it")
        return Fault(Cause.OTHER, self._masked(f"{type(error).__name__}: {error}"))

    def _http_fault(self, response: dict[str, Any]) -> Fault:
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code, message = (str(response.get("Error", {}).get(part) or "") for part in ("Code", "Message"))
        cause = _CAUSES.get(code) or retries.cause_of_status(status)
        detail = f"HTTP {status} {code}" if code != str(status) else f"HTTP {status}"
        if cause in (Cause.OTHER, Cause.DENIED) and message:
            detail += f": {message}"
        return Fault(cause, self._masked(detail), refusals.advice_on(detail) if cause is Cause.DENIED else "")

    def _masked(self, text: str) -> str:
        secrets = (*self.key_pair, *map(os.environ.get, _SECRET_VARIABLES))
        return retries.without_secrets(text, secrets)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() == "true"
