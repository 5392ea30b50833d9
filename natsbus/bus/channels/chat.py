"""Chat. A message counts as read once it is shown, and it goes by its number in the stream in place of its id.

The answer that shows a message can be lost. So the message is listed as unconfirmed until the client is known to
have it, and only then is direct chat closed.
"""

import re
from collections.abc import Callable

from natsbus.bus.channels import membership, swarms
from natsbus.bus.concurrency import each
from natsbus.bus.mail import listing, sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.core.address import Address
from natsbus.core.channel import fits, parse_channel
from natsbus.core.errors import NotFound, Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.text import quoted
from natsbus.core.views import Sent

_NUMBER = re.compile(r"(?:.*#)?(\d{1,18})")


async def selection(session: Session, source: str | None, mentions_only: bool) -> Callable[[Entry], bool]:
    """Make the filter for a read. `source` is a `#channel` or a sender. Direct mail counts as a mention."""
    wanted = _parse_source(session, source)
    if wanted and wanted.channel:
        await session.memberships.require_member(wanted)

    def selected(entry: Entry) -> bool:
        if mentions_only and entry.post and not entry.mentioned:
            return False
        if wanted is None:
            return True
        if wanted.channel:
            return entry.to == str(wanted)
        sender = Address.exact(entry.sender)
        return fits(wanted, sender, session.host.site.host_of(sender))

    return selected


def _parse_source(session: Session, source: str | None) -> Address | None:
    typed = (source or "").strip()
    if not typed:
        return None
    if typed.startswith("#"):
        return parse_channel(typed, session.me.slug)
    return Address.parse(typed)


async def unread(session: Session, selected: Callable[[Entry], bool], wait_sec: float) -> list[Entry]:
    """The unread entries that the filter selects. If there are none, it waits for up to `wait_sec`."""

    async def look() -> list[Entry]:
        entries = await listing.unread(session.host, await session.glance(), session.me)
        return list(filter(selected, entries))

    return await session.block(look, session.subjects, wait_sec)


async def due(session: Session, selected: Callable[[Entry], bool]) -> list[Entry]:
    """The unread and the unconfirmed entries that the filter selects, oldest first."""
    host = session.host
    unconfirmed = await host.store.state.get(_unconfirmed_key(session)) or {}
    entries = await session.glance(just_asked=True)
    found = {entry.id: entry for entry in await listing.unread(host, entries, session.me)}
    open_ids = {entry.id for entry in entries}
    obsolete = []
    for message_id in unconfirmed.keys() - found.keys():
        message = await host.mail.find(message_id)
        if message and (message_id in open_ids or message.to in session.memberships.channels):
            found[message_id] = Entry.of(message)._replace(mentioned=unconfirmed[message_id])
        else:  # It has been closed or removed since, or the handle has left its channel.
            obsolete.append(message_id)
    await _strike_off(session, obsolete)
    return sorted(filter(selected, found.values()))


async def take(session: Session, entries: list[Entry]) -> list[Entry]:
    """Mark the entries read. Gives them back, less any delegation that another session has just claimed."""
    if not entries:
        return []
    # The list comes first, so that a crash after any mark leads to a repeat and not to a loss.
    mentioned_by_id = {entry.id: entry.mentioned for entry in entries}
    await session.host.store.state.update(_unconfirmed_key(session), lambda old: old | mentioned_by_id, {})

    async def taken(entry: Entry) -> bool:
        if entry.post:
            return True
        await executing.hear_answer(session, entry)
        try:
            await executing.take(session, entry)
        except executing.Held:
            await _strike_off(session, [entry.id])
            return False
        return True

    kept = await each(taken, entries)
    posts = [entry for entry in entries if entry.post]
    if posts:
        await session.memberships.mark_read(posts)
    return [entry for entry, ours in zip(entries, kept, strict=True) if ours]


async def confirm(session: Session, entries: list[Entry]) -> None:
    """Record that the client has these entries. Reading is all that direct chat needs, so this closes it."""
    direct_chat = [entry for entry in entries if entry.type == "chat" and not (entry.post or entry.delegation)]
    await each(lambda entry: executing.close(session, entry, "read"), direct_chat)
    await _strike_off(session, [entry.id for entry in entries])


def _unconfirmed_key(session: Session) -> str:
    """The document under this key has the id of each unconfirmed message, and whether it mentions the session."""
    return f"unconfirmed.{session.me.key}"


async def _strike_off(session: Session, message_ids: list[str]) -> None:
    def without_them(unconfirmed: dict[str, bool]) -> dict[str, bool]:
        return {key: mentioned for key, mentioned in unconfirmed.items() if key not in message_ids}

    if message_ids:
        await session.host.store.state.update(_unconfirmed_key(session), without_them, {})


async def _find_parent(session: Session, typed: str) -> Envelope:
    """The message that `reply_to` names by number or by id. The direct mail of others is not found."""
    mail = session.host.mail
    match = _NUMBER.fullmatch(typed.strip())
    number = int(match[1]) if match else 0
    if number:
        message = await mail.at(number)
    else:
        message = await mail.find(typed.strip())
    if message and (message.to.channel or message.sender == session.me or session.sees(Entry.of(message))):
        return message
    raise NotFound(f"No message {quoted(typed)} to reply to. Use the number after # in a line that you have read.")


async def _recipient(session: Session, to: str, parent: Envelope | None) -> Address:
    """An answer to direct mail goes to the very session that wrote, wherever its agent's name alone would lead."""
    if not to.strip().startswith("#"):
        named = Address.parse(to)
        if parent and not parent.to.channel and parent.sender != session.me and parent.sender.agent == named.agent:
            return parent.sender
    return await swarms.target(session, to)


def _require_same_channel(session: Session, parent: Envelope, channel: Address) -> None:
    if parent.to == channel:
        return
    where = f"@{parent.sender}"
    if parent.to.channel or parent.sender == session.me:
        where = str(parent.to)
    raise NotFound(f"#{parent.seq} is not in {channel}. To answer it, send to {where}.")


async def send(session: Session, to: str, text: str, reply_to: str | None, pin: bool) -> Sent:
    """Send to a `#channel` or an `@name`. An answer to whoever sent a message about a task is its response."""
    parent = None
    if reply_to:
        parent = await _find_parent(session, reply_to)
    recipient = await _recipient(session, to, parent)
    if parent and recipient.channel:
        _require_same_channel(session, parent, recipient)
    if recipient == session.me:
        raise Refused("That is your own handle. Send to another agent, or to a channel.")
    if pin and not recipient.channel:
        raise Refused("Only a channel has a pin. Send to #channel, or leave out pin.")
    message_type = "chat"
    if parent and parent.task_id and recipient == parent.sender:
        message_type = "response"
    draft = Draft(text, message_type, expects_listener=False)  # Handles fetch their mail with `read`.
    sent = await sending.deliver(session, recipient, draft, parent)
    if pin:
        return await membership.pin(session.host, recipient, sent)
    return sent
