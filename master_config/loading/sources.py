"""The places that settings come from, each read into a layer."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from master_config.errors import ConfigError, KeyPath, Origin, Problem, nearest
from master_config.loading.layers import Layer
from master_config.parsing.yaml_reader import MAX_DEPTH, TOO_DEEP, at_line, read_yaml

MAX_FILE_BYTES = 1 << 20
# Text copied from a web page has no-break spaces here, which YAML would take for parts of keys.
_LAYOUT = re.compile(r"^[ \xa0-]*(?:[\w.-]+:[ \xa0]*)?", re.MULTILINE)
# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    return read_yaml(_decode(content, origin), origin)


def _decode(content: bytes, origin: Origin) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None)
    if encoding is None and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = "found bytes that are neither UTF-8 nor UTF-16. Save the file as UTF-8."
        raise ConfigError(Problem(at_line(origin, line), (), message)) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _LAYOUT.sub(lambda layout: layout[0].replace("\xa0", " "), text)


def override_layer(overrides: Iterable[str]) -> Layer:
    """Read `a.b=value` arguments into one layer, so that `type=` does not discard the ones before it."""
    origin = Origin("--set")
    settings: dict[Any, Any] = {}
    origins: dict[KeyPath, Origin] = {}
    problems: list[Problem] = []
    for number, override in enumerate(overrides, 1):
        name, equals, text = override.partition("=")
        key = tuple(name.strip().split("."))
        if not equals or not all(key):
            # Not quoted: it may be a secret that lost its key.
            problems.append(Problem(origin, (), f"argument {number} is not of the form a.b=value."))
            continue
        try:
            layer = read_yaml(text, origin, key)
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
