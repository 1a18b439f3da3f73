"""`python -m benchmarks.images`: JPEGs decoded, randomly cropped and flipped, beside PyTorch and tf.data."""

import argparse
import contextlib
import io
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import datalayer
from benchmarks.errors import BenchmarkError
from benchmarks.image_loaders import BATCH_SIZE, LOADERS, SIDE
from benchmarks.processes import OFFLINE
from benchmarks.report import describe_machine
from datalayer.base.progress import table

_PHOTOS = 2048
_WARM_UP_BATCHES = 8


class Rate(NamedTuple):
    """Images a second, by the clock and by the CPU time of all threads and workers."""

    clock: float
    cpu: float


def photos(count: int, width: int, height: int) -> list[bytes]:
    """Different parts of scikit-learn's two photographs."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    originals = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    rng, files = np.random.default_rng(0), []
    for number in range(count):
        left, top, file = int(rng.integers(140)), int(rng.integers(52)), io.BytesIO()
        part = originals[number % 2].crop((left, top, left + 500, top + 375))
        part.resize((width, height)).save(file, "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def _cpu_seconds() -> float:
    import psutil

    workers = psutil.Process().children(recursive=True)
    return time.process_time() + float(sum(sum(worker.cpu_times()[:2]) for worker in workers))


def _measure(name: str, folder: str, seconds: float) -> list[Rate]:
    """A rate for each of the loader's settings."""
    os.environ.update(OFFLINE, CUDA_VISIBLE_DEVICES="")
    ref, loader, rates = datalayer.open_storage(folder).fetch("photos", 1), LOADERS[name], []
    for setting in loader.settings:
        batches = loader.batches(ref, setting)
        for _ in range(_WARM_UP_BATCHES):
            images = np.asarray(next(batches)["image"])
        if images.shape != (BATCH_SIZE, SIDE, SIDE, 3) or images.dtype != np.uint8 or images.std() < 10:
            raise BenchmarkError(f"{name} gave no photos, but {images.dtype} of shape {images.shape}.")
        count, cpu_began, began = 0, _cpu_seconds(), time.perf_counter()
        while count < _WARM_UP_BATCHES * BATCH_SIZE or time.perf_counter() - began < seconds:
            count += len(next(batches)["image"])
        rates.append(Rate(count / (time.perf_counter() - began), count / (_cpu_seconds() - cpu_began)))
        batches.close()
    return rates


def compare(
    scale: float, runs: int, seconds: float, root: Path | None, width: int = 500, height: int = 375
) -> str:
    """The table of figures. Each is the median over runs, for the loader's best setting."""
    found: dict[str, list[list[Rate]]] = {name: [] for name in LOADERS}
    files = photos(max(BATCH_SIZE, round(_PHOTOS * scale)), width, height)
    with tempfile.TemporaryDirectory(dir=root) as folder, contextlib.ExitStack() as stack:
        records = [{"image": data, "label": number % 2} for number, data in enumerate(files)]
        datalayer.open_storage(folder).submit(records, "photos", 1)
        # Each has a process of its own. They take short turns, so a machine that slows down slows all.
        spawning = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawning)) for name in LOADERS}
        for name in list(LOADERS) * runs:
            found[name].append(processes[name].submit(_measure, name, folder, seconds).result())
    best = {name: _best(rates) for name, rates in found.items()}
    ours = best["datalayer"]
    title = f"{width} x {height}, {statistics.mean(map(len, files)) / 1000:.0f} kB"
    rows = [[title, "images/s", "CPU ms an image", "we are, times as fast", "by CPU time", "target"]]
    for name, rate in best.items():
        figures = (1000 / rate.cpu, ours.clock / rate.clock, ours.cpu / rate.cpu)
        rows.append([name, f"{rate.clock:,.0f}", *(f"{f:.2f}" for f in figures), LOADERS[name].target])
    return "\n".join(table(rows))


def _best(runs: list[list[Rate]]) -> Rate:
    medians = np.median(runs, axis=0)
    return Rate(*medians.max(axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="multiplies the number of photos (default: 1)")
    add("--runs", type=int, default=5, help="timed runs of each loader (default: 5)")
    add("--seconds", type=float, default=3.0, help="the length of a timed read (default: 3)")
    add("--photo", type=int, nargs=2, default=(500, 375), metavar=("WIDTH", "HEIGHT"), help="their size")
    add("--dir", type=Path, help="where the files are written, and then deleted")
    options = parser.parse_args()
    print(describe_machine())
    print(compare(options.scale, options.runs, options.seconds, options.dir, *options.photo))


if __name__ == "__main__":
    main()
