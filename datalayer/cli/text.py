"""The commands' reports, for people."""

import itertools
from collections.abc import Sequence
from typing import Any

from datalayer.base.arguments import format_size
from datalayer.base.progress import table
from datalayer.format.paths import DatasetKey

Row = dict[str, Any]
_NO_DATASETS = "No datasets."
_LISTED_CLASSES = 10
_LINE_CHARACTERS = 60


def listing(rows: list[Row]) -> str:
    found = [
        [
            *(row[role] for role in ("name", "version", "split")),
            f"{row['records']:,}",
            format_size(row["size_bytes"]),
            str(row["revisions"]),
            _time(row["created"]),
        ]
        for row in rows
        if "error" not in row
    ]
    lines = table([["NAME", "VERSION", "SPLIT", "RECORDS", "SIZE", "REVISIONS", "BUILT"], *found])
    lines += [f"{_key(row)}: {row['error']}" for row in rows if "error" in row]
    return "\n".join(lines) if rows else _NO_DATASETS


def details(rows: list[Row]) -> str:
    return "\n\n".join("\n  ".join([str(_key(row)), *_detail_lines(row)]) for row in rows) or _NO_DATASETS


def records(report: Row) -> str:
    lines = [f"{_key(report)}: {_count(report['records'], 'record')}, revision {report['revision'][:12]}"]
    if png := report.get("png"):
        what = repr(png["field"]) if png["field"] else "the images"
        lines.append(f"Drew {what} of {_count(len(report['shown']), 'record')} in {png['file']}.")
        lines += [f"Record {index:,} holds no readable image." for index in png["unreadable"]]
        return "\n".join(lines)
    for record in report["shown"]:
        fields = []
        for path, value in record["fields"].items():
            dtype = report["dtypes"][path]
            first, *more = _value_lines(value, dtype)
            fields.append([path or "(the record)", dtype, _shape(value["shape"]), first])
            fields += [["", "", "", line] for line in more]
        lines += [f"record {record['index']:,}", *(f"  {line}" for line in table(fields))]
    return "\n".join(lines)


def verdicts(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        lines.append(
            f"{_key(row)}: {'ok' if row['ok'] else 'DAMAGED'}, {_count(row['shards'], 'shard')} checked"
        )
        lines += [f"  {problem}" for problem in row["problems"]]
    return "\n".join(lines) or _NO_DATASETS


def removal(report: Row) -> str:
    what = "old revisions of " if report.get("old_revisions") else ""
    lines = [f"Removed {what}{_key(row)} ({format_size(row['size_bytes'])})." for row in report["removed"]]
    return "\n".join(lines) or "Nothing was removed."


def collection(report: Row) -> str:
    verb, rest = ("Would remove", "would hold") if report["dry_run"] else ("Removed", "holds")
    in_use = " The rest is in use." if report["kept_bytes"] > report["limit_bytes"] else ""
    return (
        f"{verb} {_count(len(report['removed']), 'file')} ({format_size(report['freed_bytes'])}). "
        f"{report['cache_dir']} {rest} {format_size(report['kept_bytes'])} of shards, and the limit is "
        f"{format_size(report['limit_bytes'])}.{in_use}"
    )


def spec_lines(spec: Row) -> list[str]:
    fields = [
        [path or "(the record)", field["dtype"], _shape(field["shape"]), _field_notes(field)]
        for path, field in spec.items()
    ]
    return [f"  {line}" for line in table(fields)]


def _detail_lines(row: Row) -> list[str]:
    if "error" in row:
        return [row["error"]]
    cached = (
        f"{format_size(row['cached_bytes'])} in {row['cached_shards']} of {_count(row['shards'], 'shard')}"
    )
    facts = [
        ["records", f"{row['records']:,}"],
        ["size", f"{format_size(row['size_bytes'])} in {_count(row['shards'], 'shard')}"],
        ["cached", "read in place" if row["read_in_place"] else cached],
        [
            "last use",
            f"{_time(row['last_use'])} on this machine" if row["last_use"] else "never on this machine",
        ],
    ]
    facts += [["parts", f"{row['parts']:,}"]] if row["parts"] else []
    facts += [["not fingerprinted", item] for item in row["not_fingerprinted"]]
    revisions = [
        [
            found["revision"],
            _time(found["created"]),
            _count(found["records"], "record"),
            _inputs(found["inputs"]),
        ]
        for found in row["revisions"]
    ]
    return [
        *table(facts),
        "spec",
        *spec_lines(row["spec"]),
        "revisions, newest first",
        *(f"  {line}" for line in table(revisions)),
    ]


def _field_notes(field: Row) -> str:
    notes = [field["kind"]] * (field["kind"] != "dense") + ["has nulls"] * field.get("nullable", False)
    if names := field.get("classes"):
        listed = ", ".join(map(repr, names[:_LISTED_CLASSES])) + ", ..." * (len(names) > _LISTED_CLASSES)
        notes.append(f"{len(names):,} {'class' if len(names) == 1 else 'classes'}: {listed}")
    return "; ".join(notes)


def _value_lines(value: Row, dtype: str) -> list[str]:
    """One line, but a line for each item of a long list of objects."""
    pairs = itertools.zip_longest(value["first"], value.get("classes", ()))
    items = [str(item) if name is None else f"{item} ({name!r})" for item, name in pairs]
    items += ["..."] * (value["elements"] > len(items))
    listed = ", ".join(items)
    if not value["shape"]:
        return [listed]
    if dtype == "object" and len(listed) > _LINE_CHARACTERS:
        return ("[" + ",\n ".join(items) + "]").split("\n")
    return [f"[{listed}]" + (" from {} to {}".format(*value["range"]) if "range" in value else "")]


def _inputs(inputs: Row) -> str:
    pairs = [*inputs["arguments"].items(), *inputs["settings"].items()]
    return " ".join(f"{name}={token[:9] if token.startswith('#') else token}" for name, token in pairs)


def _shape(shape: Sequence[int | None] | None) -> str:
    return "any rank" if shape is None else str(tuple(shape))


def _key(row: Row) -> DatasetKey:
    return DatasetKey(row["name"], row["version"], row["split"])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _time(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")
