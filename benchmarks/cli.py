"""Compares datalayer with its peers on five whole jobs, from stored data to tensors."""

import argparse
import dataclasses
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.options import Options, add_options, run
from benchmarks.processes import Processes
from benchmarks.report import describe_machine
from benchmarks.whole import report
from benchmarks.whole.contest import Contest
from benchmarks.whole.jobs import JOBS
from benchmarks.whole.loaders import LOADERS, OURS
from benchmarks.whole.results import Results

_REST = "benchmarks.cases"
_RUNS = 3


def main() -> int:
    parser = _parser()
    given = parser.parse_args()
    _refuse_bad_values(parser, given)

    def work(options: Options) -> None:
        with Processes(options.folder, given.limit) as processes:
            _compare(given, options, processes)

    status = run(parser, given, work)
    if given.all and status in (0, 1):
        shared = {name: getattr(given, name) for name in ("scale", "runs", "seconds", "dir")}
        arguments = [f"--{name}={value}" for name, value in shared.items() if value]
        return subprocess.call([sys.executable, "-m", _REST, *arguments]) or status
    return status


def _compare(given: argparse.Namespace, options: Options, processes: Processes) -> None:
    """A peer that fails is reported. Wrong records, or a job without a figure for datalayer, are an error."""
    entries = [entry for name, entry in LOADERS.items() if name in (given.loader or LOADERS)]
    results: Results = {}
    faults = []
    for name in dict.fromkeys(given.job or JOBS):
        job = JOBS[name]((given.keep or options.folder).resolve(), options.scale)
        contest = Contest(job, processes, options.folder, options.seconds * job.time_factor)
        try:
            results[name] = contest.run(entries, options.runs or _RUNS)
        except BenchmarkError as error:
            faults.append(f"{name}: {error}")
        else:
            print(f"\n{report.figures(job, results[name])}", flush=True)
            faults += [
                f"{name}: {loader} {outcome.absent}"
                for loader, outcome in results[name].items()
                if outcome.is_wrong or (loader == OURS.name and outcome.absent)
            ]
        if not given.keep:
            shutil.rmtree(job.folder, ignore_errors=True)
    print(f"\n{report.verdicts(results)}", flush=True)
    _save(given, results)
    if faults:
        raise BenchmarkError("\n".join(["The figures are incomplete.", *faults]))


def _save(given: argparse.Namespace, results: Results) -> None:
    if given.json:
        saved = {"machine": describe_machine(), "jobs": results}
        given.json.write_text(json.dumps(saved, default=dataclasses.asdict))
    if given.chart and results:
        from benchmarks.chart import draw

        draw(results, given.chart)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, "; ".join(LOADERS)
    add("--job", action="append", choices=JOBS, help="only this one; repeatable")
    add("--loader", action="append", choices=LOADERS, metavar="NAME", help=f"only this; repeatable: {names}")
    add("--all", action="store_true", help=f"then run the other benchmarks too, as `python -m {_REST}` does")
    add_options(parser)
    add("--limit", type=float, default=60, help="seconds until a loader counts as hung (default: 60)")
    add("--keep", type=Path, help="keep the datasets in this folder, and use those that it has")
    add("--json", type=Path, help="also write every run's figures to this file")
    add("--chart", type=Path, help="also draw the rates in this PNG or SVG file")
    return parser


def _refuse_bad_values(parser: argparse.ArgumentParser, given: argparse.Namespace) -> None:
    if not 0 < given.limit < math.inf:
        parser.error(f"--limit is {given.limit}, but must be a number above 0")
    files = list(filter(None, (given.json, given.chart)))
    for file in filter(Path.is_dir, files):
        parser.error(f"{file} is a folder. Name a file")
    if given.chart and given.chart.suffix.lower() not in (".png", ".svg"):
        parser.error(f"--chart is {given.chart}, but must end in .png or .svg")
    for folder in (given.keep, *(file.parent for file in files)):
        if folder is not None and not folder.is_dir():
            parser.error(f"{folder} is no folder. Make it, or choose another")
