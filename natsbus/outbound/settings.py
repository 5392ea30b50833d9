"""A webhook as `config.toml` describes it."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from natsbus.core.errors import Refused
from natsbus.core.terms import Terms

EVENTS = Terms("webhook event", "message_sent message_acked status_changed job_failed")

OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a user write one text where a list is expected."""


def webhook_url(typed: str) -> str:
    url = typed.strip()
    with suppress(ValueError):  # Splitting an address raises this, and so does reading a bad port.
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise Refused("That is not a webhook address. Write it as https://example.org/hook.")


class Webhook(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    url: Annotated[str, AfterValidator(webhook_url)]
    events: Annotated[list[Annotated[str, AfterValidator(EVENTS.parse)]], OneOrMany] = list(EVENTS.words)
