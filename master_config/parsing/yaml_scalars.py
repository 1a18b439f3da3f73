"""What an unquoted YAML scalar means: YAML 1.2's rules, which PyYAML predates."""

import re
from typing import Any

import yaml

from master_config.parsing.yaml_errors import UnreadableError
from master_config.values import DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt

STANDARD = "tag:yaml.org,2002:"
PLAIN = "!plain"  # The loader's tag for a scalar that has neither quotes nor a tag.
MERGE = f"{STANDARD}merge"
_TAG_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "null": type(None)}
SCALAR_TAGS = [STANDARD + name for name in ("str", *_TAG_TYPES)]
INVISIBLE_SPACES = " \xa0\u200b\u202f\ufeff"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INT = re.compile(rf"[-+]?(?:{_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+)")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?")
_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]*(?:, ?[-+]?[0-9][0-9.]*)+(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_LONGEST_NUMBER = 100
_CURLY = "\u201c\u201d\u201e\u2018\u2019"
# A comma or a comment within the quotes cuts the closing one off.
_CURLY_QUOTED = re.compile(rf"(?s)[{_CURLY}].*[{_CURLY}]|[\u201c\u201e][^\u201c\u201d]*|\u2018[^\u2019]*")
_DASHES = re.compile(r"[\u2010-\u2014\u2212]")


def scalar_value(node: yaml.Node) -> object:
    """The value of a scalar. Any other node here is a list or a mapping that is used as a key."""
    if not isinstance(node, yaml.ScalarNode):
        raise UnreadableError(
            node.start_mark, "found a list or mapping as a key. Put {{...}} text in quotes."
        )
    if node.tag == PLAIN:
        return read_plain(node.value.strip(INVISIBLE_SPACES))
    if (tag := node.tag.removeprefix(STANDARD)) not in _TAG_TYPES:
        return node.value
    value: Any = read_plain(node.value)
    if not isinstance(value, _TAG_TYPES[tag]):
        raise UnreadableError(node.start_mark, f"this value is no !!{tag}. Remove the tag.")
    return float(value) if tag == "float" else value


def read_plain(text: str) -> object:
    """The value of a scalar typed without quotes."""
    word = text.lower()
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if word in ("no", "off"):
        return NegativeWord(text)
    if len(text) > _LONGEST_NUMBER:
        return text
    if _WITH_COMMA.fullmatch(text):
        return DigitsWithComma(text)
    if _INT.fullmatch(text):
        whole = SpelledInt(text)
        return int(whole) if repr(whole) == text else whole
    if _FLOAT.fullmatch(text):
        number = SpelledFloat(text)
        return float(number) if repr(number) == text else number
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def typography_mistake(text: str) -> str | None:
    """A message if an unquoted scalar has a word processor's quotes or dashes, which change its value."""
    text = text.strip(INVISIBLE_SPACES)
    if _CURLY_QUOTED.fullmatch(text):
        return "found curly quotes, which YAML keeps as part of the text. Type straight ones."
    if _DASHES.search(text) and _FLOAT.fullmatch(_DASHES.sub("-", text)):
        return "found a typographic dash in a number, which makes it text. Type a plain -."
    return None
