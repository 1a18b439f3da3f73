"""What all reports share: the machine, and how a number is written."""

import importlib.metadata
import os
import platform

_PEERS = (
    "grain",
    "datasets",
    "litdata",
    "mosaicml-streaming",
    "webdataset",
    "pylance",
    "nvidia-dali-cuda130",
)
_LIBRARIES = ("numpy", "torch", "tensorflow", *_PEERS)


def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0))
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    versions = {found.name.lower(): found.version for found in importlib.metadata.distributions()}
    return (
        f"{platform.system()} {platform.machine()}, {cores} cores, {memory_bytes / 2**30:.0f} GiB; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {versions[name]}" for name in _LIBRARIES if name in versions)
    )


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
