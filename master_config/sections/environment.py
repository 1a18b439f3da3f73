"""The `environment` section. Of Determined's keys in it, only the variables have an effect here."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import PlainValidator

from master_config.errors import describe
from master_config.sections.base import Section
from master_config.sections.fields import VARIABLE_USE, read_text
from master_config.values import FrozenDict

VARIABLES = "environment_variables"
_DEVICES = {"cpu", "gpu", "cuda", "rocm"}
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def _read_variables(given: object) -> FrozenDict:
    if isinstance(given, Mapping) and given.keys() <= _DEVICES:
        first, *others = [_read_variables(each) for each in given.values() if each] or [FrozenDict()]
        if any(other != first for other in others):
            raise ValueError("found different variables for each kind of device. Give one list.")
        return first
    if isinstance(given, list | tuple):
        # The entry is not quoted: it may be a secret without its name.
        if not all(isinstance(entry, str) and "=" in entry for entry in given):
            raise ValueError("found an entry that is not NAME=value. Write each as in NCCL_DEBUG=INFO.")
        given = dict(entry.split("=", 1) for entry in given)
    if not isinstance(given, Mapping):
        raise ValueError(f"found {describe(given)}, expected a list such as [NCCL_DEBUG=INFO].")
    variables = {name: read_text(value) for name, value in given.items()}
    if not all(_NAME.fullmatch(str(name)) and "\0" not in value for name, value in variables.items()):
        raise ValueError("found a name that is not letters, digits and _, or a NUL in a value. Correct it.")
    return FrozenDict(variables)


class Environment(Section):
    environment_variables: Annotated[Mapping[str, str], PlainValidator(_read_variables)] = FrozenDict()

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables, with `$NAME` and `${NAME}` expanded if `environ` has that name."""
        return {
            name: VARIABLE_USE.sub(lambda use: environ.get(use[1] or use[2], use[0]), value)
            for name, value in self.environment_variables.items()
        }
