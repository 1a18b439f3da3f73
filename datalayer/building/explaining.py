"""Says, in one line each, why a dataset is built, and how to avoid a build that changed nothing."""

from datalayer.format.manifest import Manifest
from datalayer.revisions.call import Call, listed
from datalayer.revisions.watching.comparison import Change


def reuse_message(manifest: Manifest, call: Call) -> str:
    text = f"Reusing cached {call.key}: {manifest.records:,} records, revision {manifest.revision[:12]}."
    if absent := call.source_differences(manifest.fingerprint).absent if call.subject else []:
        more = f" and {len(absent) - 1:,} more of its sources are" if len(absent) > 1 else " is"
        text += f" {absent[0]!r}{more} not on this machine."
    if manifest.fingerprint_version == 1:
        text += " An earlier release built it: give it a new version to have its files and objects watched."
    return text


def why_building(call: Call, newest_first: list[Manifest], location: str) -> str:
    changes = reasons(call, newest_first)
    return f"Rebuilding {call.key}: {listed(changes)}." if changes else f"Building {call.key} in {location}."


def reasons(call: Call, newest_first: list[Manifest]) -> list[Change]:
    nearest = call.with_inputs(newest_first) or newest_first
    return call.reasons_to_rebuild(nearest[0]) if nearest and call.subject else []


def advice_on_same_records(call: Call, stored: Manifest) -> str | None:
    if call.subject is None:
        return None
    names, paths = [], []
    for change in call.reasons_to_rebuild(stored):
        kind, _, rest = change.subject.removeprefix("environment ").partition(" ")
        name = rest.partition(" in ")[0].partition(" (")[0]
        if (
            kind in ("value", "argument", "variable")
            and " " not in name
            and not change.what.startswith("is ")
        ):
            names.append(name)
        elif kind == "file":
            paths.append(rest)
    options = [
        f"{option}={found[0] if len(found) == 1 else found[:5]!r}"
        for option, found in (("ignore", list(dict.fromkeys(names))), ("unwatched", paths))
        if found
    ]
    advice = f" If that change can never affect them, pass {' and '.join(options)}." if options else ""
    revision = stored.revision[:12]
    return f"The records of {call.key} are those of revision {revision}, so no copy is stored.{advice}"
