"""Where a message is on its way."""

from natsbus.bus.host import Host
from natsbus.core import times
from natsbus.core.inbox import Entry
from natsbus.core.links import Contact
from natsbus.core.message import Envelope
from natsbus.core.views import Step, Trace
from natsbus.core.wake import wakes


async def trace(host: Host, message: Envelope) -> Trace:
    site = host.site
    mark = await host.mail.mark_of(Entry.of(message))
    destination = site.host if message.to.channel else site.host_of(message.to)
    contact = (await host.peers.contacts()).get(destination)

    steps = [Step(step="stored", at=message.ts, host=site.host_of(message.sender))]
    if await host.peers.has_arrived(message, mark):
        steps.append(Step(step="delivered", host=destination))
    else:
        steps.append(Step(step="queued", host=site.host))
    offset = (contact or Contact(destination)).offset
    for name, time in (("woken", mark.woken_at), ("read", mark.read_at), ("closed", mark.closed_at)):
        if time:
            steps.append(Step(step=name, at=times.stamp(time + offset), host=destination))
    state = steps[-1].step

    note = None
    if destination != site.host and not (contact and contact.reachable):
        note = f"{destination} is not {'reachable' if contact else 'linked'}, so this is the last that is known."
    elif state == "delivered" and wakes(Entry.of(message)):
        note = await host.wakes.capped(message.sender, message.to)
    return Trace(id=message.id, to=str(message.to), state=state, steps=steps, outcome=mark.outcome or None, note=note)
