"""The ways in which the owner can reply in a thread."""

from natsbus.bus.session import Session
from natsbus.core.address import SYSTEM, Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.web import cards
from natsbus.web.shapes import ReplyOption

_MOST = 50
"""How many open messages are offered, and how many recipients."""
_QUOTED = 48


async def offered(owner: Session, thread: list[Envelope], chosen: Envelope) -> list[ReplyOption]:
    """The first is the one to suggest: the answer to the chosen message if that is the owner's, or else a remark."""
    host = owner.host
    entries = [*await host.inboxes.entries(), *await host.owner_mail.entries()]
    open_mail = {entry.id: entry for entry in entries if not _is_closed_by_opening(entry, owner)}
    from_others = [message for message in thread if message.id in open_mail and _can_be_written_to(message.answer_to)]
    chosen_first = sorted(from_others, key=lambda message: message.id != chosen.id)

    answers = []
    endings = []
    for message in chosen_first[:_MOST]:
        entry = open_mail[message.id]
        if entry.visible_to(owner.me) or cards.asks_for_an_answer(entry):
            answers.append(_answer(message, entry, is_mine=entry.visible_to(owner.me)))
        elif entry.delegation:
            effect = f"This ends the task, and {entry.holder or entry.to} is told to stop."
            endings.append(_reply(message, f"Finish it: send {message.answer_to} the result", effect))

    recipients = _recipients([chosen, *reversed(thread)], open_mail)
    # The owner's own open mail is closed by any message that names it, and a remark must close nothing.
    is_own_and_open = chosen.id in open_mail and open_mail[chosen.id].visible_to(owner.me)
    remarks = [_remark(to, chosen, refers_to_it=not is_own_and_open) for to in recipients[:_MOST]]
    if is_own_and_open and _can_be_written_to(chosen.answer_to):
        return [*answers, *remarks, *endings]
    return [*remarks, *answers, *endings]


def _is_closed_by_opening(entry: Entry, owner: Session) -> bool:
    return entry.visible_to(owner.me) and entry.type == "chat" and not entry.delegation


def _can_be_written_to(address: Address) -> bool:
    return not address.is_owners and address.agent != SYSTEM.agent


def _recipients(messages: list[Envelope], open_mail: dict[str, Entry]) -> list[Address]:
    """The channels and the parties of these messages, each once."""
    found = []
    for message in messages:
        if message.to.channel:
            found.append(message.to)
            continue
        holder = open_mail[message.id].holder if message.id in open_mail else None
        found += [message.sender, Address.exact(holder) if holder else message.to, message.answer_to]
    return list(filter(_can_be_written_to, dict.fromkeys(found)))


def _answer(message: Envelope, entry: Entry, *, is_mine: bool) -> ReplyOption:
    sender = message.answer_to
    quote = f"“{cards.quote(message.summary, _QUOTED)}”"
    if entry.delegation:
        return _reply(message, f"Send {sender} the result of {quote}", "This ends the task.")
    if entry.type != "question":
        return _reply(message, f"Reply to {sender}: {quote}", f"This closes the message {quote}.")
    in_whose_place = "" if is_mine else f", in the place of {message.to}"
    return _reply(message, f"Answer {sender}: {quote}", f"This answers {quote}{in_whose_place}.")


def _reply(message: Envelope, label: str, effect: str) -> ReplyOption:
    return ReplyOption(
        key=f"reply {message.id}",
        label=label,
        effect=effect,
        call="reply",
        to=str(message.answer_to),
        id=message.id,
        thread_id=message.thread_id,
    )


def _remark(to: Address, chosen: Envelope, *, refers_to_it: bool) -> ReplyOption:
    return ReplyOption(
        key=f"send {to}",
        label=f"Post in {to}" if to.channel else f"Write to {to}",
        effect="Every member sees it." if to.channel else "A remark, which closes nothing.",
        call="send",
        to=str(to),
        id=chosen.id if refers_to_it else None,
        thread_id=chosen.thread_id,
    )
