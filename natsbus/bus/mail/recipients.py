"""Turning the addresses that a sender typed into boxes. One that is wrong refuses them all."""

from collections.abc import Sequence

from natsbus.bus.mail.drafts import Draft, Outgoing
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.text import quoted

MAX_RECIPIENTS = 50
_EVERY_SESSION = "/*"
_ANYWAY = " To send anyway, pass --allow-unknown (allow_unknown in a tool)."


def names_several(to: str | Sequence[str] | None) -> bool:
    """Whether the sender expects a list in return, however many it comes to."""
    if to is None:
        return False
    return not isinstance(to, str) or to.strip().endswith(_EVERY_SESSION)


async def address(session: Session, to: str | Sequence[str], draft: Draft) -> list[Outgoing]:
    """A copy of the draft for each recipient, in the order given."""
    typed = [to] if isinstance(to, str) else list(to)
    _check_count(len(typed))
    copies: dict[Address, Outgoing] = {}
    for one in typed:
        for outgoing in await _expand(session, one.strip(), draft):
            copies.setdefault(outgoing.to, outgoing)
    _check_count(len(copies))
    return list(copies.values())


def _check_count(count: int) -> None:
    if count == 0:
        raise Refused("The list of recipients is empty. Name at least one.")
    if count > MAX_RECIPIENTS:
        raise Refused(f"A send has at most {MAX_RECIPIENTS} recipients, not {count}. Split it, or post in a channel.")


async def _expand(session: Session, typed: str, draft: Draft) -> list[Outgoing]:
    if typed.endswith(_EVERY_SESSION):
        return [Outgoing(one, draft) for one in await _live_sessions(session, typed)]
    directory = session.host.directory
    box = await directory.resolve(typed, allow_unknown=draft.allow_unknown, remedy=_ANYWAY)
    if box.channel or not (box.host or session.host.site.linked):
        return [Outgoing(box, draft)]
    spelled = Address.parse(typed)
    if box.host and not spelled.host:
        draft = draft._replace(named=box._replace(host=""))
    doubts = await directory.ambiguity(spelled, box)
    return [Outgoing(box, draft._replace(warnings=(*draft.warnings, *doubts)))]


async def _live_sessions(session: Session, typed: str) -> list[Address]:
    """The live sessions of an agent, on every host unless one is named. The sender and jobs are left out."""
    host = session.host
    agent = Address.parse(typed.removesuffix(_EVERY_SESSION))
    if not agent.shared:
        raise Refused(f"{quoted(typed)} is not an address. For every session of an agent, write {agent.owner}/*.")
    await host.directory.require_agent(agent.agent)
    known = await host.presences.all(agent.agent, agent.host or "*")
    live = [one for one, seen in known.items() if host.presences.live(seen) and seen.app != "job"]
    others = sorted(one for one in live if one != session.me)
    if not others:
        raise NotFound(f"{agent.owner} has no other live session. To leave mail for the next one, write to {agent}.")
    return others
