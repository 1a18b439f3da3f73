"""What the proxy knows of S3's and GCS's HTTP, and what the GCS emulator lacks of the real service."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_PAGE_SIZE = 1000
_S3_CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 500: "InternalError", 503: "SlowDown"}


@dataclass
class Request:
    """`operation` is read, write, create, list or delete; or session, for the ends of an upload in parts."""

    method: str
    target: str
    headers: dict = field(repr=False)
    body: bytes = field(repr=False)
    operation: str = ""
    key: str = ""
    status: int | None = None
    reply_bytes: int = 0

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes


class S3:
    def describe(self, request):
        """The operation, and the name of the object or the listed prefix."""
        name, query = unquote(request.path[1:].partition("/")[2]), request.query
        if "list-type" in query:
            return "list", query.get("prefix", "")
        if request.method == "PUT":
            return "create" if "if-none-match" in request.headers else "write", name
        if "uploads" in query or "uploadId" in query:
            return "session", name
        return "delete" if request.method == "DELETE" else "read", name

    def error(self, status, message="Injected", code=None):
        code = code or _S3_CODES.get(status, status)
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return Reply(status, {"content-type": "application/xml"}, body.encode())

    def serve(self, request, send, ignore_conditions):
        if not ignore_conditions or "if-none-match" not in request.headers:
            return send(request)
        # The condition is signed and cannot be dropped, so this answers as a server that overwrote would.
        reply = send(request)
        return Reply(200, {"etag": '"0"'}, b"") if reply.status == 412 else reply


class Gcs:
    def describe(self, request):
        """The operation, and the name of the object or the listed prefix."""
        query = request.query
        if "upload_id" in query:  # The emulator's ids are BUCKET:NAME:TIME.
            return "write", query["upload_id"].split(":")[1]
        if "uploadType" in query:
            name = json.loads(re.search(rb'"name": ("(?:[^"\\]|\\.)*")', request.body)[1])
            if "ifGenerationMatch" in query:
                return "create", name
            return "session" if query["uploadType"] == "resumable" else "write", name
        if request.path.endswith("/o"):
            return "list", query.get("prefix", "")
        return "delete" if request.method == "DELETE" else "read", unquote(request.path.partition("/o/")[2])

    def error(self, status, message="Injected"):
        body = json.dumps({"error": {"code": status, "message": message}})
        return Reply(status, {"content-type": "application/json"}, body.encode())

    def serve(self, request, send, ignore_conditions):
        operation, name = self.describe(request)
        if operation == "create" and not ignore_conditions:
            target = f"{request.path.removeprefix('/upload')}/{quote(name, safe='')}"
            found = send(Request("GET", target, {}, b""))
            generation = json.loads(found.body)["generation"] if found.status == 200 else "0"
            if generation != request.query["ifGenerationMatch"]:
                return self.error(412)
        reply = send(request)
        if operation == "read" and reply.status in (200, 206) and request.path.startswith("/download"):
            found = send(Request("GET", request.path.removeprefix("/download"), {}, b""))
            reply.headers["x-goog-generation"] = json.loads(found.body).get("generation", "0")
        if operation == "list" and reply.status == 200:
            reply.body = _one_page(json.loads(reply.body), request.query.get("pageToken", ""))
        return reply


def _one_page(listing, after):
    items = {item["name"]: item for item in listing["items"]}
    names = sorted(name for name in [*items, *listing["prefixes"]] if name > after)
    page = names[:_PAGE_SIZE]
    listing["items"] = [items[name] for name in page if name in items]
    listing["prefixes"] = [name for name in page if name not in items]
    if len(names) > len(page):
        listing["nextPageToken"] = page[-1]
    return json.dumps(listing).encode()
