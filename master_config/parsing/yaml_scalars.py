"""What an unquoted YAML scalar means: YAML 1.2's rules, which PyYAML predates."""

from __future__ import annotations

import re

from master_config.values import DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt

UNSEEN = " \xa0\u200b\u202f\ufeff"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INT = re.compile(rf"[-+]?(?:{_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+)")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?")
_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]*(?:, ?[-+]?[0-9][0-9.]*)+(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_LONGEST_NUMBER = 100
_CURLY_QUOTED = re.compile(r"[\u201c\u201d\u201e\u2018\u2019].*[\u201c\u201d\u2018\u2019]", re.DOTALL)
_DASHES = re.compile(r"[\u2010-\u2014\u2212]")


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


def typography_in(text: str) -> str | None:
    """What a word processor has done to an unquoted scalar, which would now pass for other text."""
    if _CURLY_QUOTED.fullmatch(text):
        return "found curly quotes, which YAML keeps as part of the text. Type straight ones."
    if _DASHES.search(text) and _FLOAT.fullmatch(_DASHES.sub("-", text)):
        return "found a typographic dash in a number, which makes it text. Type a plain -."
    return None
