"""Writes results as Markdown tables."""

import importlib.metadata
import os
import platform
import statistics
from collections.abc import Sequence

from benchmarks.comparison import Result
from benchmarks.loaders import OURS
from benchmarks.measures import MEASURES

_HEADINGS = ("workload", "loader", "shuffle", "median", "lowest", "highest", f"{OURS} / loader")


def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    installed = importlib.metadata.packages_distributions()
    names = [name for module in ("tensorflow", "numpy") for name in installed.get(module, [])]
    return (
        f"{platform.system()} {platform.machine()}, {cores} cores, {memory_bytes / 2**30:.0f} GiB; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    )


def tables(results: Sequence[Result]) -> str:
    return "\n\n".join(
        f"{measure.title}:\n\n{_table([result for result in results if result.measure == name])}"
        for name, measure in MEASURES.items()
    )


def _table(results: Sequence[Result]) -> str:
    ours = {result.workload: statistics.median(result.values) for result in results if result.loader == OURS}
    rows = []
    for result in results:
        median = statistics.median(result.values)
        figures = [f"{value:,.0f}" for value in (median, min(result.values), max(result.values))]
        ratio = "" if result.loader == OURS else f"{ours[result.workload] / median:.2f}"
        rows.append((str(result.workload), result.loader, result.shuffle, *figures, ratio))
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (_HEADINGS, rule, *rows))
