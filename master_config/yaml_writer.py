"""Settings into YAML text that reads back as the same values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from master_config.values import NegativeWord, SpelledFloat, SpelledInt
from master_config.yaml_scalars import read_plain

_TAGS: dict[type, str] = {
    type(None): "tag:yaml.org,2002:null",
    bool: "tag:yaml.org,2002:bool",
    int: "tag:yaml.org,2002:int",
    float: "tag:yaml.org,2002:float",
    SpelledInt: "tag:yaml.org,2002:int",
    SpelledFloat: "tag:yaml.org,2002:float",
    NegativeWord: "!negative",
}


class _Dumper(yaml.SafeDumper):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # A scalar goes without quotes only if this gives its own tag back.
        if kind is yaml.ScalarNode and implicit[0] and (tag := _TAGS.get(type(read_plain(value)))):
            return tag
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def _as_typed(dumper: _Dumper, value: object) -> yaml.Node:
    return dumper.represent_scalar(_TAGS[type(value)], str(value))


for _spelled in (NegativeWord, SpelledFloat, SpelledInt):
    _Dumper.add_representer(_spelled, _as_typed)


def write_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
