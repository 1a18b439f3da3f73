"""The calls that made a dataset, as small JSON. A state holds them, so that an error can say what differs.

A description has a "name" and an "id". That of a view also has "arguments", and its sources under "of".
"""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from datalayer.reading.source import RecordSource
from datalayer.views.base import View, ViewCall

Description = dict[str, Any]

_MAX_SOURCES = 100
_MAX_NAMED_SOURCES = 3
_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxdict = _MAX_SOURCES


def made_by(view: View, name: str, sources: list[RecordSource], **arguments: Any) -> View:
    """Note the user's call on the view that it gave. Only text is kept of the arguments."""
    given = {key: _text(value) for key, value in arguments.items() if value is not None}
    view.call = ViewCall(name, sources, given)
    return view


def describe(source: RecordSource) -> Description:
    if not isinstance(source, View):
        return {"name": source.footprint.name, "id": source.revision}
    name, sources, arguments = source.call or ViewCall(source.recipe[0], source.sources, {})
    inner = list(map(describe, sources)) if len(sources) <= _MAX_SOURCES else []
    return {"name": name, "id": source.recipes_id, "arguments": dict(arguments), "of": inner}


def differences(old: Description, new: Description) -> Iterator[str]:
    """Empty if the two have the same records, however their arguments are spelled."""
    if old["id"] == new["id"]:
        return
    if "of" not in old and old["name"] == new["name"]:
        yield f"{new['name']} has changed: its revision was {old['id']} and is now {new['id']}"
        return
    if old["name"] != new["name"] or len(old["of"]) != len(new.get("of", ())):
        yield f"the data was {_calls(old)} (its id was {old['id']}) and is now {_calls(new)}"
        return
    before, now = old["arguments"], new["arguments"]
    found = [
        f"{new['name']}()'s {key} was {before.get(key)} and is now {now.get(key)}"
        for key in now | before
        if before.get(key) != now.get(key)
    ]
    for pair in zip(old["of"], new["of"], strict=True):
        found += differences(*pair)
    yield from found or [f"{new['name']}() {'keeps' if new['name'] == 'filter' else 'gives'} other records"]


def _calls(description: Description) -> str:
    if "of" not in description:
        return str(description["name"])
    inner = description["of"]
    if len(inner) == 1:
        return f"a {description['name']}() of {_calls(inner[0])}"
    if 0 < len(inner) <= _MAX_NAMED_SOURCES:
        return f"a {description['name']}() of [{'; '.join(map(_calls, inner))}]"
    return f"a {description['name']}() of {len(inner) or 'many'} datasets"


def _text(value: Any) -> str:
    """The same in every process."""
    return _SHORT.repr(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value[: _MAX_SOURCES + 1]))
    return type(value).__name__ if " at 0x" in repr(value) else value
