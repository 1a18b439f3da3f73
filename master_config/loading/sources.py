"""The places that settings come from, each read into a layer."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from master_config.errors import ConfigError, KeyPath, Origin, Problem, nearest
from master_config.loading.layers import Layer
from master_config.parsing.yaml_errors import MAX_DEPTH, TOO_DEEP
from master_config.parsing.yaml_reader import read_yaml

MAX_FILE_BYTES = 1 << 20
# Text copied from a web page has no-break spaces before and after its keys, which YAML takes for text.
_LINE_START = re.compile(r"^[ \xa0-]*(?:[\w.-]+:[ \xa0]*)?", re.MULTILINE)


def file_layer(path: str | os.PathLike[str]) -> Layer:
    """Read a YAML file."""
    file = Path(os.path.expanduser(path))
    origin = Origin(os.fspath(path), folder=file.absolute().parent)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        meant = nearest(file.name, (other.name for other in file.parent.glob("*.y*ml") if other != file))
        advice = f"Did you mean {meant}?" if meant else "Give the path of a readable YAML file."
        raise ConfigError(Problem(origin, (), f"cannot be read: {error.strerror}. {advice}")) from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(Problem(origin, (), "the file is over 1 MiB. Move bulk values to a data file."))
    return Layer(*read_yaml(_decode(content, origin), origin))


def _decode(content: bytes, origin: Origin) -> str:
    try:
        text = content.decode(json.detect_encoding(content))  # JSON and YAML share these rules.
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = "found bytes that are neither UTF-8 nor UTF-16. Save the file as UTF-8."
        raise ConfigError(Problem(origin.at_line(line), (), message)) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text)


def override_layer(overrides: Iterable[str]) -> Layer:
    """Read `a.b=value` arguments into a single layer, so that a `type=` keeps the arguments before it."""
    origin = Origin("--set")
    settings: dict[Any, Any] = {}
    origins: dict[KeyPath, Origin] = {}
    problems: list[Problem] = []
    for number, override in enumerate(overrides, 1):
        name, equals, text = override.partition("=")
        key = tuple(name.strip().split("."))
        if not equals or not all(key):
            # The argument is not quoted: it may be a secret without its key.
            problems.append(Problem(origin, (), f"argument {number} is not of the form a.b=value."))
            continue
        try:
            layer = Layer(*read_yaml(text, origin, key))
        except ConfigError as error:
            problems += [Problem(origin, key, p.message) for p in error.problems if isinstance(p, Problem)]
            continue
        _assign(settings, layer.settings)
        origins.update(layer.origins)
        problems += layer.problems
    return Layer(settings, origins, tuple(problems))


def _assign(target: dict[Any, Any], source: Mapping[Any, Any]) -> None:
    for name, value in source.items():
        if isinstance(value, dict) and isinstance(target.get(name), dict):
            _assign(target[name], value)
        else:
            target[name] = value


def mapping_layer(settings: object) -> Layer:
    """Take settings from a program."""
    origin = Origin("config")
    if not isinstance(settings, Mapping):
        raise ConfigError(Problem(origin, (), f"found a {type(settings).__name__}, expected a dict."))
    if _is_deeper(settings, MAX_DEPTH):
        raise ConfigError(Problem(origin, (), TOO_DEEP))
    return Layer(settings, {(): origin})


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)
