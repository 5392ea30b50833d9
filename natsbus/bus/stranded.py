"""Mail that waits for a session whose folder is gone, so that nobody would come across it."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.core.address import Address
from natsbus.core.text import counted, one_line
from natsbus.home import workspaces


class Stranded(NamedTuple):
    session: Address
    folder: Path
    messages: int
    agent_is_gone: bool
    """Whether its agent has no folder left at all."""

    def may_be(self, me: Address) -> bool:
        """Whether this could be the caller's own address from before a move."""
        return self.agent_is_gone or me.agent == self.session.agent or me.slug == self.session.slug

    def __str__(self) -> str:
        agent, slug, _ = self.session
        return one_line(
            f"{self.session} has {counted(self.messages, 'open message')}, and its folder {self.folder} is gone. "
            f"`natsbus inbox --as {self.session}` lists them. If that workspace was moved, "
            f"AB_AGENT={agent} AB_SESSION_SLUG={slug} gives a client that address again."
        )


async def stranded(host: Host) -> list[Stranded]:
    known = workspaces.recorded(host.home)
    gone = [workspace for workspace in known if workspace.gone]
    if not gone:
        return []
    agents_with_folder = {workspace.address.agent for workspace in known if workspace not in gone}
    open_in = Counter(entry.box for entry in await host.inboxes.entries())
    found = []
    for workspace in gone:
        session = host.site.here(workspace.address)
        agent_is_gone = session.agent not in agents_with_folder
        messages = open_in[session]
        if agent_is_gone:
            messages += open_in[session.shared_box]
        if messages:
            found.append(Stranded(session, workspace.folder, messages, agent_is_gone))
    return found
