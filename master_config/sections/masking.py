"""Finds an experiment's secrets, and masks them in settings and in text."""

from __future__ import annotations

import os
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from master_config.errors import KeyPath
from master_config.sections.ranges import Categorical
from master_config.sections.secret_names import is_secret, is_secret_name
from master_config.values import FrozenDict

MASK = "*" * 10
# A shorter secret, such as a test server's `test`, is masked only under its own name.
_SHORTEST_ALIAS = 5
_SHORTEST_INSIDE_A_WORD = 8
_SECRET_PATTERNS = re.compile(
    r"://[^\s/:@\[]*:(?!\d+[/?])(?P<password>\S{1,2000})@"
    r"|https?://(?P<user>[^\s/:@]+)@"
    r"|[?&](?i:sig|key|[\w-]*signature)=(?P<signature>[^\s&'\"]+)"
    r"|\b(?:Bearer|Basic) (?P<header>(?=[\w.+/=~-]*[\d=])[\w.+/=~-]{8,})"
    r"|(?<![\w-])(?P<issued>(?:hf_|gh[opsu]_)[A-Za-z\d]{30,}|(?:github_pat_|glpat-|xox[abp]-|AIza)[\w-]{20,}"
    r"|sk-[\w-]{32,}|A[KS]IA[A-Z\d]{16})"
    r"|(?P<pem>-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?)"
)
_URL = re.compile(r"://\S+")
_ONE_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)")
# As in `DB_PASSWORD=x`, `--api-key x`, a URL's query, or JSON in a text.
_ASSIGNMENT = re.compile(
    r"""(?:(?<![\w.-])(?P<name>[\w.-]{1,80})(?:=["']?|["']: ?["'])|(?<!\S)--(?P<option>[\w-]{1,80}) )"""
    r"""(?=(?P<value>[^\s&;,'"]{1,4096}))"""
)


class Secrets:
    """The secrets among `settings`, the storages' `keys`, and those in this process's environment.

    >>> secrets = Secrets({"data": {"api_token": "abcd1234"}})
    >>> secrets.masked({"url": "https://example.com/abcd1234", "pad_token": "<pad>"})
    {'url': 'https://example.com/**********', 'pad_token': '<pad>'}
    """

    def __init__(self, settings: Mapping[Any, Any], keys: Iterable[str] = ()) -> None:
        found = {*keys, *_secrets_in(settings)}
        # PWD and GOOGLE_APPLICATION_CREDENTIALS are paths, and a short value is more likely a switch.
        variables = {name: text for name, text in os.environ.items() if not _is_path(text)}
        found |= {text for text in _secrets_in(variables) if len(text) >= _SHORTEST_INSIDE_A_WORD}
        found |= {urllib.parse.quote(text, safe="", errors="replace") for text in found}
        found |= {repr(text)[1:-1] for text in found}
        known = sorted((text for text in found if len(text) >= _SHORTEST_ALIAS), key=len, reverse=True)
        self._known = re.compile("|".join(map(_pattern_of, known))) if known else None

    def masked_text(self, text: str) -> str:
        """Mask the secrets in a message. Outside a URL, `api_key=name` is taken for code and is kept."""
        spans = [span for url in _URL.finditer(text) for span in _assignment_spans(text, *url.span())]
        return self._mask_spans(text, spans)

    def _mask_spans(self, text: str, spans: Iterable[tuple[int, int]]) -> str:
        spans = [*spans, *_pattern_spans(text)]
        if self._known:
            spans += [match.span() for match in self._known.finditer(text)]
        parts: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not parts:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join(parts) + text[done:] if parts else text

    def masked(self, settings: Any) -> Any:
        """A copy of the user's settings with secrets masked, in the same kinds of containers."""

        def mask(key: KeyPath, value: Any) -> Any:
            if _is_named_secret(key, value):
                return MASK
            if not isinstance(value, str):
                return value
            return self._mask_spans(value, _assignment_spans(value, 0, len(value)))

        return _map_leaves(settings, mask)


def masks_in(settings: Any) -> list[KeyPath]:
    """The keys whose values contain a mask."""
    found = [key for key, value in _leaves(settings) if isinstance(value, str) and _ONE_MASK.search(value)]
    return list(dict.fromkeys(found))


def could_be_same(one: object, other: object) -> bool:
    """Whether one text is the other with something masked."""
    if one == MASK or other == MASK:
        return all(isinstance(each, str | int) for each in (one, other))
    if not isinstance(one, str) or not isinstance(other, str):
        return False
    return any(
        MASK in masked and re.fullmatch(".+".join(map(re.escape, masked.split(MASK))), text, re.DOTALL)
        for masked, text in ((one, other), (other, one))
    )


def _is_path(text: str) -> bool:
    return os.path.isabs(text) and os.path.isdir(os.path.dirname(text))


def _pattern_of(secret: str) -> str:
    pattern = re.escape(secret)
    return pattern if len(secret) >= _SHORTEST_INSIDE_A_WORD else rf"(?<![^\W_]){pattern}(?![^\W_])"


def _is_named_secret(key: KeyPath, value: object) -> bool:
    is_text = isinstance(value, str) and len(value) > 0
    return bool(key) and (is_secret(key[-1], value) or (is_text and any(map(is_secret_name, key))))


def _pattern_spans(text: str) -> list[tuple[int, int]]:
    return [match.span(match.lastgroup or 0) for match in _SECRET_PATTERNS.finditer(text)]


def _assignment_spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in _ASSIGNMENT.finditer(text, start, end):
        if is_secret(match["name"] or match["option"], match["value"]):
            yield match.span("value")


def _secrets_in(settings: Any) -> Iterator[str]:
    for key, value in _leaves(settings):
        if _is_named_secret(key, value):
            yield str(value).strip()
        if isinstance(value, str):
            for start, end in (*_pattern_spans(value), *_assignment_spans(value, 0, len(value))):
                yield from (value[start:end], urllib.parse.unquote(value[start:end]))


def _leaves(settings: Any) -> list[tuple[KeyPath, Any]]:
    found: list[tuple[KeyPath, Any]] = []
    _map_leaves(settings, lambda key, value: found.append((key, value)))
    return found


def _map_leaves(value: Any, change: Callable[[KeyPath, Any], Any], key: KeyPath = ()) -> Any:
    """Apply `change` to every leaf. The items of a list or a categorical get the key of that list."""
    if isinstance(value, Mapping):
        items = {name: _map_leaves(item, change, (*key, name)) for name, item in value.items()}
        return FrozenDict(items) if isinstance(value, FrozenDict) else items
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, change, key) for item in value)
    if isinstance(value, Categorical):
        return value.model_copy(update={"vals": _map_leaves(value.vals, change, key)})
    return change(key, value)
