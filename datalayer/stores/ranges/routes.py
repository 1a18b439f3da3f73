"""All that it takes to send the request that an SDK would send, for a fraction of its CPU time."""

import hashlib
import hmac
import re
import time
import urllib.parse
from dataclasses import dataclass

_ALGORITHM = "AWS4-HMAC-SHA256"
_S3_SCOPE = re.compile(rf"{_ALGORITHM} Credential=.+/\d{{8}}/([^/]*)/s3/aws4_request,")


@dataclass(frozen=True, repr=False)
class Link:
    """How a server is reached. Requests over one link share its connections."""

    origin: str
    trusted: str
    """The file or the folder of certificates."""
    proxy: str


class Route:
    """Makes requests for a bucket's objects. It holds credentials, so it is short-lived and shows nothing."""

    def __init__(self, url: str, trusted: str, proxy: str | None, headers: dict[str, str]) -> None:
        """`url` has {} in place of an object's name."""
        parts = urllib.parse.urlsplit(url)
        self.link = Link(f"{parts.scheme}://{parts.netloc}", trusted, proxy or "")
        self._before, _, self._after = url.removeprefix(self.link.origin).rpartition("{}")
        self._headers = [f"{name}: {value}" for name, value in headers.items()]

    @property
    def can_be_sent(self) -> bool:
        """If not, as with a line break in a credential, the SDK has the right message."""
        text = "".join([self.link.origin, self.link.proxy, self._before, *self._headers])
        return text.isascii() and text.isprintable() and self.link.trusted.isascii()

    def path(self, name: str) -> str:
        return self._before + urllib.parse.quote(name, safe="") + self._after

    def headers(self, path: str) -> list[str]:
        return self._headers


class SignedRoute(Route):
    """Signs as S3 asks (Signature Version 4). The signature goes in a header, so no URL holds a secret."""

    def __init__(self, url: str, trusted: str, proxy: str | None, region: str, keys: tuple[str, ...]) -> None:
        """`keys` are the access key, the secret key and the session's token, which may be empty."""
        access_key, secret_key, token = keys[:3]
        parts = urllib.parse.urlsplit(url)
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        signed = {
            "host": parts.netloc.rpartition("@")[2].removesuffix(
                ":443" if parts.scheme == "https" else ":80"
            ),
            "x-amz-content-sha256": (no_body := hashlib.sha256().hexdigest()),
            "x-amz-date": now,
        } | ({"x-amz-security-token": token} if token else {})
        scope = f"{now[:8]}/{region}/s3/aws4_request"
        self._key = f"AWS4{secret_key}".encode()
        for part in scope.split("/"):
            self._key = hmac.digest(self._key, part.encode(), "sha256")
        names, lines = ";".join(signed), "".join(f"{name}:{value}\n" for name, value in signed.items())
        self._request_end = f"\n\n{lines}\n{names}\n{no_body}"
        self._text_start = f"{_ALGORITHM}\n{now}\n{scope}\n"
        authorization = f"{_ALGORITHM} Credential={access_key}/{scope}, SignedHeaders={names}, Signature="
        super().__init__(url, trusted, proxy, signed | {"authorization": authorization})

    def path(self, name: str) -> str:
        return self._before + urllib.parse.quote(name)

    def headers(self, path: str) -> list[str]:
        text = self._text_start + hashlib.sha256(f"GET\n{path}{self._request_end}".encode()).hexdigest()
        # Not hmac.digest, which gives up the GIL and must then wait for it.
        signature = hmac.new(self._key, text.encode(), "sha256").hexdigest()
        return [*self._headers[:-1], self._headers[-1] + signature]


def signing_region(authorization: str) -> str | None:
    """The region in a request's signature, if that is of the kind that a SignedRoute makes."""
    return match[1] if (match := _S3_SCOPE.match(authorization)) else None
