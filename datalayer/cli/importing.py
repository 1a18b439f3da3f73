"""The `import` command."""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from datalayer.api.storage import open_storage
from datalayer.building.importing.options import ImportOptions
from datalayer.building.importing.readers import count_skipped
from datalayer.cli import inspecting, text
from datalayer.cli.base import Report, storage_arguments
from datalayer.format.paths import DatasetKey
from datalayer.sources.files.choosing import FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Example: datalayer import cache chats v1 'logs/*.jsonl.gz'"
    parser.add_argument("name", metavar="NAME", help="the dataset's name")
    parser.add_argument("version", metavar="VERSION", help="its version")
    parser.add_argument("files", metavar="FILE", nargs="+", help="a file, folder, pattern or bucket URL")
    parser.add_argument("--format", metavar="F", help=f"{', '.join(FORMATS)} (default: by the extension)")
    parser.add_argument("--columns", metavar="A,B", type=_names, help="keep only these")
    parser.add_argument("--split", metavar="S", default="train", help="the dataset's split (default: train)")
    parser.add_argument(
        "--workers", metavar="N", type=int, default=1, help="processes that read (default: 1)"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave out broken lines, members and images")
    parser.add_argument("--classes", metavar="A,B", type=_names, help="the classes of images, in their order")


def run(options: Namespace) -> Report:
    key = DatasetKey.of(options.name, options.version, options.split)
    on_error = "skip" if options.skip_bad else "raise"
    asked = ImportOptions.of(options.files, options.format, options.columns, options.classes, on_error)
    location, keywords = storage_arguments(options, may_be_new=True)
    manifest, skipped = open_storage(location, **keywords)._import(
        asked, key, options.workers, needs_files=True
    )
    return Report(
        {
            **vars(key),
            "revision": manifest.revision,
            "records": manifest.records,
            "size_bytes": manifest.size_bytes,
            "skipped": count_skipped(skipped),
            "skipped_places": skipped,
            "spec": inspecting.spec_of(manifest),
            "python": _opening_line(os.fspath(location), keywords.get("endpoint_url"), key),
        }
    )


def show(report: dict[str, Any]) -> str:
    skipped = f", {report['skipped']:,} skipped" if report["skipped"] else ""
    records = f"{report['records']:,} record{'s' * (report['records'] != 1)}"
    key = DatasetKey(report["name"], report["version"], report["split"])
    spec = text.spec_lines(report["spec"])
    return "\n".join([f"Imported {key}: {records}{skipped}.", *spec, "Open it with:", report["python"]])


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _opening_line(location: str, endpoint_url: str | None, key: DatasetKey) -> str:
    """It works from any folder. Keys are left to the environment."""
    place = repr(location if "://" in location else os.path.abspath(os.path.expanduser(location)))
    server = f", endpoint_url={endpoint_url!r}" if endpoint_url else ""
    split = "" if key.split == "train" else f", split={key.split!r}"
    return f"ref = datalayer.open_storage({place}{server}).fetch({key.name!r}, {key.version!r}{split})"
