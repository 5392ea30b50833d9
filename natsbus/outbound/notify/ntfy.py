"""Answers from a phone, through ntfy.

A button publishes a code on a second topic, to which the node subscribes. The code is signed, and names one choice of
one question. So nothing that arrives there is ever taken as text, and nothing has to be remembered about a code.
"""

import asyncio
import hmac
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.views import Need
from natsbus.outbound.http import DeliveryFailed
from natsbus.outbound.notify.targets import ReplyTopic, Target

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Response

SUFFIX = "-replies"
_LONGEST_TOPIC = 64 - len(SUFFIX)
_CODE = re.compile(r"([0-9a-z]{10,18})\.([0-9])\.([0-9a-f]{32})")
_CONNECT_SEC = 10
_SILENCE_SEC = 100
"""The server sends a sign of life every 45 seconds."""


class Tap(NamedTuple):
    message_id: str
    position: int
    """Which of the question's choices."""
    at: float


class PhoneMessage(NamedTuple):
    cursor: str
    """A subscription that starts here gets all that came after this."""
    tap: Tap | None = None


def reply_topic(parts: dict[str, Any] | None) -> ReplyTopic:
    """Where answers arrive, given the parts of an ntfy URL as a sender describes them."""
    if parts is None:
        raise Refused("Only ntfy has buttons that can answer. Leave out --replies, or give an ntfy URL.")
    topic, *others = parts["topics"]
    if others or len(topic) > _LONGEST_TOPIC:
        raise Refused(f"--replies needs a URL with one topic, of up to {_LONGEST_TOPIC} characters.")
    return ReplyTopic(url=f"{parts['server']}/{topic}{SUFFIX}", login=parts["login"], verify=parts["verify"])


def _signature(target: Target, message_id: str, position: int) -> str:
    return hmac.new(target.secret.encode(), f"{message_id} {position}".encode(), "sha256").hexdigest()[:32]


def buttons(target: Target, question: Need) -> str:
    """The value of ntfy's `X-Actions` header. It holds no login, because every subscriber can read it."""
    assert target.replies and question.message_id
    actions = [
        {
            "action": "http",
            "label": choice if target.text else f"Choice {position + 1}",
            "url": target.replies.url,
            "method": "POST",
            "body": f"{question.message_id}.{position}.{_signature(target, question.message_id, position)}",
            "clear": True,
        }
        for position, choice in enumerate(question.choices)
    ]
    # ntfy decodes `=?…?=` in a header before it parses the JSON, which would let a label add buttons of its own.
    return json.dumps(actions).replace("=", "\\u003d")


@asynccontextmanager
async def _client(topic: ReplyTopic) -> AsyncIterator["AsyncClient"]:
    """Any fault comes out as `DeliveryFailed`, since the library's own errors name the topic."""
    import httpx2

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # It would log each address.
    timeout = httpx2.Timeout(_CONNECT_SEC, read=_SILENCE_SEC)
    try:
        # Loading the root certificates takes long enough to hold up the node's callers.
        async with await asyncio.to_thread(httpx2.AsyncClient, timeout=timeout, verify=topic.verify) as client:
            yield client
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise DeliveryFailed(f"the server did not answer ({type(error).__name__})") from None


def _require_success(response: "Response", what: str) -> None:
    if not response.is_success:
        raise DeliveryFailed(f"{what} TOPIC{SUFFIX} (HTTP {response.status_code})")


async def arrivals(target: Target, since: str) -> AsyncGenerator[PhoneMessage, None]:
    """What the server has kept after the cursor `since`, and then all that comes, until the connection ends.

    The first arrival only says that the subscription stands.
    """
    topic = target.replies
    assert topic
    async with (
        _client(topic) as client,
        client.stream("GET", f"{topic.url}/json", params={"since": since}, auth=topic.login) as response,
    ):
        _require_success(response, "the node cannot read")
        yield PhoneMessage(since)
        async for line in response.aiter_lines():
            arrival = _arrival(target, line)
            if arrival:
                yield arrival


def _arrival(target: Target, line: str) -> PhoneMessage | None:
    try:
        event = json.loads(line)
        if event["event"] != "message":
            return None
        at = int(event["time"])
        code = _CODE.fullmatch(event.get("message", ""))
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None
    if not code:
        return PhoneMessage(str(at))
    tap = Tap(message_id=code[1], position=int(code[2]), at=at)
    is_signed = hmac.compare_digest(code[3], _signature(target, tap.message_id, tap.position))
    return PhoneMessage(str(at), tap if is_signed else None)


async def check(topic: ReplyTopic) -> None:
    """Try what a phone and the node each have to do. Raises `DeliveryFailed`."""
    async with _client(topic) as client:
        tapped = await client.post(topic.url, content=b"test")
        _require_success(tapped, "a button, which has no login, cannot write to")
        polled = await client.get(f"{topic.url}/json", params={"poll": "1", "since": "1s"}, auth=topic.login)
        _require_success(polled, "the node cannot read")
