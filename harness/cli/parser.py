"""Reads the command line."""

import argparse
import os
from pathlib import Path

from datalayer.base.version import installed_version


def parse(arguments: list[str]) -> argparse.Namespace:
    """The options, with the command's name as `command`. Exits after `--help`, `--version` or bad usage."""
    layers = argparse.ArgumentParser(add_help=False)
    layers.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="override a setting, as in a.b=1"
    )
    layers.add_argument("--template", metavar="FILE", type=_path, help="settings that CONFIG may override")
    layers.add_argument(
        "--master-config", metavar="FILE", type=_path, help="a site's settings, weaker than the template's"
    )

    trials = argparse.ArgumentParser(add_help=False, parents=[layers])
    trials.add_argument("config", metavar="CONFIG", type=_path, help="the experiment file")
    trials.add_argument(
        "model_dir",
        metavar="MODEL_DIR",
        type=_path,
        nargs="?",
        help="the trial's code (default: beside CONFIG)",
    )
    trials.add_argument("--hosts", metavar="H1:2,H2:2", help="machines to reach over ssh, and their slots")

    parser = argparse.ArgumentParser(prog="harness", description="Train models from experiment files.")
    parser.add_argument("--version", action="version", version=f"harness {installed_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        command = commands.add_parser(name, parents=parents, help=summary, description=summary)
        command.set_defaults(command=name)
        return command

    init = add("init", "write a small trial and its experiment file, to start from")
    init.add_argument("folder", metavar="DIR", type=_path, help="where to write them")
    init.add_argument("--pytorch", action="store_true", help="write a PyTorch trial, and not a Keras one")

    run = add("run", "run an experiment", trials)
    run.add_argument(
        "--output", metavar="DIR", type=_path, help="for results (default: a new folder in runs/)"
    )
    run.add_argument("--resume", action="store_true", help="go on from the newest checkpoints in --output")
    run.add_argument(
        "--slots",
        metavar="N",
        type=_count,
        help="the slots that a search's trials share (default: the GPUs, or one trial's slots)",
    )
    run.add_argument("--spark", action="store_true", help="run the ranks on the executors of a Spark cluster")

    add("prepare", "build and download the datasets only", trials)

    config = add("config", "print the merged config, secrets masked", layers)
    subject = config.add_mutually_exclusive_group(required=True)
    subject.add_argument("config", metavar="CONFIG", type=_path, nargs="?", help="the experiment file")
    subject.add_argument("--schema", action="store_true", help="print a JSON Schema for editors")
    config.add_argument("--mounts", action="store_true", help="print the bind mounts that a container needs")

    add("install-horovod", "build Horovod for this environment's TensorFlow")

    if arguments[:1] in (["run"], ["prepare"]):
        # Otherwise argparse refuses a MODEL_DIR that follows an option.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _path(text: str) -> Path:
    """A shell leaves the tilde in `--output=~/runs`."""
    return Path(os.path.expanduser(text))


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a whole number of 1 or more")
    return int(text)
