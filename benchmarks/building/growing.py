"""What it costs to add 5% to 100,000 photos, imported or with a part each, and to read them afterwards."""

import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import datalayer
from benchmarks import bucket
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from datalayer.base.progress import table

_PHOTOS, _BUCKET_PHOTOS, _PHOTO_BYTES = 100_000, 3_000, 20_000
_CLASSES = 100
_GROWTH = 0.05


def write_photos(folder: Path, numbers: range, size_bytes: int) -> list[str]:
    """One tiny JPEG with random comments. The names are random too, so new ones fall among the old."""
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    jpeg, comment_bytes = buffer.getvalue(), 1000
    marker = b"\xff\xfe" + (comment_bytes + 2).to_bytes(2, "big")
    rng, paths = np.random.default_rng(numbers.start), []
    for number in numbers:
        path = folder / f"class-{number % _CLASSES:02}" / f"{rng.integers(2**62):x}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = rng.bytes(size_bytes)
        comments = (marker + noise[low : low + comment_bytes] for low in range(0, size_bytes, comment_bytes))
        path.write_bytes(b"".join([jpeg[:2], *comments, jpeg[2:]]))
        paths.append(str(path))
    return paths


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def from_disk(path: str) -> bytes:
    return Path(path).read_bytes()


def plain(storage: Any, paths: Sequence[str], read: Callable[[str], bytes]) -> Any:
    return storage.cacheable("plain", 1)(lambda: ({"image": read(path), "path": path} for path in paths))()


def in_parts(storage: Any, paths: Sequence[str], read: Callable[[str], bytes]) -> Any:
    cache = storage.cacheable("parts", 1, parts=sorted(paths))
    return cache(lambda path: [{"image": read(path), "path": path}])()


def epoch(ref: Any) -> None:
    train = ref.split([0.9, 0.1])[0]
    if sum(len(batch["path"]) for batch in train.stream(shuffle=True).batches(256)) != len(train):
        raise BenchmarkError("An epoch did not give each record once.")


def factory_rows(
    title: str, storage: Any, old: list[str], add: Callable[[], list[str]], read: Callable[[str], bytes]
) -> Iterator[list[str]]:
    base = seconds(plain, storage, old, read)
    yield [f"{title}: a plain build", f"{base:.2f}", ""]
    for step in ("a part each", "add 5%"):
        taken = seconds(in_parts, storage, old + add() if step == "add 5%" else old, read)
        yield [f"{title}: {step}", f"{taken:.2f}", f"{taken / base:.2f} of the plain build"]


def bucket_rows(minio: str, root: Path, count: int, size_bytes: int) -> Iterator[list[str]]:
    with bucket.serving(minio, root / "minio") as served:
        client, folder = served.client(), root / "uploaded"

        def upload(numbers: range) -> list[str]:
            paths = [Path(path) for path in write_photos(folder, numbers, size_bytes)]
            for path in paths:
                client.put_object(Bucket=served.name, Key=str(path.relative_to(root)), Body=path.read_bytes())
            return [served.url(str(path.relative_to(root))) for path in paths]

        def read(url: str) -> bytes:
            return bytes(client.get_object(Bucket=served.name, Key=url.split("/", 3)[3])["Body"].read())

        keys = {"access_key": served.access_key, "secret_key": served.secret_key}
        storage = datalayer.open_storage(
            served.url("storage"), endpoint_url=served.endpoint_url, cache_dir=root / "cache", **keys
        )
        more = range(count, round(count * (1 + _GROWTH)))
        yield from factory_rows(
            f"{count:,} in a bucket", storage, upload(range(count)), lambda: upload(more), read
        )


def folder_rows(root: Path, count: int, size_bytes: int) -> Iterator[list[str]]:
    folder, storage, title = (
        root / "photos",
        datalayer.open_storage(root / "storage"),
        f"{count:,} in a folder",
    )
    old, more = write_photos(folder, range(count), size_bytes), range(count, round(count * (1 + _GROWTH)))
    first = seconds(storage.import_files, folder, "imported", 1)
    yield [f"{title}: import", f"{first:.2f}", ""]
    before = storage.fetch("imported", 1)
    new = write_photos(folder, more, size_bytes)
    for step in ("import 5% more", "import with no change"):
        taken = seconds(storage.import_files, folder, "imported", 1)
        yield [f"{title}: {step}", f"{taken:.2f}", f"{taken / first:.2f} of the first import"]
    refs = before, storage.fetch("imported", 1)
    each = [min(seconds(epoch, ref) for _ in range(3)) / len(ref) for ref in refs]
    taken = each[1] * len(refs[1])
    yield [f"{title}: split and read", f"{taken:.2f}", f"{each[1] / each[0]:.2f} a record, to before the 5%"]
    yield from factory_rows(title, storage, old, lambda: new, from_disk)


def compare(options: Options) -> str:
    minio, root = bucket.require_minio(), options.folder
    in_folder, in_bucket = (max(20, round(count * options.scale)) for count in (_PHOTOS, _BUCKET_PHOTOS))
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(root / "user-cache")):
        rows = [
            *folder_rows(root, in_folder, _PHOTO_BYTES),
            *bucket_rows(minio, root, in_bucket, _PHOTO_BYTES),
        ]
    return "\n".join(table([["photos", "seconds", "ratio"], *rows]))
