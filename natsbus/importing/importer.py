"""Storing an older home's roster, messages and waits. Any step can be repeated, so an import can be interrupted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.bus.tasks import executing
from natsbus.core.address import Address, fold
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.roster import Roster
from natsbus.core.task import Task
from natsbus.home.folder import read_text
from natsbus.importing.files import all_but, find, read_object
from natsbus.importing.old import Format, OldMessage
from natsbus.importing.roster import merge_roster
from natsbus.importing.source import format_of, read_contents, renumbered
from natsbus.importing.waits import import_wait, judge_open_returns, open_afresh


@dataclass
class Report:
    """What an import brought in, and what it left out."""

    tool: str
    rules: int = 0
    open: int = 0
    filed: int = 0
    waits: int = 0
    known: int = 0
    """Messages that an earlier import brought."""
    skipped: list[dict[str, str]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The files and folders of the older home that natsbus has no place for."""
    warnings: list[str] = field(default_factory=list)

    def skip(self, path: Path, reason: str) -> None:
        self.skipped.append({"path": str(path), "reason": reason})


class Importer:
    def __init__(self, host: Host, folder: Path) -> None:
        self._host = host
        self._folder = folder
        self._format: Format = format_of(folder)
        self._report = Report(self._format.tool)
        self._own_name = ""
        """What the older tool called this machine."""
        self._other_hosts: frozenset[str] = frozenset()

    async def run(self, progress: Callable[[int, int], None]) -> Report:
        """Import the folder. `progress` hears how many messages are done, and how many there are."""
        report = self._report
        self._import_roster()
        contents = read_contents(self._folder, self._format, report.skip)
        messages = renumbered(contents.messages, report.skip)
        recipients = {old.message.to.agent for _, old in messages if not old.in_transit}
        self._add_unknown_agents(recipients | {wait.answer_to.agent for wait in contents.waits})
        # They are stored one at a time, because the order in the stream is the order of a thread.
        for done, (old_id, old) in enumerate(messages, 1):
            try:
                await self._import_message(old_id, old)
            except Refused as error:
                report.skip(old.path, str(error))
            progress(done, len(messages))
        # The wait of an open delegation has come with its message by now, and so follows that.
        for wait in contents.waits:
            report.waits += await import_wait(self._host, wait)
        await judge_open_returns(self._host)
        await self._host.inboxes.catch_up(save=True)
        report.left_out = self._left_out(contents.paths)
        return report

    def _left_out(self, read: set[Path]) -> list[str]:
        skipped = {Path(one["path"]) for one in self._report.skipped}
        settings = {find(self._folder, name) for name in (self._format.roster_file, "HOST")}
        return all_but(self._folder, read | skipped | set(filter(None, settings)))

    def _import_roster(self) -> None:
        report = self._report
        here = self._host.site.host
        path = find(self._folder, self._format.roster_file)
        if path is None:
            return
        try:
            document = self._format.read_roster(read_object(path))
            self._learn_host_names(Roster.parse(document))
            report.rules, report.warnings = merge_roster(self._host.home, document)
        except (Refused, RecursionError) as error:
            report.skip(path, str(error))
        if self._own_name not in ("", here):
            report.warnings.append(
                f"This host is {here}, and the older home calls it {self._own_name}. "
                f"Rename it in {self._host.home.roster_file}, or mail for {self._own_name} will queue."
            )

    def _learn_host_names(self, roster: Roster) -> None:
        """Work out which of the older roster's hosts is this machine, and so which are the others."""
        here = self._host.site.host
        named = fold(read_text(self._folder / "HOST") or "")
        if named:
            self._own_name = named
        elif here in roster.hosts:
            self._own_name = here
        elif roster.hub:
            self._own_name = roster.hub
        else:
            return
        self._other_hosts = roster.hosts - {self._own_name, here}

    def _add_unknown_agents(self, agents: set[str]) -> None:
        """The older tools took mail for anybody. Here an agent must be known before its mail can be listed."""
        home = self._host.home
        unknown = sorted(agents - home.roster().agents.keys())
        importing_in_place = home.path.resolve() == self._folder.resolve()
        if unknown and not importing_in_place:
            merge_roster(home, {"agents": {agent: {} for agent in unknown}})

    def _sender(self, sender: Address) -> Address:
        """Only a sender on another host keeps its host."""
        host = sender.host or self._host.home.roster().agents.get(sender.agent, "")
        if host in self._other_hosts:
            return sender._replace(host=host)
        return self._host.site.here(sender)

    def _addressed(self, old: OldMessage) -> Envelope:
        site = self._host.site
        to = old.message.to
        if to.host in ("", self._own_name, site.host):
            to = site.here(to)
        elif old.in_transit:
            to = site.on(to.host, to)
        else:
            raise Refused(f"It is for {to}. Import it on {to.host}.")
        return old.message._replace(sender=self._sender(old.message.sender), to=to)

    async def _import_message(self, old_id: str, old: OldMessage) -> None:
        mail = self._host.mail
        message = self._addressed(old)
        data = message.encode()
        mark = await mail.peek_mark(message.to, message.id)
        earlier = await mail.find(message.id)
        if earlier and earlier.summary != message.summary:
            raise Refused("Another message with this id was imported before. Give it an id of its own.")

        # The alias comes first, so that no stored message lacks it.
        await mail.alias(old_id, message.id)
        if mark.outcome or await mail.removed(message.id):
            self._report.known += 1
            return
        seq: int | None
        if earlier:
            self._report.known += 1
            if earlier.to != message.to:  # A linked host imported it, and its mark is that host's to write.
                return
            seq = earlier.seq
        else:
            seq = await self._store_new(old, message, data)

        lacks_status = bool(old.status) and not mark.status
        if seq and (old.outcome or lacks_status):
            await self._mark_as_filed(message._replace(seq=seq), old)

    async def _store_new(self, old: OldMessage, message: Envelope, data: bytes) -> int | None:
        """The message is stored after its wait, since a repeat skips both once it is there."""
        report = self._report
        if message.delegation and not old.outcome and await self._register_wait(message):
            report.waits += 1
        seq = await self._host.mail.append(message, data)
        if old.outcome:
            report.filed += 1
        else:
            report.open += 1
        return seq

    async def _mark_as_filed(self, message: Envelope, old: OldMessage) -> None:
        await executing.adopt(self._host, Entry.of(message), old.status, old.note, old.outcome)

    async def _register_wait(self, message: Envelope) -> bool:
        """Have the sender of an open delegation wait for its result, and say whether that wait is new.

        A wait needs a session on this host. Without one, the result goes to the sender's shared box and wakes it there.
        """
        sender = message.sender
        if sender.shared or sender.host in self._other_hosts:
            return False
        return await open_afresh(self._host, Task.of(message))
