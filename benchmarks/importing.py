"""`python -m benchmarks.importing`: how fast files are imported, beside Hugging Face's `load_dataset`."""

import argparse
import importlib
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import datalayer
from benchmarks import input_files
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.input_files import INPUTS, Input
from benchmarks.report import describe_machine
from datalayer.base.progress import table

_PHOTOS = 100_000
JOBS = ("speed", "growth", "memory")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    heap_mib: float


def ours(kind: Input, files: Path, output: Path) -> Callable[[], int]:
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    return lambda: len(datalayer.open_storage(output).import_files(files, "imported", 1))


def hugging_face(kind: Input, files: Path, output: Path) -> Callable[[], int]:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=str(output))
    import datasets

    datasets.disable_progress_bars()
    names = sorted(map(str, files.iterdir()))
    where = {"data_dir": str(files)} if kind.builder == "imagefolder" else {"data_files": names}
    return lambda: len(datasets.load_dataset(kind.builder, split="train", cache_dir=str(output), **where))


def _measure(importer: Callable[..., Callable[[], int]], count: int, *arguments: Any) -> Cost:
    # Neither side is timed for loading libraries. pyarrow loads pandas on first use, if it is installed.
    for library in ("pandas", "pyarrow.compute", "pyarrow.json", "pyarrow.parquet"):
        importlib.import_module(library)
    work = importer(*arguments)
    with peak_heap() as peak_mib:
        began, cpu_began = time.perf_counter(), sum(os.times()[:4])
        found = work()
        cost = Cost(time.perf_counter() - began, sum(os.times()[:4]) - cpu_began, peak_mib())
    if found != count:
        raise BenchmarkError(f"{importer.__name__} gave {found:,} records, but the files hold {count:,}.")
    return cost


def measured(importer: Callable[..., Callable[[], int]], count: int, *arguments: Any) -> Cost:
    os.sync()  # Or this run would wait for the writes of the last.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, importer, count, *arguments).result()


def speed(names: Sequence[str], scale: float, runs: int, root: Path | None) -> list[list[str]]:
    rows = [["files", "records", "MB", "seconds", "Hugging Face", "times as fast", "by CPU time", "target"]]
    for name in names:
        kind, costs = INPUTS[name], dict[Any, list[Cost]]()
        count = max(1, round(kind.records * scale))
        with tempfile.TemporaryDirectory(dir=root) as files:
            kind.write(Path(files), 0, count)
            size = input_files.size_bytes(Path(files))
            for importer in (ours, hugging_face) * runs:
                with tempfile.TemporaryDirectory(dir=root) as output:
                    costs.setdefault(importer, []).append(
                        measured(importer, count, kind, Path(files), Path(output))
                    )
        we, they = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in costs.values())
        ratios = they.seconds / we.seconds, they.cpu_seconds / max(we.cpu_seconds, 0.01)
        figures = (f"{figure:.2f}" for figure in (we.seconds, they.seconds, *ratios))
        rows.append([name, f"{count:,}", f"{size / 1e6:,.0f}", *figures, f"{kind.target}"])
    return rows


def growth(scale: float, root: Path | None) -> list[list[str]]:
    kind, count = INPUTS["photos"], max(20, round(_PHOTOS * scale))
    more = count // 20
    with tempfile.TemporaryDirectory(dir=root) as files, tempfile.TemporaryDirectory(dir=root) as output:
        kind.write(Path(files), 0, count)
        first = measured(ours, count, kind, Path(files), Path(output))
        kind.write(Path(files), count, more)
        second = measured(ours, count + more, kind, Path(files), Path(output))
    return [
        ["photos", "seconds", "of the first import", "by CPU time", "target"],
        [f"import {count:,}", f"{first.seconds:.2f}", "", "", ""],
        [
            f"add {more:,}",
            f"{second.seconds:.2f}",
            f"{second.seconds / first.seconds:.0%}",
            f"{second.cpu_seconds / max(first.cpu_seconds, 0.01):.0%}",
            "under 20%",
        ],
    ]


def memory(names: Sequence[str], gigabytes: float, root: Path | None) -> list[list[str]]:
    rows = [["files", "GB", "seconds", "heap growth, MiB", "target"]]
    for name in names:
        kind = INPUTS[name]
        with tempfile.TemporaryDirectory(dir=root) as files, tempfile.TemporaryDirectory(dir=root) as output:
            count = max(1, round(gigabytes * 1e9 / kind.record_bytes))
            kind.write(Path(files), 0, count)
            size, cost = (
                input_files.size_bytes(Path(files)),
                measured(ours, count, kind, Path(files), Path(output)),
            )
        rows.append([name, f"{size / 1e9:.1f}", f"{cost.seconds:.1f}", f"{cost.heap_mib:.0f}", "under 1,024"])
    return rows


def compare(
    jobs: Sequence[str],
    names: Sequence[str],
    scale: float,
    runs: int,
    root: Path | None,
    gigabytes: float = 10,
) -> str:
    """The tables of figures. Without `names`, the memory job takes one large file of each format."""
    tables = []
    if "speed" in jobs:
        tables.append(speed(names or [name for name in INPUTS if INPUTS[name].target], scale, runs, root))
    if "growth" in jobs:
        tables.append(growth(scale, root))
    if "memory" in jobs:
        tables.append(
            memory(names or ("parquet text", "jsonl chat", "json array", "tar"), gigabytes * scale, root)
        )
    return "\n\n".join("\n".join(table(rows)) for rows in tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--job", action="append", choices=JOBS, help="only this one; repeatable")
    add("--files", action="append", choices=INPUTS, help="only this kind of input; repeatable")
    add("--scale", type=float, default=1.0, help="multiplies the record counts (default: 1)")
    add("--runs", type=int, default=3, help="timed runs for each figure of speed (default: 3)")
    add("--gigabytes", type=float, default=10, help="the size of the memory job's inputs (default: 10)")
    add("--dir", type=Path, help="where the files are written, and then deleted")
    options = parser.parse_args()
    print(describe_machine())
    print(
        compare(
            options.job or JOBS,
            options.files or (),
            options.scale,
            options.runs,
            options.dir,
            options.gigabytes,
        )
    )


if __name__ == "__main__":
    main()
