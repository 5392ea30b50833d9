"""What the bus remembers that bears on a job."""

from natsbus.bus.host import Host
from natsbus.core import ids
from natsbus.core.address import EXTERNAL
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.search import Filter, Index

RECALLED = 3
_CANDIDATES = 50
_PREVIEW = 5000
"""More characters of a message than a prompt quotes."""


async def rest_of_thread(host: Host, message: Envelope) -> list[Envelope]:
    """The other messages of a job's thread. Mail from a plain NATS client never reaches an agent's prompt."""
    thread = await host.mail.thread(ids.thread_of(message.id), _PREVIEW)
    return [other for other in thread if other.id != message.id and other.sender != EXTERNAL]


async def solved_before(host: Host, message: Envelope) -> list[tuple[Envelope, str]]:
    """The project's most similar delegations that ended well, each with its closing note."""
    solved = []
    where = Filter.of(to=message.to.agent, kind="delegation")
    for other in await Index(host).similar(message.summary, where, _CANDIDATES, _PREVIEW):
        mark = await host.mail.peek_mark(other.to, other.id)
        if other.sender != EXTERNAL and mark.note and _ended_well(mark):
            solved.append((other, mark.note))
        if len(solved) == RECALLED:
            break
    return solved


def _ended_well(mark: Mark) -> bool:
    """A job that somebody closed while its agent was still at work does not count."""
    cut_short = bool(mark.runner) and not mark.finisher.endswith(f"/{mark.claimed_by}")
    return mark.outcome == "done" and mark.state == "done" and not cut_short
