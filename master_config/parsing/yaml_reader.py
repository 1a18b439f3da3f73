"""YAML text into a layer, with a line for every key and bounds on what it may expand to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from master_config.errors import ConfigError, KeyPath, Origin, Problem
from master_config.loading.layers import USERS_SECTIONS, Layer
from master_config.parsing.yaml_scalars import UNSEEN, read_plain, typography_in
from master_config.parsing.yaml_syntax import QUOTE_IT, TAB, Parser, explain

MAX_DEPTH = 50
MAX_VALUES = 200_000
TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep. Flatten them."
_NO_SPACE = "a colon and a space must follow the key, as in `key: value`. If it is text, quote it."
_JOINED = re.compile(r"([A-Za-z_][\w.-]*)[:=](?!//)(\S.*)", re.DOTALL)
_ZERO_COMMA = re.compile(r"0,0\d")
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "null": type(None)}
_TAGS = {None, "!", *(_TAG_PREFIX + name for name in ("str", "map", "seq", *_TAG_TYPES))}


@dataclass
class _Node:
    """A value, the lines of the keys inside it, and its extent with every alias written out."""

    value: Any
    line: int
    lines: dict[Any, _Node] = field(default_factory=dict)
    size: int = 1
    depth: int = 0


class _Reader:
    """Builds values from PyYAML's events: its own composer and constructor set no bounds."""

    def __init__(self, text: str, origin: Origin) -> None:
        self._text = text
        self._parser = Parser(text)
        self._events: Iterator[Any] = iter(self._parser.get_event, None)
        self._origin = origin
        self._anchors: dict[str, _Node] = {}
        self._problems: list[Problem] = []

    @property
    def tabs(self) -> list[Problem]:
        return [self._problem(line, (), TAB) for line in sorted(self._parser.tabbed_lines)]

    @property
    def problems(self) -> list[Problem]:
        return self.tabs + self._problems

    def document(self, key: KeyPath) -> _Node:
        root = _Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), key)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self._fatal(node.line, "a second document starts here. Remove the --- above it.")
        return root

    def _problem(self, line: int, key: KeyPath, message: str) -> Problem:
        return Problem(at_line(self._origin, line), key, message)

    def _fatal(self, line: int, message: str) -> ConfigError:
        return ConfigError(*self.problems, self._problem(line, (), message))

    def _node(self, event: Any, key: KeyPath) -> _Node:
        line = _line_of(event)
        if len(key) > MAX_DEPTH:
            raise self._fatal(line, TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fatal(
                    line, "this *alias has no finished &anchor above it. If it is text, quote it."
                )
            return self._anchors[event.anchor]
        if event.tag not in _TAGS:
            raise self._fatal(line, "found a !tag, expected a plain value. If it is text, quote it.")
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self._scalar(event, line, key), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, key)
        else:
            node = self._mapping(line, key)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int, key: KeyPath) -> object:
        tag = (event.tag or "").removeprefix(_TAG_PREFIX)
        if not tag and not event.style:
            text = event.value.strip(UNSEEN)
            # At the top is only prose, such as the name, and what our own checks would refuse.
            if len(key) > 1 and (message := typography_in(text)):
                self._problems.append(self._problem(line, key, message))
            return read_plain(text)
        if tag not in _TAG_TYPES:
            return event.value
        value: Any = read_plain(event.value)
        if not isinstance(value, _TAG_TYPES[tag]):
            raise self._fatal(line, f"this value is no !!{tag}. Remove the tag.")
        return float(value) if tag == "float" else value

    def _grow(self, parent: _Node, child: _Node, key: KeyPath) -> None:
        parent.size += child.size
        parent.depth = max(parent.depth, child.depth + 1)
        if len(key) + parent.depth > MAX_DEPTH:
            raise self._fatal(parent.line, TOO_DEEP)
        if parent.size > MAX_VALUES:
            raise self._fatal(
                parent.line,
                f"with aliases written out, this holds over {MAX_VALUES:,} values. Move them to a data file.",
            )

    def _sequence(self, line: int, key: KeyPath) -> _Node:
        node = _Node([], line)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            if getattr(event, "value", "") == "0" and _ZERO_COMMA.match(self._text, event.start_mark.index):
                message = "found a decimal comma, which makes two items of one number. Write it as in 0.01."
                self._problems.append(self._problem(_line_of(event), key, message))
            item = self._node(event, (*key, len(node.value)))
            self._grow(node, item, key)
            node.lines[len(node.value)] = item
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, key: KeyPath) -> _Node:
        node = _Node({}, line)
        inherited: dict[Any, _Node] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key_line = _line_of(event)
            if (entry := self._entry(event, key)) is None:
                continue
            name, item = entry
            self._grow(node, item, key)
            if name == "<<" and not getattr(event, "style", None):
                inherited = {**self._inherit(item), **inherited}
            elif name in node.lines:
                message = f"this key is already set on line {node.lines[name].line}. Remove one of them."
                self._problems.append(self._problem(key_line, (*key, name), message))
            else:
                node.lines[name] = item
        node.lines = {**inherited, **node.lines}
        node.value = {name: item.value for name, item in node.lines.items()}
        return node

    def _entry(self, key_event: Any, key: KeyPath) -> tuple[Any, _Node] | None:
        """A key and its value. YAML reads `{a:1}` and `{a: 0,5}` as having keys without a value."""
        line = _line_of(key_event)
        name = self._node(key_event, (*key, "?")).value
        if isinstance(name, dict | list):
            raise self._fatal(line, "found a list or mapping as a key. Put {{...}} text in quotes.")
        name = str(name) if isinstance(name, str) else name
        event = next(self._events)
        item = replace(self._node(event, (*key, name)), line=line)
        if item.value is None and ":" not in self._text[key_event.end_mark.index : event.start_mark.index]:
            if joined := _JOINED.fullmatch(str(name)):
                self._problems.append(self._problem(line, (*key, joined[1]), _NO_SPACE))
                return joined[1], _Node(read_plain(joined[2]), line)
            # Not quoted: it may be the rest of a secret.
            message = "found an entry that is not `key: value`. Write numbers without commas, and quote text."
            self._problems.append(self._problem(line, key, message))
            return None
        # Our own sections refuse text in place of a mapping, but the user's take anything.
        is_bare_text = isinstance(event, yaml.ScalarEvent) and not event.style and _line_of(event) > line
        if is_bare_text and key[:1] in USERS_SECTIONS and (joined := _JOINED.fullmatch(event.value)):
            self._problems.append(self._problem(_line_of(event), (*key, name, joined[1]), _NO_SPACE))
        return name, item

    def _inherit(self, merged: _Node) -> dict[Any, _Node]:
        parents = list(merged.lines.values()) if isinstance(merged.value, list) else [merged]
        if not all(isinstance(parent.value, dict) for parent in parents):
            raise self._fatal(merged.line, "<< takes a mapping or a list of mappings, such as *defaults.")
        return {name: item for parent in reversed(parents) for name, item in parent.lines.items()}


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def at_line(origin: Origin, line: int) -> Origin:
    """`origin` narrowed to a line, if it is a file."""
    return origin if origin.folder is None else replace(origin, line=line)


def _origins(node: _Node, key: KeyPath, origin: Origin) -> dict[KeyPath, Origin]:
    found = {key: at_line(origin, node.line)}
    if isinstance(node.value, dict):
        for name, item in node.lines.items():
            found.update(_origins(item, (*key, name), origin))
    return found


def read_yaml(text: str, origin: Origin, key: KeyPath = ()) -> Layer:
    """Read `text` as the value of `key`: a whole file by default."""
    reader = None
    try:
        reader = _Reader(text, origin)
        root = reader.document(key)
    except yaml.YAMLError as error:
        line, message = explain(error, text)
        # After a tab, the error may come of guessing its width wrong.
        own = [] if reader and reader.tabs else [Problem(at_line(origin, line), key, message)]
        raise ConfigError(*(reader.problems if reader else ()), *own) from None
    except (OverflowError, ValueError):  # PyYAML passes any \U escape on to chr().
        raise ConfigError(Problem(origin, key, f"found a bad escape. {QUOTE_IT}")) from None
    settings = root.value
    for name in reversed(key):
        settings = {name: settings}
    if not isinstance(settings, dict):
        found = "no settings" if settings is None else "a list or bare text"
        raise ConfigError(Problem(origin, (), f"found {found}, expected `key: value` lines."))
    sections = {key[:length]: origin for length in range(len(key) + 1)}
    return Layer(settings, {**_origins(root, key, origin), **sections}, tuple(reader.problems))
