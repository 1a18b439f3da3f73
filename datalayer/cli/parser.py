"""Reads the command line, and turns a command's report or error into output and an exit status."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from datalayer.base.command_start import finish_loading
from datalayer.base.version import installed_version
from datalayer.cli import cleaning, importing, inspecting, text
from datalayer.errors import DataLayerError, UsageError
from master_config import ConfigError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 if the work failed, and 2 for bad usage or config."""
    options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    try:
        finish_loading()
        report = options.command(options)
        print(json.dumps(report.data, indent=2) if options.json else options.show(report.data), flush=True)
    except (ConfigError, DataLayerError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | UsageError) else 1
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0 if report.succeeded else 1


def _parse(arguments: list[str]) -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--json", action="store_true", help="print JSON")
    shared.add_argument(
        "--cache-dir", metavar="DIR", help="the local cache (default: in the user's cache folder)"
    )
    stored = argparse.ArgumentParser(add_help=False, parents=[shared])
    stored.add_argument(
        "storage", metavar="STORAGE", help="a folder, an s3:// or gs:// URL, or an experiment file"
    )
    stored.add_argument("--endpoint-url", metavar="URL", help="the server of a bucket")
    datasets = argparse.ArgumentParser(add_help=False, parents=[stored])
    datasets.add_argument("name", metavar="NAME", nargs="?", help="only datasets of this name")
    datasets.add_argument("version", metavar="VERSION", nargs="?", help="only this version")
    datasets.add_argument("--split", help="only this split")

    parser = argparse.ArgumentParser(prog="datalayer", description="Look after stored and cached datasets.")
    parser.add_argument("--version", action="version", version=f"datalayer {installed_version()}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, parent, command, show, summary in (
        (
            "import",
            stored,
            importing.run,
            importing.show,
            "store the records of files, or a folder of images",
        ),
        ("ls", datasets, inspecting.ls, text.listing, "list the datasets"),
        ("info", datasets, inspecting.info, text.details, "show specs, revisions, and what is cached"),
        ("show", stored, inspecting.show, text.records, "print a few records, or draw their images"),
        ("verify", datasets, inspecting.verify, text.verdicts, "check every stored byte"),
        ("rm", datasets, cleaning.rm, text.removal, "remove datasets, with all their revisions"),
        ("gc", shared, cleaning.gc, text.collection, "shrink the local cache to its limit"),
    ):
        added = choices.add_parser(name, parents=[parent], help=summary, description=summary)
        added.set_defaults(command=command, show=show)
    _add_show_arguments(choices.choices["show"])
    importing.add_arguments(choices.choices["import"])
    rm, gc = choices.choices["rm"], choices.choices["gc"]
    rm.add_argument("--yes", "-y", action="store_true", help="do not ask")
    rm.add_argument("--old-revisions", action="store_true", help="only what the newest revisions do not use")
    rm.add_argument("--keep", metavar="N", type=int, help="how many revisions that spares (default: 1)")
    gc.add_argument(
        "--limit", metavar="SIZE", help="such as 50GiB, or 0 (default: the limit it was last used with)"
    )
    gc.add_argument("--dry-run", action="store_true", help="only say what would be removed")

    if arguments and arguments[0] in choices.choices:
        # Otherwise argparse refuses a NAME that follows an option.
        return choices.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _add_show_arguments(show: argparse.ArgumentParser) -> None:
    show.epilog = (
        "Long values are cut short, and text is quoted with its control characters escaped. An image is an "
        "array (height, width), with or without 1, 3 or 4 channels first or last, or the bytes of a JPEG, "
        "PNG, GIF, BMP or WebP file. uint8 is drawn as it is, 0 to 1 as black to white, and other numbers "
        "are stretched over each image's own range. Example: datalayer show cache mnist v1 --png mnist.png"
    )
    show.add_argument("name", metavar="NAME", help="the dataset's name")
    show.add_argument("version", metavar="VERSION", help="its version")
    show.add_argument("--split", help="its split (default: train, or else the first)")
    show.add_argument("--revision", metavar="DIGEST", help="a revision that info lists (default: the newest)")
    show.add_argument("--start", metavar="INDEX", type=int, default=0, help="the first record (default: 0)")
    show.add_argument(
        "--count",
        "-n",
        metavar="N",
        type=int,
        help=f"how many records (default: {inspecting.PRINTED_RECORDS}, or {inspecting.DRAWN_RECORDS} with "
        f"--png; at most {inspecting.MAX_RECORDS})",
    )
    show.add_argument("--png", metavar="FILE", help="draw a contact sheet instead (needs the images extra)")
    show.add_argument("--field", help="the field to draw, as info names it (default: the first image)")
