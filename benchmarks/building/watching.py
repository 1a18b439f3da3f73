"""What it costs to know that a cached dataset is still right.

Each call has a fresh process, and the files are in the page cache. `submit` does the same build and watches
nothing. The builds that decode vary by over a second, so the last row is the one that shows what watching
adds: noting each file, and reading it again for its digest.
"""

import io
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import datalayer
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.processes import in_new_interpreter
from datalayer.base.progress import table

TABLE = [[row * 200 + column for column in range(200)] for row in range(2000)]
OPTIONS = {"size": 8, "mode": "L"}


def shrunk(path: Path) -> Any:
    with Image.open(path) as image:
        return np.asarray(image.convert(str(OPTIONS["mode"])).resize((int(str(OPTIONS["size"])),) * 2))


def photos(folder: Path) -> Iterator[Any]:
    return map(shrunk, sorted(folder.iterdir()))


def sizes(folder: Path) -> Iterator[int]:
    """Does next to nothing with a file, so that watching's own time stands out from the noise."""
    return (len(path.read_bytes()) for path in sorted(folder.iterdir()))


def table_rows(folder: Path) -> list[list[int]]:
    return TABLE


Factory = Callable[[Path], Any]


def call(storage: Path, factory: Factory, folder: Path) -> None:
    datalayer.open_storage(storage).cacheable(factory.__name__, folder.name)(factory)(folder)


def submit(storage: Path, factory: Factory, folder: Path) -> None:
    """The same build, but nothing is watched."""
    datalayer.open_storage(storage).submit(factory(folder), factory.__name__, folder.name)


def scan(folder: Path) -> None:
    with os.scandir(folder) as entries:
        if not all(entry.stat().st_size for entry in entries):
            raise BenchmarkError(f"{folder} has an empty file.")


def _timed(cache: str, work: Callable[..., None], *arguments: Any) -> float:
    os.environ["XDG_CACHE_HOME"] = cache
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def seconds(work: Callable[..., None], *arguments: Any) -> float:
    """In a fresh process, which remembers no file's digest."""
    with tempfile.TemporaryDirectory() as cache:
        return in_new_interpreter(_timed, cache, work, *arguments)


def filled(folder: Path, count: int, content: bytes) -> Path:
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:06d}.jpg").write_bytes(content)
    return folder


def _photo() -> bytes:
    """500 by 375 pixels, and about as large as a photograph of that size."""
    pixels = np.random.default_rng(0).integers(0, 256, (125, 167, 3), np.uint8)
    Image.fromarray(pixels).resize((500, 375)).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def measure(root: Path, scale: float, runs: int) -> Iterator[list[str]]:
    def row(title: str, ours: Callable[[], float], against: str = "", theirs: Any = None) -> list[str]:
        pairs = [(ours(), theirs() if theirs else 0.0) for _ in range(runs)]
        mine, other = (statistics.median(each) for each in zip(*pairs, strict=True))
        compared = [against, f"{other * 1e3:,.0f}", f"{mine / other:.2f}"] if theirs else ["", "", ""]
        return [title, f"{mine * 1e3:,.0f}", *compared]

    def hit(factory: Factory, folder: Path) -> Callable[[], float]:
        seconds(call, root / "storage", factory, folder)
        return lambda: seconds(call, root / "storage", factory, folder)

    def build(work: Callable[..., None], factory: Factory) -> float:
        with tempfile.TemporaryDirectory(dir=root) as storage:
            return seconds(work, Path(storage), factory, read)

    few, large = filled(root / "few", 20, _photo()), filled(root / "large", round(100_000 * scale), b"1")
    read = filled(root / "read", round(10_000 * scale), _photo())
    yield row("hit: 20 photos, a helper and options", hit(photos, few))
    yield row("hit: a global of 2,000 lists of 200 numbers", hit(table_rows, few))
    title = f"hit: a folder of {round(100_000 * scale):,} files"
    yield row(title, hit(sizes, large), "scandir and stat", lambda: seconds(scan, large))
    for what, factory in (("decodes", photos), ("only reads", sizes)):
        title = f"build that {what} {round(10_000 * scale):,} photos"
        yield row(title, lambda: build(call, factory), "submit", lambda: build(submit, factory))  # noqa: B023


def compare(options: Options) -> str:
    rows = measure(options.folder, options.scale, options.runs or 3)
    return "\n".join(table([["case", "ms", "against", "ms", "ratio"], *rows]))
