"""PyYAML's parser, taught to read on past a tab, and its errors in our words."""

from __future__ import annotations

import re
from typing import Any

import yaml

QUOTE_IT = "Put text that has a backslash, or starts with * or &, in single quotes."
TAB = "found a tab, which YAML does not allow here. Use spaces."
_INDENT = re.compile(r"^ +(?=[^\s#])", re.MULTILINE)


class Parser(yaml.SafeLoader):
    """A tab between a key and its value, or at a line's end, is valid YAML that PyYAML refuses.

    One that indents is noted in `tabbed_lines` and taken for one level, so that other mistakes come to light.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.tabbed_lines: set[int] = set()
        self._tab_columns = min(map(len, _INDENT.findall(text)), default=2)

    def scan_to_next_token(self) -> None:
        scanner: Any = self
        skip_spaces: Any = super().scan_to_next_token
        skip_spaces()
        while scanner.peek() == "\t":
            if self.allow_simple_key and not self.flow_level:
                ahead = 1
                while scanner.peek(ahead) in " \t":
                    ahead += 1
                if scanner.peek(ahead) not in "#\n\0":
                    self.tabbed_lines.add(self.line + 1)
                self.column += scanner.prefix(ahead).count("\t") * (self._tab_columns - 1)
                scanner.forward(ahead)
            else:
                scanner.forward()
            skip_spaces()


def explain(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    """The line and the message. PyYAML's own is not shown: it quotes the line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return line, "found a control character. Save the file as UTF-8."
    mark = error.problem_mark
    before = text[: mark.index].rpartition("\n")[2]
    if text.startswith("\t", mark.index) or before.rstrip(" ").endswith("\t"):
        return mark.line + 1, TAB
    if text.startswith("```", mark.index):
        return mark.line + 1, "found a Markdown fence. Remove the ``` lines."
    if before.endswith("$") and text.startswith("{", mark.index):
        return mark.line + 1, "found ${...} within brackets. Put that value in quotes."
    cause = re.sub(r"""(?:,? but (?:found|got)\b.*| ['"][^<].+['"]$)""", "", error.problem or "")
    if cause == "expected":  # All that is left of: expected ',' or ']'.
        cause = "a bracket is not closed"
    if error.context_mark is not None and error.context_mark.line != mark.line:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    advice = "Check the indentation, brackets and quotes, and that a space follows each key's colon."
    if re.search("alias|anchor|double-quoted", error.context or ""):
        advice = QUOTE_IT
    return mark.line + 1, f"not valid YAML: {cause}. {advice}"
