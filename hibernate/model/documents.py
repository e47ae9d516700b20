"""The base of the small, versioned JSON documents that hibernate stores. See docs/storage.md."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator
from pydantic_core import PydanticSerializationError

from hibernate.errors import NewerFormat

FORMAT = 2
_to_json = json.JSONEncoder(separators=(",", ":"), default=vars, check_circular=False).encode


class Model(BaseModel):
    """A stored structure, which refuses fields that it does not know."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")


class Document(Model):
    """A model that is stored by itself, as JSON with the number of its format."""

    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _as_present_format(cls, stored: int) -> int:
        """Return today's format, in which a document of an older one is written back."""
        return FORMAT

    def to_bytes(self) -> bytes:
        try:
            return self.__pydantic_serializer__.to_json(self, warnings=False)
        except PydanticSerializationError:  # It refuses a lone surrogate.
            return _to_json(self).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_fields(json.loads(data))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        refuse_newer_format(fields)
        return cls.model_validate(fields)


def refuse_newer_format(fields: dict[str, Any]) -> None:
    """Raise `NewerFormat` if a later version of hibernate stored these fields."""
    if fields["format"] > FORMAT:
        raise NewerFormat(
            f"This was stored in format {fields['format']}, and this version of hibernate reads "
            f"formats up to {FORMAT}. Upgrade hibernate."
        )
