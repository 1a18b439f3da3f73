"""Messages for YAML that cannot be read. They never quote the line, which may hold a secret."""

import re

import yaml

MAX_DEPTH = 50
TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep. Flatten them."
QUOTE_IT = "Put text that has a backslash, or starts with * or &, in single quotes."


class UnreadableError(yaml.YAMLError):
    """A mistake that stops the reading. Its arguments are PyYAML's mark and a message of ours."""


def explain(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    """The line number and the message for an error in `text`."""
    if isinstance(error, UnreadableError):
        return error.args[0].line + 1, error.args[1]
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        return line, "found a control character. Save the file as UTF-8."
    line, index = error.problem_mark.line + 1, error.problem_mark.index
    if text.startswith("\t", index):
        return line, "found a tab, which cannot be used here. Use spaces."
    if text.startswith("```", index):
        return line, "found a Markdown fence. Remove the ``` lines."
    if text.startswith("${", index - 1):
        return line, "found ${...} within brackets. Put that value in quotes."
    if "for merging" in str(error.problem):
        return line, "<< takes a mapping or a list of mappings, such as *defaults."
    cause = str(error.problem)
    if "nesting depth" in cause:
        return line, TOO_DEEP
    if "expected ','" in cause:
        cause = "a bracket is not closed"
    if error.context_mark is not None and error.context_mark.line + 1 != line:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    advice = "Check the indentation, brackets and quotes, and that a space follows each key's colon."
    if re.search("alias|anchor|parsing a quoted", error.context or ""):
        advice = QUOTE_IT
    return line, f"not valid YAML: {cause}. {advice}"
