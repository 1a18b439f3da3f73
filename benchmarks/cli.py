"""The `python -m benchmarks` command."""

import argparse
import math
import sys
from pathlib import Path

from benchmarks.comparison import compare
from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine, tables
from benchmarks.workloads import WORKLOADS


def main() -> int:
    options = _parse()
    try:
        results = [
            result
            for name in dict.fromkeys(options.workload or WORKLOADS)
            for result in compare(name, options.scale, options.runs, options.seconds, options.dir)
        ]
    except (BenchmarkError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"{describe_machine()}\n\n{tables(results)}\n")
    print(f"Runs of each: {options.runs}. In all of them, every loader delivered the source's records.")
    return 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Compare loaders' read rates.")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="only this one; repeatable")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the record counts (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each loader (default: 3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="least length of a run (default: 3)")
    parser.add_argument("--dir", type=Path, help="where the files go (default: the temporary folder)")
    options = parser.parse_args()
    for name in ("scale", "runs", "seconds"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} is {getattr(options, name)}, but must be a number above 0")
    if options.dir is not None and not options.dir.is_dir():
        parser.error(f"--dir is {options.dir}, but must be a folder that exists")
    return options
