"""`python -m benchmarks.grouping`: how much padding length groups leave, and what they and `pad=` cost."""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import datalayer
from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine
from datalayer.base.progress import table

_MEDIAN_TOKENS = 256
_SPEED_BATCH_SIZE = 64
_BATCH_SIZES = (16, 32, 64, 256)
# The sigma of the log-normal lengths, and where they are cut off.
_LENGTHS = ((0.5, None), (1.0, 2048), (1.0, None))


def build(storage: datalayer.Storage, records: int, sigma: float, limit: int | None) -> datalayer.DataRef:
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(np.log(_MEDIAN_TOKENS), sigma, records).astype(int), 1, limit)
    tokens = rng.integers(1, 50_000, lengths.sum(), np.uint16)
    return storage.submit(iter(np.split(tokens, np.cumsum(lengths)[:-1])), "tokens", f"{sigma}-{limit}")


def padding_share(stream: datalayer.Stream, batch_size: int) -> float:
    counts = np.sum([(np.count_nonzero(batch), batch.size) for batch in stream.batches(batch_size, pad=0)], 0)
    return float(1 - counts[0] / counts[1])


def from_memory_map(ref: datalayer.DataRef, path: str) -> Callable[[], Iterator[Any]]:
    """The peer: lengths in memory, the same sort in NumPy, and a loop of slices over `np.memmap`."""
    values = list(ref)
    lengths = np.fromiter(map(len, values), np.int64)
    np.concatenate(values).tofile(path)
    tokens, starts = np.asarray(np.memmap(path, np.uint16, "r")), np.cumsum(lengths) - lengths

    def batches() -> Iterator[Any]:
        order = np.random.default_rng(0).permutation(len(lengths))
        for group in np.split(order, range(4096, len(order), 4096)):
            group = group[np.argsort(lengths[group])]
            for low in range(0, len(group), _SPEED_BATCH_SIZE):
                rows = group[low : low + _SPEED_BATCH_SIZE]
                batch = np.zeros((len(rows), lengths[rows].max()), np.uint16)
                for row, (start, size) in enumerate(
                    zip(starts[rows].tolist(), lengths[rows].tolist(), strict=True)
                ):
                    batch[row, :size] = tokens[start : start + size]
                yield batch

    return batches


def rates(ways: dict[str, Callable[[], Iterator[Any]]], records: int, runs: int) -> dict[str, float]:
    """Records a CPU second: the median over epochs that take turns, after one that opens the shards."""
    found: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + runs):
        for name, batches in ways.items():
            began = time.process_time()
            if sum(map(len, batches())) != records:
                raise BenchmarkError(f"An epoch of {name} did not have the length of its dataset.")
            found[name].append(records / (time.process_time() - began))
    return {name: statistics.median(each[1:]) for name, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5, help="timed epochs for each figure")
    parser.add_argument("--dir", help="where the files are written, and then deleted")
    options = parser.parse_args()
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    shares = [["log-normal lengths", "batch", "padding, shuffled", "in groups of 4,096", "of 65,536"]]
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        refs = [build(datalayer.open_storage(folder), options.records, *each) for each in _LENGTHS]
        for ref, (sigma, limit) in zip(refs, _LENGTHS, strict=True):
            name = f"sigma {sigma}" + (f", at most {limit:,}" if limit else "")
            for size in _BATCH_SIZES:
                groups = (ref.stream(True, group_by_length=True, group_size=n) for n in (4096, 65536))
                found = (padding_share(stream, size) for stream in (ref.stream(True), *groups))
                shares.append([name, str(size), *(f"{share:.1%}" for share in found)])
        plain, grouped = refs[1].stream(True), refs[1].stream(True, group_by_length=True)
        ways = {
            "np.memmap, grouped and padded": from_memory_map(refs[1], f"{folder}/tokens.bin"),
            "shuffled": lambda: plain.batches(_SPEED_BATCH_SIZE),
            "grouped": lambda: grouped.batches(_SPEED_BATCH_SIZE),
            "shuffled and padded": lambda: plain.batches(_SPEED_BATCH_SIZE, pad=0),
            "grouped and padded": lambda: grouped.batches(_SPEED_BATCH_SIZE, pad=0),
        }
        measured = rates(ways, options.records, options.runs)
    peer = next(iter(measured.values()))
    speeds = [[f"batches of {_SPEED_BATCH_SIZE}", "records a CPU second", "to np.memmap"]]
    speeds += [[name, f"{rate:,.0f}", f"{rate / peer:.2f}"] for name, rate in measured.items()]
    print(describe_machine(), *table(shares), "", *table(speeds), sep="\n")


if __name__ == "__main__":
    main()
