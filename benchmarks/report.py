"""Writes results as Markdown."""

import importlib.metadata
import os
import platform
import statistics
from collections.abc import Sequence

from benchmarks.loaders import LOADERS
from benchmarks.results import Results
from benchmarks.targets import verdicts

_LIBRARIES = ("numpy", "tensorflow", "grain", "datasets", "litdata", "mosaicml-streaming")
# A title, and what a value is multiplied by to be in the title's unit.
_MEASURES = {
    "warm": ("Shuffled reads from a warm page cache, in 1,000 records a second", 1e-3),
    "cold": ("Shuffled reads from a cold page cache, in 1,000 records a second", 1e-3),
    "bucket": ("The first epoch from MinIO, in 1,000 records a second", 1e-3),
    "build": ("Building, in 1,000 records a second", 1e-3),
    "size": ("Size on disk, in percent of the raw bytes", 100),
    "first": ("Time to the first batch, in ms", 1e3),
    "resume": ("Time to resume in the middle of an epoch, in ms", 1e3),
    "heap": ("Peak growth of the reading process's heap, in MiB", 1),
    "training": ("Training steps a second", 1),
}


def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    versions = {found.name.lower(): found.version for found in importlib.metadata.distributions()}
    return (
        f"{platform.system()} {platform.machine()}, {cores} cores, {memory_bytes / 2**30:.0f} GiB; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {versions[name]}" for name in _LIBRARIES if name in versions)
    )


def markdown(results: Results) -> str:
    targets = [
        (found.title, found.against, found.target, f"{found.ratio:.2f}", "yes" if found.met else "**no**")
        for found in verdicts(results)
    ]
    sections = [results.machine, _table(("case", "against", "target", "ratio", "met"), targets)]
    for measure, (title, factor) in _MEASURES.items():
        if by_workload := results.values.get(measure):
            measured = dict.fromkeys(loader for by_loader in by_workload.values() for loader in by_loader)
            rows = [
                (loader, *(_cell(by_loader.get(loader, []), factor) for by_loader in by_workload.values()))
                for loader in {**LOADERS, **measured}
                if loader in measured
            ]
            sections += [f"{title}:", _table(("", *by_workload), rows)]
    loaders = [
        (name, shuffle, _settings(results.settings[name])) for name, shuffle in results.shuffles.items()
    ]
    return "\n\n".join([*sections, _table(("", "shuffle", "fastest setting"), loaders)])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cell(values: Sequence[float], factor: float) -> str:
    """The median, and half of the range as a share of it."""
    if not values:
        return ""
    median = statistics.median(values)
    spread = f" ±{(max(values) - min(values)) / 2 / median:.0%}" if len(values) > 1 and median else ""
    return figure(median * factor) + spread


def _settings(by_workload: dict[str, str]) -> str:
    workloads: dict[str, list[str]] = {}
    for workload, setting in by_workload.items():
        workloads.setdefault(setting, []).append(workload)
    if len(workloads) == 1:
        return next(iter(workloads))
    return "; ".join(f"{setting} ({', '.join(names)})" for setting, names in workloads.items())


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
