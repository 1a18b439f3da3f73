"""datalayer through tf.data, with its default settings."""

from pathlib import Path
from typing import Any

import datalayer
from benchmarks.workloads import Workload


def write(workload: Workload, folder: Path) -> None:
    datalayer.open_storage(folder).submit(workload.records(), workload.name, "v1")


def read(workload: Workload, folder: Path) -> Any:
    ref = datalayer.open_storage(folder).fetch(workload.name, "v1")
    return ref.stream(shuffle=True).to_tf_dataset().batch(workload.batch_size)


def shuffle_quality(workload: Workload) -> str:
    return "uniform, whole dataset"
