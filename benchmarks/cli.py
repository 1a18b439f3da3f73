"""The `python -m benchmarks` command."""

import argparse
import dataclasses
import json
import math
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import cold_disk, images, importing, packing, ranges, training
from benchmarks.comparison import BUCKET_WORKLOAD, JOBS, Comparison, Plan
from benchmarks.errors import BenchmarkError
from benchmarks.loaders import LOADERS, OURS
from benchmarks.processes import Processes
from benchmarks.report import describe_machine, markdown
from benchmarks.results import Results
from benchmarks.workloads import WORKLOADS

_TRAINING = "training"
_IMPORT = "import"
_IMAGES = "images"
_PACKING = "packing"
_RANGES, _RANGES_HEAP, _COLD_DISK = "ranges", "ranges-heap", "cold-disk"


def main() -> int:
    options = _parse()
    results, status, tables = Results(describe_machine()), 0, {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or MinIO and the files would stay.
    try:
        with tempfile.TemporaryDirectory(prefix="datalayer-benchmark-", dir=options.dir) as folder:
            _measure(options, Path(folder).absolute(), results)
            if _IMPORT in (options.job or ()):
                tables["Importing files"] = importing.compare(
                    importing.JOBS, (), options.scale, options.runs, Path(folder)
                )
            if _IMAGES in (options.job or ()):
                tables["Decoding images"] = images.compare(
                    options.scale, options.runs, options.seconds, Path(folder)
                )
            if _PACKING in (options.job or ()):
                tables["Packing"] = packing.compare(options.scale, options.runs, Path(folder))
            if _RANGES in (options.job or ()):
                peers = [name for name in ranges.PEERS if name in (options.loader or ranges.PEERS)]
                tables["A distant bucket"] = ranges.compare(options.scale, options.runs, Path(folder), peers)
            if _RANGES_HEAP in (options.job or ()):
                tables["Heap, from a distant bucket"] = ranges.compare_heaps(options.scale, Path(folder))
            if _COLD_DISK in (options.job or ()):
                tables["A cold disk"] = cold_disk.compare(
                    options.scale, options.runs, options.seconds, Path(folder)
                )
    except (BenchmarkError, OSError) as error:
        print(f"{error}\nThe figures below are incomplete.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        return 130
    print(markdown(results))
    for title, figures in tables.items():
        print(f"### {title}\n\n```\n{figures}\n```")
    if options.scale < 1 or options.seconds < 1:
        print("So short a run shows that the loaders work, but not how fast they are.", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps(dataclasses.asdict(results)))
    if options.chart and "warm" in results.values:
        from benchmarks.chart import draw

        draw(results, options.chart)
    return status


def _measure(options: argparse.Namespace, folder: Path, results: Results) -> None:
    chosen = [LOADERS[name] for name in options.loader or LOADERS]
    # The first loader of each kind of files writes them for the rest.
    writers = {entry.files: entry for entry in reversed(LOADERS.values())}
    loaders = [entry for entry in LOADERS.values() if any(entry in (c, writers[c.files]) for c in chosen)]
    jobs = [job for job in JOBS if job in (options.job or JOBS)]
    plan = Plan(loaders, jobs, options.scale, options.runs, options.seconds)
    with Processes(folder) as processes:
        for name in dict.fromkeys(options.workload or WORKLOADS) if jobs else ():
            with tempfile.TemporaryDirectory(dir=folder) as root:
                Comparison(name, plan, Path(root), processes, results).run()
    if _TRAINING in (options.job or [_TRAINING]) and "small" in (options.workload or WORKLOADS):
        training.compare(plan, folder, results)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Compare datalayer with peers.")
    add = parser.add_argument
    add("--workload", action="append", choices=WORKLOADS, help="only this one; repeatable")
    add("--loader", action="append", choices=LOADERS, metavar="NAME", help="only this one; repeatable")
    jobs = (*JOBS, _TRAINING, _IMPORT, _IMAGES, _PACKING, _RANGES, _RANGES_HEAP, _COLD_DISK)
    add(
        "--job",
        action="append",
        choices=jobs,
        help="only this one; repeatable. import and those after it run only if named",
    )
    add("--scale", type=float, default=1.0, help="multiplies the record counts (default: 1)")
    add("--runs", type=int, default=3, help="timed runs of each loader (default: 3)")
    add("--seconds", type=float, default=1.0, help="the length of a timed read (default: 1)")
    add("--dir", type=Path, help="where the files go (default: the temporary folder)")
    add("--json", type=Path, help="also write every run's figures to this file")
    add("--chart", type=Path, help="also draw the read rates in this PNG or SVG file")
    options = parser.parse_args()
    for name in ("scale", "runs", "seconds"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} is {getattr(options, name)}, but must be a number above 0")
    _check_choices(parser, options)
    for file in filter(None, (options.json, options.chart)):
        if file.is_dir():
            parser.error(f"{file} is a folder. Name a file")
    if options.chart and options.chart.suffix.lower() not in (".png", ".svg"):
        parser.error(f"--chart is {options.chart}, but must end in .png or .svg")
    for folder in (options.dir, *(file.parent for file in (options.json, options.chart) if file)):
        if folder is not None and not folder.is_dir():
            parser.error(f"{folder} is no folder. Make it, or choose another")
    return options


def _check_choices(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Refuses what was asked for by name, if it would get no figure."""
    workloads, jobs = set(options.workload or WORKLOADS), set(options.job or JOBS)
    for job, workload in ((_TRAINING, "small"), ("bucket", BUCKET_WORKLOAD)):
        if job in (options.job or ()) and workload not in workloads:
            parser.error(f"--job {job} runs only on the {workload} workload. Add --workload {workload}")
    if options.chart and "warm" not in jobs:
        parser.error("--chart draws the warm rates. Add --job warm")
    for entry in (LOADERS[name] for name in options.loader or ()):
        if _RANGES in jobs and entry.name in (OURS.name, *ranges.PEERS):
            continue
        if workloads.isdisjoint(entry.workloads) or jobs.isdisjoint(entry.jobs):
            parser.error(
                f"the loader {entry.name!r} runs only the jobs {', '.join(entry.jobs)}, on the workloads "
                f"{', '.join(entry.workloads)}. Add one of each, or leave it out"
            )
