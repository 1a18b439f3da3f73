"""The `python -m benchmarks` command."""

import argparse
import dataclasses
import json
import math
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine
from benchmarks.whole.contest import Contest
from benchmarks.whole.isolation import Isolation
from benchmarks.whole.jobs import JOBS
from benchmarks.whole.loaders import LOADERS, OURS
from benchmarks.whole.report import report
from benchmarks.whole.results import Results

_REST = "benchmarks.cases"
_RUNS = 3


def main() -> int:
    options, machine, status = _parse(), describe_machine(), 0
    results: Results = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or MinIO and the files would stay.
    try:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir) as scratch:
            _measure(options, Path(scratch).absolute(), results)
    except (BenchmarkError, OSError) as error:
        print(f"{error}\nThe figures below are incomplete.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        return 130
    print(machine, report(results), sep="\n\n", flush=True)
    if min(options.scale or 1, options.seconds or 1) < 1:
        print("So short a run shows that the loaders work, but not how fast they are.", file=sys.stderr)
    _save(options, machine, results)
    outcomes = [item for by_loader in results.values() for item in by_loader.items()]
    if any(outcome.is_wrong or (name == OURS.name and outcome.absent) for name, outcome in outcomes):
        status = 1
    if options.all:
        given = {name: getattr(options, name) for name in ("scale", "runs", "seconds", "dir")}
        arguments = [f"--{name}={value}" for name, value in given.items() if value]
        status = subprocess.call([sys.executable, "-m", _REST, *arguments]) or status
    return status


def _measure(options: argparse.Namespace, scratch: Path, results: Results) -> None:
    entries = [entry for name, entry in LOADERS.items() if name in (options.loader or LOADERS)]
    isolation = Isolation([entry.module for entry in entries], scratch, options.limit)
    for name in dict.fromkeys(options.job or JOBS):
        job = JOBS[name]((options.keep or scratch).absolute(), options.scale or 1)
        contest = Contest(job, isolation, scratch, options.seconds or job.seconds)
        contest.run(entries, options.runs or _RUNS, results.setdefault(name, {}))
        if not options.keep:
            shutil.rmtree(job.folder)


def _save(options: argparse.Namespace, machine: str, results: Results) -> None:
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "jobs": results}, default=dataclasses.asdict))
    if options.chart and results:
        from benchmarks.chart import draw

        draw(results, options.chart)


def _parse() -> argparse.Namespace:
    description = "Compare datalayer with its peers on five whole jobs, from stored data to tensors."
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=description)
    add, names = parser.add_argument, "; ".join(LOADERS)
    add("--job", action="append", choices=JOBS, help="only this one; repeatable")
    add("--loader", action="append", choices=LOADERS, metavar="NAME", help=f"only this; repeatable: {names}")
    add("--all", action="store_true", help=f"then run the other cases too, as `python -m {_REST}` does")
    add("--scale", type=float, help="multiplies the record counts (default: 1)")
    add("--runs", type=int, help=f"timed runs of each loader (default: {_RUNS})")
    add("--seconds", type=float, help="the length of a timed read (default: 1, and 2 for photos)")
    add("--limit", type=float, default=60, help="seconds until a loader counts as hung (default: 60)")
    add("--dir", type=Path, help="where the files go (default: the temporary folder)")
    add("--keep", type=Path, help="keep the datasets in this folder, and use those that it has")
    add("--json", type=Path, help="also write every run's figures to this file")
    add("--chart", type=Path, help="also draw the rates in this PNG or SVG file")
    options = parser.parse_args()
    for name in ("scale", "runs", "seconds", "limit"):
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} is {value}, but must be a number above 0")
    files = list(filter(None, (options.json, options.chart)))
    for file in filter(Path.is_dir, files):
        parser.error(f"{file} is a folder. Name a file")
    if options.chart and options.chart.suffix.lower() not in (".png", ".svg"):
        parser.error(f"--chart is {options.chart}, but must end in .png or .svg")
    for folder in (options.dir, options.keep, *(file.parent for file in files)):
        if folder is not None and not folder.is_dir():
            parser.error(f"{folder} is no folder. Make it, or choose another")
    return options
