"""Finds typing mistakes that are valid YAML, and would silently give other settings than were meant."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from master_config.errors import KeyPath
from master_config.parsing.yaml_scalars import MERGE, PLAIN, scalar_value, typography_mistake
from master_config.values import USER_SECTIONS

_NO_SPACE = "a colon and a space must follow the key, as in `key: value`. If it is text, quote it."
_KEY_JOINED_TO_VALUE = re.compile(r"([A-Za-z_][\w.-]*)[:=](?!//)(\S.*)", re.DOTALL)
_DECIMAL_COMMA = re.compile(r"0,0\d")

Typo = tuple[yaml.Node, KeyPath, str]


def find_typos(node: yaml.Node, key: KeyPath, text: str) -> Iterator[Typo]:
    """The typos in one node of `text`. Bad entries leave their mapping, so that each is reported once."""
    if isinstance(node, yaml.MappingNode):
        yield from _check_entries(node, key, text)
    elif isinstance(node, yaml.SequenceNode):
        message = "found a decimal comma, which makes two items of one number. Write it as in 0.01."
        for item in node.value:
            if item.value == "0" and _DECIMAL_COMMA.match(text, item.start_mark.index):
                yield item, key, message
    elif node.tag == PLAIN and (mistake := typography_mistake(node.value)):
        yield node, key, mistake


def _check_entries(mapping: yaml.MappingNode, key: KeyPath, text: str) -> Iterator[Typo]:
    # Reversed, because PyYAML lets the last << win, and here the first one does.
    merges = [entry for entry in reversed(mapping.value) if entry[0].tag == MERGE]
    entries: dict[object, tuple[Any, Any]] = {}
    for left, right in (entry for entry in mapping.value if entry[0].tag != MERGE):
        yield from find_typos(left, key, text)
        between = text[left.end_mark.index : right.start_mark.index]
        # YAML reads `{a:1}` and `{a: 0,5}` as having a key without a value.
        if right.value == "" and left.end_mark.index <= right.start_mark.index and ":" not in between:
            if not (joined := _KEY_JOINED_TO_VALUE.fullmatch(left.value)):
                # The entry is not quoted: it may be the rest of a secret.
                advice = "Write numbers without commas, and quote text."
                yield left, key, f"found an entry that is not `key: value`. {advice}"
                continue
            left.value, right.value = joined.groups()
            yield left, (*key, left.value), _NO_SPACE
        name = scalar_value(left)
        # Our own sections refuse text in place of a mapping, but the user's take anything.
        is_text_below = right.tag == PLAIN and right.start_mark.line > left.start_mark.line
        if is_text_below and key[:1] in USER_SECTIONS and (joined := _KEY_JOINED_TO_VALUE.match(right.value)):
            yield right, (*key, name, joined[1]), _NO_SPACE
        if name in entries:
            line = entries[name][0].start_mark.line + 1
            yield left, (*key, name), f"this key is already set on line {line}. Remove one of them."
        entries.setdefault(name, (left, right))
    mapping.value = [*merges, *entries.values()]
