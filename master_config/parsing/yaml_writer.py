"""Settings into YAML text that reads back as the same values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from master_config.parsing.yaml_scalars import UNSEEN, read_plain, typography_in
from master_config.values import DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt

_TAGS: dict[type, str] = {
    type(None): "tag:yaml.org,2002:null",
    bool: "tag:yaml.org,2002:bool",
    int: "tag:yaml.org,2002:int",
    float: "tag:yaml.org,2002:float",
    SpelledInt: "tag:yaml.org,2002:int",
    SpelledFloat: "tag:yaml.org,2002:float",
    NegativeWord: "!negative",
    DigitsWithComma: "!comma",
}


class _Dumper(yaml.SafeDumper):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # A scalar goes without quotes only if this gives its own tag back.
        if kind is yaml.ScalarNode and implicit[0] and (tag := _TAGS.get(type(read_plain(value)))):
            return tag
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def _as_typed(dumper: _Dumper, value: object) -> yaml.Node:
    return dumper.represent_scalar(_TAGS[type(value)], str(value))


def _as_text(dumper: _Dumper, text: str) -> yaml.Node:
    """The reader refuses a word processor's marks in bare text, and strips unseen spaces from its ends."""
    needs_quotes = typography_in(text) or text != text.strip(UNSEEN)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Dumper.add_representer(str, _as_text)
for _spelled in (DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt):
    _Dumper.add_representer(_spelled, _as_typed)


def write_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
