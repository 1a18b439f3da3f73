"""Decides which of the files that were found are the data, and in which format."""

import functools
import re
from collections.abc import Sequence

from datalayer.base.progress import warn
from datalayer.errors import UsageError
from datalayer.sources.files.formats import format_of
from datalayer.sources.files.listing import File

FORMATS = ("parquet", "arrow", "jsonl", "json", "webdataset", "tfrecord", "image")
_OTHER_NAMES = {"tar": "webdataset", "images": "image", "imagefolder": "image", "ndjson": "jsonl"}
_MAX_NAMED = 3
# What Finder, Explorer, Spark and authors leave beside the data. A camera's _DSC0001.jpg is not among them.
_NO_DATA = re.compile(
    r"\._.*|\.DS_Store|\..*\.crc|Thumbs\.db|desktop\.ini|Icon\r|.*_\$folder\$|"
    r"_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)|(README|LICEN[CS]E)(\.(md|txt|rst))?",
    re.IGNORECASE,
)
_HUGGING_FACE_NOTES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_TEXT_FORMATS = {"json", "jsonl", "csv"}


def checked_format(format: object) -> str | None:
    if format is None:
        return None
    name = _OTHER_NAMES.get(text := str(format).lower(), text)
    if name not in (*FORMATS, "csv"):
        raise UsageError(f"format is {format!r}, but must be one of {', '.join(FORMATS)}.")
    return name


def choose(files: Sequence[File], format: str | None) -> tuple[str, list[File]] | None:
    """The format and its files, or None if nothing is data. Warns of other files that may be data."""
    # Most files need only a look at their extension.
    formats = [
        (file.name[0] != "." and _format_of_extension(file.name[file.name.rfind(".") :])) or _format_of(file)
        for file in files
    ]
    by_format = {
        format: [file for file, own in zip(files, formats, strict=True) if own == format]
        for format in dict.fromkeys(formats)
        if format != ""
    }
    if not by_format:
        return None
    _check_no_delta_table(by_format.get("json", ()))
    if format is None:
        format = _only_format(by_format)
        taken: set[str | None] = {format}
    elif format in by_format:
        taken = {format}
    else:  # The extensions are wrong or missing.
        taken = {own for own in by_format if {own, format} == {"json", "jsonl"}} or {None}
    if format == "csv":
        raise _csv_error(by_format.get("csv") or files)
    if by_format.keys() == {format}:
        return format, by_format[format]
    chosen, others = [], []
    for file, own in zip(files, formats, strict=True):
        if own in taken or (own != "" and file.is_named):
            chosen.append(file)
        elif own != "":
            others.append(file)
    if not chosen:
        raise UsageError(f"format is {format!r}, but none of the files is named so: {named(others)}.")
    if others:
        warn(f"Passed over what is not named as {format} is: {named(others)}. To import a file, name it.")
    return format, chosen


def named(files: Sequence[File]) -> str:
    more = f" and {len(files) - _MAX_NAMED:,} more" if len(files) > _MAX_NAMED else ""
    return ", ".join(repr(file.location) for file in files[:_MAX_NAMED]) + more


def _check_no_delta_table(json_files: Sequence[File]) -> None:
    if logs := [file for file in json_files if "/_delta_log/" in file.path and not file.is_named]:
        raise UsageError(
            f"{logs[0].location.partition('/_delta_log/')[0]!r} is a Delta table, whose files also hold "
            "deleted and outdated rows. Return it from a factory, as Spark or the deltalake package reads it."
        )


def _format_of(file: File) -> str | None:
    """Empty for what is certainly no data."""
    name = file.name.rpartition("/")[2]
    return "" if _NO_DATA.fullmatch(name) else format_of(name)


@functools.lru_cache(maxsize=256)
def _format_of_extension(extension: str) -> str | None:
    return None if "/" in extension else format_of(extension)


def _only_format(by_format: dict[str | None, list[File]]) -> str:
    known = {format: files for format, files in by_format.items() if format}
    # A few JSON files among many others only describe those.
    lacks_data = known.keys() <= {"json"} and len(known.get("json", ())) < len(by_format.get(None, ()))
    unknown = [file for file in by_format.get(None, ()) if file.is_named or lacks_data]
    if unknown:
        raise UsageError(
            f"The format of {named(unknown)} does not show in its name. Leave it out, or give format= "
            f"(--format) as one of {', '.join(FORMATS)}."
        )
    main = max(known, key=lambda format: (format not in _TEXT_FORMATS, len(known[format])))
    for format, files in known.items():
        are_notes = all(file.name.rpartition("/")[2] in _HUGGING_FACE_NOTES for file in files)
        are_few = main == "image" and format in _TEXT_FORMATS and len(files) < len(known[main])
        if format != main and (any(file.is_named for file in files) or not (are_notes or are_few)):
            raise UsageError(
                f"The files are of mixed formats: {main} ({named(known[main])}) and {format} "
                f"({named(files)}). A dataset takes one. Give a narrower pattern, or choose with format= "
                "(--format)."
            )
    return main


def _csv_error(files: Sequence[File]) -> UsageError:
    return UsageError(
        f"CSV is not imported ({named(files)}), because its types and its dialect would be guesses. "
        "Read it in a factory, where you decide them:\n\n"
        '    @storage.cacheable("table", "v1")\n'
        f"    def read_table(): return pandas.read_csv({files[0].location!r})\n"
    )
