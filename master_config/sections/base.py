"""The base of every config section: it is frozen, and reports all of its mistakes at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from master_config.errors import KeyPath, describe, nearest

Mistake = tuple[KeyPath, str]
MISSING = "this key is required. Add it."


@dataclass(frozen=True)
class ValidationContext:
    """What validators need to know besides the values."""

    for_run: bool = False
    """Whether `entrypoint` and `searcher` are required."""
    base_folders: Mapping[object, Path | None] = field(default_factory=dict)
    """For each key that holds a path, the folder at which a relative path starts."""


_MAX_UNKNOWN_KEYS = 100


class Section(BaseModel):
    """A mapping with a fixed set of keys. A key without a value counts as absent."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @classmethod
    def spellings(cls) -> list[str]:
        """The keys that a mistyped one is compared with."""
        return list(cls.model_fields)

    @classmethod
    def explain_unknown(cls, key: object) -> str:
        """What to do about a key that this section does not have."""
        for name, section in cls.model_fields.items():
            if key in getattr(section.annotation, "model_fields", ()):
                return f"this key belongs under {name}. Move it there, and indent it."
        if meant := nearest(key, cls.spellings()):
            space = ", with a space after the colon" if ":" in str(key) else ""
            return f"unknown key. Did you mean {meant}{space}?"
        return f"unknown key. Remove it, or use one of: {', '.join(cls.model_fields)}."

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise ValueError(f"found {describe(given)}, expected `key: value` lines (mind the space).")
        unknown = [key for key in given if key not in cls.model_fields]
        if len(unknown) > _MAX_UNKNOWN_KEYS:
            raise ValueError(
                f"found {len(unknown):,} unknown keys. Check their indentation, and that the file is right."
            )
        mistakes: list[Mistake] = [((key,), cls.explain_unknown(key)) for key in unknown]
        try:
            section = validate({k: v for k, v in given.items() if k in cls.model_fields and v is not None})
        except ValidationError as error:
            misspelt = [((nearest(key, cls.spellings()),), MISSING) for key in unknown]
            raise validation_error(mistakes + [m for m in mistakes_in(error) if m not in misspelt]) from None
        if mistakes:
            raise validation_error(mistakes)
        return section


def validation_error(mistakes: Iterable[Mistake]) -> ValidationError:
    """The error for a validator to raise about keys below the one that it checks."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("mistake", "{message}", {"message": message}),
            loc=tuple(part if type(part) is int else str(part) for part in key),
            input=None,
        )
        for key, message in mistakes
    ]
    return ValidationError.from_exception_data("config", details, hide_input=True)


def mistakes_in(error: ValidationError) -> list[Mistake]:
    """The key and the message of each error that pydantic found."""
    return [
        (item["loc"], MISSING if item["type"] == "missing" else item["msg"].removeprefix("Value error, "))
        for item in error.errors()
    ]
