"""`python -m benchmarks.packing`: how fast packed rows are read and opened, and how full whole rows are."""

import argparse
import itertools
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import datalayer
from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine
from datalayer.base.progress import table

LENGTH, BATCH_SIZE, EOS = 2048, 32, 0
_RECORDS = 300_000
_WHOLE_RECORDS = 2_000_000
_OPENINGS = 7

Batches = Callable[[], Iterator[Any]]


def log_normal_lengths(count: int, median: int = 400, sigma: float = 1.0) -> Any:
    return np.random.default_rng(0).lognormal(np.log(median), sigma, count).astype(np.int64) + 1


def documents(count: int) -> tuple[Any, Any]:
    """All the tokens, and where each document ends. Its last token is EOS."""
    ends = np.cumsum(log_normal_lengths(count))
    tokens = np.random.default_rng(1).integers(1, 50_000, ends[-1], np.uint16)
    tokens[ends - 1] = EOS
    return tokens, ends


def store(storage: datalayer.Storage, name: str, tokens: Any, ends: Any, without_eos: bool = False) -> Any:
    bounds = itertools.pairwise([0, *ends.tolist()])
    return storage.submit(({"tokens": tokens[low : high - without_eos]} for low, high in bounds), name, "1")


def memmap_batches(data: Any, rows: Any) -> Iterator[Any]:
    """The usual loop over one file of tokens."""
    for low in range(0, len(rows), BATCH_SIZE):
        starts = (rows[low : low + BATCH_SIZE] * LENGTH).tolist()
        yield np.stack([data[start : start + LENGTH] for start in starts])


def with_segments(tokens: Any) -> dict[str, Any]:
    """Finds the documents by their EOS, for the whole batch at once."""
    begins = np.empty(tokens.shape, bool)
    begins[:, 0] = True
    np.equal(tokens[:, :-1], EOS, out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    sizes, columns = np.diff(starts, append=tokens.size), (starts % LENGTH).astype(np.int32)
    numbers = np.arange(1, len(starts) + 1) - np.flatnonzero(columns == 0)[starts // LENGTH]
    return {
        "tokens": tokens,
        "segment_ids": numbers.astype(np.int32).repeat(sizes).reshape(tokens.shape),
        "positions": np.arange(LENGTH, dtype=np.int32) - columns.repeat(sizes).reshape(tokens.shape),
    }


def reading(storage: datalayer.Storage, folder: Path, records: int, runs: int) -> list[list[str]]:
    tokens, ends = documents(records)
    tokens.tofile(folder / "tokens.bin")
    data, count = np.memmap(folder / "tokens.bin", np.uint16, "r"), len(tokens) // LENGTH
    packed = store(storage, "ended", tokens, ends).pack("tokens", LENGTH)
    with_eos = store(storage, "bare", tokens, ends, without_eos=True).pack("tokens", LENGTH, eos=EOS)
    picks = np.random.default_rng(2).permutation(count)[:BATCH_SIZE]
    for key, expected in with_segments(next(memmap_batches(data, picks))).items():
        if not all(np.array_equal(ref.take(picks)[key], expected) for ref in (packed, with_eos)):
            raise BenchmarkError(f"The packed {key} differ from those of np.memmap.")

    def bare_loop() -> Iterator[Any]:
        return memmap_batches(data, np.random.default_rng().permutation(count))

    def ours(ref: datalayer.DataRef) -> Batches:
        return lambda: ref.stream(shuffle=True).batches(BATCH_SIZE)

    ways: dict[str, Batches] = {
        "np.memmap, tokens only": bare_loop,
        "np.memmap, all three": lambda: map(with_segments, bare_loop()),
        "pack, tokens only": ours(packed.select("tokens")),
        "pack, all three": ours(packed),
        "pack with eos=, all three": ours(with_eos),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, batches) in itertools.product(range(1 + runs), ways.items()):
        began = time.process_time()
        for _ in batches():
            pass
        seconds[name].append(time.process_time() - began)
    rates = {name: count / statistics.median(each[1:]) for name, each in seconds.items()}
    peers = list(rates.values())[:2]
    rows = [[name, f"{rate:,.0f}", *(f"{rate / peer:.2f}" for peer in peers)] for name, rate in rates.items()]
    return [["shuffled rows", "a CPU second", "to memmap, tokens only", "to memmap, all three"], *rows]


def opening(storage: datalayer.Storage, records: int) -> list[list[str]]:
    """The larger dataset is the one that `reading` stored."""
    store(storage, "small", *documents(max(1, records // 100)))
    steps: dict[str, Callable[[datalayer.DataRef], Any]] = {
        "fetch, pack and len": len,
        "and the first batch": lambda rows: next(rows.stream().batches(BATCH_SIZE)),
        "or the first shuffled batch": lambda rows: next(rows.stream(shuffle=True).batches(BATCH_SIZE)),
    }
    rows = [
        ["opening a cut pack, ms", f"{max(1, records // 100):,} records", f"{records:,} records", "ratio"]
    ]
    for title, step in steps.items():
        seconds: dict[str, list[float]] = {"small": [], "ended": []}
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


def compare(scale: float, runs: int, parent: Path | None) -> str:
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    records = max(100, int(_RECORDS * scale))
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        storage = datalayer.open_storage(Path(folder, "storage"))
        tables = [reading(storage, Path(folder), records, runs), opening(storage, records)]
        tables.append(filling(storage, max(1000, int(_WHOLE_RECORDS * scale))))
    return "\n\n".join("\n".join(table(rows)) for rows in tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the record counts")
    parser.add_argument("--runs", type=int, default=5, help="timed epochs for each figure")
    parser.add_argument("--dir", type=Path, help="where the files are written, and then deleted")
    options = parser.parse_args()
    print(describe_machine(), compare(options.scale, options.runs, options.dir), sep="\n")


if __name__ == "__main__":
    main()
