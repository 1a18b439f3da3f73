"""The TFRecord pipeline with one thread for all its files, which can be faster where cores are few."""

from pathlib import Path
from typing import Any

from benchmarks.loaders import tfrecord
from benchmarks.workloads import Workload

write = tfrecord.write
shuffle_quality = tfrecord.shuffle_quality


def read(workload: Workload, folder: Path) -> Any:
    return tfrecord.read(workload, folder, parallel_files=False)
