"""Runs the benchmarks other than the five whole jobs. README.md in this folder says what each one shows."""

import argparse
import dataclasses
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.options import Options, add_options, run

# Each function takes the options and gives its tables. It is imported late, since it may need a peer.
BENCHMARKS = {
    "targets": "targets.comparison:compare_all",
    "ranges": "reading.ranges:compare",
    "ranges-heap": "reading.ranges:compare_heaps",
    "cold-disk": "reading.cold_disk:compare",
    "packing": "reading.packing:compare",
    "grouping": "reading.grouping:compare",
    "importing": "building.importing:compare",
    "importing-heap": "building.importing:compare_heaps",
    "growing": "building.growing:compare",
    "watching": "building.watching:compare",
    "scaling": "building.scaling:compare",
    "training": "training.steps:compare",
    "searching": "searching.digits:compare",
    "pausing": "searching.digits:compare_pauses",
    "pytorch": "training.pytorch_steps:compare",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cases", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(BENCHMARKS)}")
    add_options(parser)
    given = parser.parse_args()
    for name in set(given.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {name!r}. Choose from {', '.join(BENCHMARKS)}")
    return run(parser, given, lambda options: _run_each(given.names or list(BENCHMARKS), options))


def _run_each(names: list[str], options: Options) -> None:
    failed = []
    for name in names:
        compare = pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            try:
                print(f"\n{name}:\n{compare(dataclasses.replace(options, folder=Path(folder)))}", flush=True)
            except BenchmarkError as error:
                print(error, file=sys.stderr)
                failed.append(name)
    if failed:
        raise BenchmarkError(f"NOT MEASURED: {', '.join(failed)}. The reasons are above.")


if __name__ == "__main__":
    raise SystemExit(main())
