"""How fast files are imported, beside Hugging Face's `load_dataset`, and the heap on one file of 10 GB.

datalayer hashes each file, checks each image and syncs its shards to the disk. Hugging Face does none of
these, and keeps only the paths of a folder's images.
"""

import importlib
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import datalayer
from benchmarks.building import input_files
from benchmarks.building.input_files import INPUTS, Input
from benchmarks.errors import BenchmarkError
from benchmarks.heap import peak_heap
from benchmarks.options import Options
from benchmarks.processes import in_new_interpreter
from datalayer.base.progress import table

_HEAP_INPUTS, _HEAP_INPUT_BYTES = ("parquet text", "jsonl chat", "json array", "tar"), 10**10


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
    return in_new_interpreter(_measure, importer, count, *arguments)


def compare(options: Options) -> str:
    rows = [["files", "records", "MB", "seconds", "Hugging Face", "times as fast", "by CPU time", "target"]]
    for name in (name for name in INPUTS if INPUTS[name].target):
        kind, costs = INPUTS[name], dict[Any, list[Cost]]()
        count = max(1, round(kind.records * options.scale))
        with tempfile.TemporaryDirectory(dir=options.folder) as files:
            kind.write(Path(files), 0, count)
            size = input_files.size_bytes(Path(files))
            for importer in (ours, hugging_face) * (options.runs or 3):
                with tempfile.TemporaryDirectory(dir=options.folder) as output:
                    costs.setdefault(importer, []).append(
                        measured(importer, count, kind, Path(files), Path(output))
                    )
        we, they = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in costs.values())
        ratios = they.seconds / we.seconds, they.cpu_seconds / max(we.cpu_seconds, 0.01)
        figures = (f"{figure:.2f}" for figure in (we.seconds, they.seconds, *ratios))
        rows.append([name, f"{count:,}", f"{size / 1e6:,.0f}", *figures, f"{kind.target}"])
    return "\n".join(table(rows))


def compare_heaps(options: Options) -> str:
    rows = [["files", "GB", "seconds", "heap growth, MiB", "target"]]
    for name in _HEAP_INPUTS:
        kind = INPUTS[name]
        with (
            tempfile.TemporaryDirectory(dir=options.folder) as files,
            tempfile.TemporaryDirectory(dir=options.folder) as output,
        ):
            count = max(1, round(_HEAP_INPUT_BYTES * options.scale / kind.record_bytes))
            kind.write(Path(files), 0, count)
            size, cost = (
                input_files.size_bytes(Path(files)),
                measured(ours, count, kind, Path(files), Path(output)),
            )
        rows.append([name, f"{size / 1e9:.1f}", f"{cost.seconds:.1f}", f"{cost.heap_mib:.0f}", "under 1,024"])
    return "\n".join(table(rows))
