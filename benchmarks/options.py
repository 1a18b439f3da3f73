"""The options that `benchmarks.cases` and `benchmarks.targets` share, and how their commands end."""

import argparse
import logging
import math
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.report import describe_machine


@dataclass(frozen=True)
class Options:
    folder: Path
    """Empty, and deleted afterwards."""
    scale: float = 1.0
    runs: int | None = None
    """With None, each benchmark has its own number."""
    seconds: float = 1.0


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="multiplies the record counts (default: 1)")
    add("--runs", type=int, help="timed runs for each figure (default: 3 or 5)")
    add("--seconds", type=float, default=1.0, help="multiplies the length of a timed read (default: 1)")
    add("--dir", type=Path, help="where files are written and then deleted (default: the temporary folder)")


def run(parser: argparse.ArgumentParser, given: argparse.Namespace, work: Callable[[Options], None]) -> int:
    """The command's exit status. A missed target is a result, and no failure."""
    for name in ("scale", "runs", "seconds"):
        if (value := getattr(given, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} is {value}, but must be a number above 0")
    if given.dir and not given.dir.is_dir():
        parser.error(f"{given.dir} is no folder. Make it, or choose another")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or MinIO and the files would stay.
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    print(describe_machine(), flush=True)
    if given.scale < 1 or given.seconds < 1:
        print("So short a run shows that the benchmark works, but not how fast anything is.", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory(prefix="datalayer-benchmark-", dir=given.dir) as folder:
            work(Options(Path(folder).resolve(), given.scale, given.runs, given.seconds))
    except (BenchmarkError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
