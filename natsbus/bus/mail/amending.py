"""Amending a running task.

The task's record lists the amendments that were sent, and its result those that the executor had read. So the judge
can tell that a result has crossed one, also if that was still on its way.
"""

from collections.abc import Sequence

from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.core.lifecycle import Amended
from natsbus.core.message import Envelope
from natsbus.core.replies import Relation
from natsbus.core.task import Task


async def own_task(session: Session, parent: Envelope | None) -> Task | None:
    """The task, if the caller replies to its own delegation."""
    if parent is None or not parent.delegation or parent.answer_to != session.me or parent.to == session.me:
        return None
    task = await session.host.judge.record_of(parent)
    return await lookup.up_to_date(session.host, task) if task else None


async def with_amendments_read(session: Session, relation: Relation, known: Sequence[str] | None) -> Relation:
    """A result names the amendments that its executor has read."""
    message = relation.message
    if not (relation.ends_task and relation.round):
        return relation
    if known is None:
        known = (await session.host.mail.peek_mark(relation.round.box, relation.round.id)).amendments
    return relation._replace(message=message._replace(amendments=known))


async def announce(session: Session, message: Envelope) -> None:
    """Tell the judge of an amendment before it is stored, so that no result can slip in between."""
    if message.amendment:
        await session.host.judge.apply(session.me, str(message.task_id), Amended(message.id))
