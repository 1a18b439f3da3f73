"""Measures the cases that have a target, or those that are named, and says which targets are met."""

import argparse
import dataclasses
import fnmatch
import json
from pathlib import Path

from benchmarks.options import Options, add_options, run
from benchmarks.targets.cases import CASES
from benchmarks.targets.comparison import measure
from benchmarks.targets.verdicts import report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help=f"only these; * matches anything: {', '.join(CASES)}")
    add_options(parser)
    add("--keep", type=Path, metavar="DIR", help="keep the datasets in this folder, and use those in it")
    add("--alone", action="store_true", help="measure only datalayer's side, as for a profile")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures to this file")
    given = parser.parse_args()
    names = [] if given.patterns else [name for name, case in CASES.items() if case.target]
    for pattern in given.patterns:
        if not (matches := fnmatch.filter(CASES, pattern)):
            parser.error(f"no case matches {pattern!r}. --help lists them")
        names += matches
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json is {given.json}, but must be a file in a folder that exists")
    cases = [CASES[name] for name in dict.fromkeys(names)]
    if given.alone:
        cases = [dataclasses.replace(case, against=()) for case in cases]

    def work(options: Options) -> None:
        results = []
        try:
            for result in measure(cases, options, given.keep):
                results.append(result)  # One by one, so that a failure loses no earlier figure.
        finally:
            print(report(results))
            if given.json:
                given.json.write_text(json.dumps({each.case.name: each.runs for each in results}))

    return run(parser, given, work)
