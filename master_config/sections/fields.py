"""The types of single settings. Each accepts the ways in which people type it."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, WithJsonSchema

from master_config.errors import describe, nearest

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtp])(i?)(b?)|b|bytes)?", re.IGNORECASE)
VARIABLE_USE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))")


def read_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"found {describe(value)}, expected text. Put it in quotes.")
    return str(value)


def read_number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"found {describe(value)}, expected a number such as 0.5 or 1e-4.")
    return number


def read_whole(value: Any, minimum: int | None = None) -> int:
    """Read 64, "64" or 1e4 as an int."""
    try:
        number = Decimal(str(value))
        if number == number.to_integral_value() and abs(number) < 2**63:
            value = int(number)
    except ArithmeticError:
        pass
    if isinstance(value, bool) or not isinstance(value, int) or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of {minimum} or more"
        raise ValueError(f"found {describe(value)}, expected a whole number{bound}.")
    return int(value)


def as_word(value: object) -> str:
    """Normalise a choice: `Shared-FS` becomes `shared_fs`."""
    return str(value).strip().lower().replace("-", "_")


def read_choice(value: object, choices: Collection[str]) -> str:
    """Read one of `choices`, in any letter case."""
    word = as_word(value)
    if word not in choices:
        meant = nearest(word, choices)
        hint = f" Did you mean {meant}?" if meant else ""
        raise ValueError(f"found {describe(value)}, expected one of: {', '.join(choices)}.{hint}")
    return word


def one_of(literal: object) -> BeforeValidator:
    """Reads a word of a `Literal` type as `read_choice` does."""
    return BeforeValidator(lambda value: read_choice(value, get_args(literal)))


def _read_flag(value: object) -> bool:
    if str(value).lower() not in FLAGS:
        raise ValueError(f"found {describe(value)}, expected true or false.")
    return FLAGS[str(value).lower()]


def _read_secret(value: object) -> SecretStr:
    return value if isinstance(value, SecretStr) else SecretStr(read_text(value))


def _read_size(value: object) -> int:
    """Not pydantic's `ByteSize`, which reads `1,5 GB` as one byte and `4.1GB` as one byte too few."""
    if isinstance(value, int | float):
        return read_whole(value, minimum=1)
    if match := _SIZE.fullmatch(str(value).strip()):
        number, prefix, binary, byte = match.groups()
        # A lone letter is binary, as it is for Docker and the JVM.
        base = 1000 if byte and not binary else 1024
        power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
        if size_bytes := int(Decimal(number) * base**power):
            return size_bytes
    raise ValueError(f"found {describe(value)}, expected a size above zero, such as 50GB or 1.5 TiB.")


def _expand_variable(match: re.Match[str]) -> str:
    name = match[1] or match[2]
    if not os.environ.get(name):
        raise ValueError(f"the environment variable {name} is not set. Set it, or write the path out.")
    return os.environ[name]


def expand_path(value: object) -> str:
    """A path with its `~` and its variables filled in."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else read_text(value)
    if not text.strip() or "\0" in text or "://" in text:
        raise ValueError(
            f"found {describe(value)}, expected a folder. For a bucket, set `type: s3` or `gcs` and `bucket`."
        )
    if re.search(r"\$[{(]", VARIABLE_USE.sub("", text)):
        raise ValueError(f"found {describe(value)}, but only $NAME and ${{NAME}} expand. Use one of them.")
    expanded = os.path.expanduser(VARIABLE_USE.sub(_expand_variable, text))
    if expanded.startswith("~"):
        raise ValueError(f"found {describe(value)}, but there is no such user. Start with ~/ for your home.")
    return expanded


def read_path(value: object, info: ValidationInfo) -> Path:
    """An absolute path. A relative one starts at the file that gives it."""
    folder = info.context.base_folders.get(info.field_name) if info.context else None
    return Path(os.path.abspath(os.path.join(folder or "", expand_path(value))))


_TEXT_SCHEMA = WithJsonSchema({"type": ["string", "number"]})

Text = Annotated[str, BeforeValidator(read_text)]
Number = Annotated[float, BeforeValidator(read_number)]
Whole = Annotated[int, BeforeValidator(lambda value: read_whole(value))]
Natural = Annotated[int, Field(ge=0), BeforeValidator(lambda value: read_whole(value, minimum=0))]
Count = Annotated[int, Field(ge=1), BeforeValidator(lambda value: read_whole(value, minimum=1))]
Flag = Annotated[bool, BeforeValidator(_read_flag), WithJsonSchema({"enum": [True, False, *FLAGS]})]
Secret = Annotated[SecretStr, BeforeValidator(_read_secret), _TEXT_SCHEMA]
SizeBytes = Annotated[int, BeforeValidator(_read_size), _TEXT_SCHEMA]
Folder = Annotated[Path, BeforeValidator(read_path), _TEXT_SCHEMA]
