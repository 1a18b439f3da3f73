"""What the sections for datasets and for checkpoints share: a `type` that decides the other keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import SecretStr, model_validator

from master_config.fields import Secret
from master_config.section import Section


class Place(Section):
    types: ClassVar[Mapping[str, Any]]
    """The section's models by type."""
    type: str

    @classmethod
    def explain_unknown(cls, key: object) -> str:
        if owners := [name for name, model in cls.types.items() if key in model.model_fields]:
            own = cls.model_fields["type"].default
            return f"this key is for type {' or '.join(owners)}, not {own}. Change the type, or remove it."
        return super().explain_unknown(key)

    def connection(self) -> dict[str, Any]:
        """The endpoint and the keys, where they are set. Secrets are in the clear: never log this."""
        found = {key: getattr(self, key, None) for key in ("endpoint_url", "access_key", "secret_key")}
        return {
            key: value.get_secret_value() if isinstance(value, SecretStr) else value
            for key, value in found.items()
            if value is not None
        }


class WithKeys(Section):
    access_key: Secret | None = None
    secret_key: Secret | None = None

    @model_validator(mode="after")
    def _has_both_keys_or_neither(self) -> WithKeys:
        if (self.access_key is None) != (self.secret_key is None):
            raise ValueError("found only one of access_key and secret_key. Give both, or neither.")
        return self
