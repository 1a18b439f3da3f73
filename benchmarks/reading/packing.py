"""How long a cut pack takes to open at two sizes, and how full whole rows are."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import datalayer
from benchmarks.options import Options
from datalayer.base.progress import table

LENGTH, BATCH_SIZE = 2048, 32
_RECORDS = 300_000
_WHOLE_RECORDS = 2_000_000
_OPENINGS = 7


def log_normal_lengths(count: int, median: int = 400, sigma: float = 1.0) -> Any:
    return np.random.default_rng(0).lognormal(np.log(median), sigma, count).astype(np.int64) + 1


def store(storage: datalayer.Storage, name: str, count: int) -> None:
    lengths = log_normal_lengths(count)
    tokens = np.random.default_rng(1).integers(1, 50_000, lengths.max(), np.uint16)
    storage.submit(({"tokens": tokens[:length]} for length in lengths.tolist()), name, "1")


def opening(storage: datalayer.Storage, records: int) -> list[list[str]]:
    store(storage, "small", max(1, records // 100))
    store(storage, "large", records)
    steps: dict[str, Callable[[datalayer.DataRef], Any]] = {
        "fetch, pack and len": len,
        "and the first batch": lambda rows: next(rows.stream().batches(BATCH_SIZE)),
        "or the first shuffled batch": lambda rows: next(rows.stream(shuffle=True).batches(BATCH_SIZE)),
    }
    rows = [
        ["opening a cut pack, ms", f"{max(1, records // 100):,} records", f"{records:,} records", "ratio"]
    ]
    for title, step in steps.items():
        seconds: dict[str, list[float]] = {"small": [], "large": []}
        for _, name in itertools.product(range(_OPENINGS), seconds):
            began = time.perf_counter()
            step(storage.fetch(name, "1").pack("tokens", LENGTH))
            seconds[name].append(time.perf_counter() - began)
        small, large = map(statistics.median, seconds.values())
        rows.append([title, f"{small * 1e3:.2f}", f"{large * 1e3:.2f}", f"{large / small:.2f}"])
    return rows


def filling(storage: datalayer.Storage, records: int) -> list[list[str]]:
    """Records longer than a row are left out. A tenth of the records are stored, and joined ten times."""
    rows = [["whole rows", "records", "filled", "CPU seconds"]]
    for median, sigma in ((400, 1.0), (150, 0.5), (700, 0.6)):
        lengths = log_normal_lengths(max(1, records // 10), median, sigma)
        lengths, zeros = lengths[lengths <= LENGTH], np.zeros(LENGTH, np.uint8)
        stored = storage.submit((zeros[:length] for length in lengths.tolist()), "whole", median)
        began = time.process_time()
        packed = datalayer.concat([stored] * 10).pack("tokens", LENGTH, whole=True)
        seconds, share = time.process_time() - began, 10 * lengths.sum() / (len(packed) * LENGTH)
        rows.append(
            [f"median {median}, sigma {sigma}", f"{10 * len(lengths):,}", f"{share:.2%}", f"{seconds:.2f}"]
        )
    return rows


def compare(options: Options) -> str:
    storage = datalayer.open_storage(options.folder)
    opened = opening(storage, max(100, int(_RECORDS * options.scale)))
    filled = filling(storage, max(1000, int(_WHOLE_RECORDS * options.scale)))
    return "\n".join([*table(opened), "", *table(filled)])
