"""What all results have in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class View(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)

    def compact(self) -> dict[str, Any]:
        """Without the empty fields, for readers that pay by the token."""
        return self.model_dump(mode="json", exclude_defaults=True)
