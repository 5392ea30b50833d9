"""What sessions, the owner and a runner do, each through the library. It notes what they meant and were told."""

from datetime import UTC, datetime
from typing import NamedTuple

from natsbus import Bus, BusError
from natsbus.bus.attempts import Attempt
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.core import ids
from natsbus.core.address import OWNER, Address
from natsbus.core.inbox import Entry
from natsbus.core.setback import Cause, Setback
from natsbus.core.wake import due
from natsbus.home import runs
from natsbus.runners.jobs.job import Job
from tests.simulation.processes import Crash
from tests.simulation.rules import Broken
from tests.simulation.world import HOSTS, HUB

EXECUTORS = ("kai/one", "kai/two", "vera/one")
BOXES = (*EXECUTORS, *EXECUTORS, "kai", "shop", "shop")
SEEN_BY = {"kai": EXECUTORS[:2], "shop": ("shop/desk",)}


class Said(NamedTuple):
    """What a command meant by the text that it sent."""

    ends_task: bool
    round: str = ""


class Commands:
    def __init__(self, world):
        self.said = {}
        self.sent = []
        """The tasks whose send has returned: each a delegator's host, and the receipt."""
        self._world = world
        self._random = world.random
        self._count = 0

    def on(self, host):
        return self._world.machines[host]

    def _text(self, said=None):
        self._count += 1
        text = f"<{self._count}>"
        self.said[text] = said or Said(ends_task=False)
        return text

    def _start(self, machine, address, what, call, *, runner=""):
        """Begin a call. It may be killed after any write, and its thin client may then make it again."""
        if machine.asleep_since is not None:
            return
        random = self._random
        self._count += 1
        key = f"key{self._count}"
        role = random.choice(("node", address))
        dies_after = random.randint(1, 4) if random.random() < 0.15 else None
        is_repeated = random.random() < 0.5

        async def attempt(role, repeats):
            process, host = machine.process(role)
            if dies_after and not repeats:
                process.writes_left = dies_after
            me = Address.exact(address)
            session = Session(host, me, person=me == OWNER, attempt=Attempt(key, repeats, runner="sim"))
            session.runner = runner
            try:
                outcome = await call(Bus(session))
            except BusError as error:
                outcome = error
            process.writes_left = None
            self._world.tell(lambda: f"  {what} gives {outcome!r}"[:250])

        async def run():
            try:
                await attempt(role, repeats=False)
            except Crash:
                self._world.tell(lambda: f"  {what} is killed")
                if is_repeated:
                    await attempt(f"{key} again", repeats=True)

        self._world.tell(lambda: f"{address} on {machine.name}, in the process {role}: {what}")
        self._world.start(run())

    def _mail(self, machine, wanted):
        """A message that the host has, and rather a recent one."""
        found = [message for message in machine.mail if wanted(message, machine.site)]
        return self._random.choice(found[-3:] if self._random.random() < 0.7 else found) if found else None

    def _somewhere(self, wanted):
        for host in self._random.sample(HOSTS, len(HOSTS)):
            if message := self._mail(self.on(host), wanted):
                return self.on(host), message
        return None, None

    def _recipient(self, message):
        box = message.to
        if box.is_owners:
            return str(OWNER)
        return self._random.choice(SEEN_BY[box.agent]) if box.shared else f"{box.agent}/{box.slug}"

    def _box(self):
        agent, _, slug = self._random.choice(BOXES).partition("/")
        return f"{agent}@{self._random.choice(HOSTS)}" + (f"/{slug}" if slug else "")

    def send(self):
        random = self._random
        host = random.choice((HUB, HUB, "mini"))
        to = self._box()
        earlier = [sent for where, sent in self.sent if where == host]
        options = {}
        if earlier and random.random() < 0.3:
            before = random.choice(earlier)
            options["after"] = [before.task_id]
            to = random.choice((to, before.to))
        if random.random() < 0.25:
            options["task_id"] = f"reused-on-{host}"
        if random.random() < 0.1:
            options["response_by"] = datetime.fromtimestamp(self.on(host).clock.now() + 100, UTC)
        text = self._text()

        async def call(bus):
            sent = await bus.send(to, text, type="request", **options)
            self.sent.append((host, sent))
            return sent.id

        self._start(self.on(host), "alita/lead", f"send {text} to {to} {options}", call)

    def begin_night(self):
        """Tasks go to the mini, one of them after another, just before the hub may sleep."""
        to = "kai@mini/one"
        texts = [self._text() for _ in range(3)]

        async def call(bus):
            for text in texts:
                after = [self.sent[-1][1].task_id] if text == texts[-1] else []
                self.sent.append((HUB, await bus.send(to, text, type="request", after=after)))

        self._start(self.on(HUB), "alita/lead", f"send {texts} to {to}, the last after another", call)

    def execute(self):
        """An executor does something with a delegation, which may be one that is no longer its own."""
        machine, delegation = self._somewhere(lambda message, site: message.delegation and site.holds(message.to))
        if delegation is None:
            return
        if delegation.to.agent == "shop" and machine.dispatches and self._random.random() < 0.7:
            self._run_job(machine, delegation)
            return
        deed = self._random.choice(
            ("read", "read", "progress", "ask", "ask", "done", "done", "failed", "declined", "close", "file", "pass")
        )
        text = self._text(Said(deed in ("done", "failed", "declined", "close"), delegation.id))
        to = self._box()

        async def call(bus):
            await self._check_wakes(machine, bus)
            match deed:
                case "read":
                    return (await bus.read(delegation.id)).note
                case "progress":
                    return (await bus.reply(delegation.id, text, status="in_progress")).status
                case "ask":
                    return (await bus.reply(delegation.id, text, type="question")).id
                case "close" | "file":
                    return await bus.close(delegation.id, note=text, outcome="done" if deed == "close" else "read")
                case "pass":
                    return (await bus.reply(delegation.id, text, hand_to=to)).id
            sent = await bus.reply(delegation.id, text, status=None if deed == "done" else deed)
            return sent.id, sent.warnings

        self._start(machine, self._recipient(delegation), f"{deed} {delegation.id} {text} ({to})", call)

    async def _check_wakes(self, machine, bus):
        if bus.session.me.agent == "shop" and machine.dispatches:
            entries = await bus.session.inbox.entries()
            claims = await bus.session.host.presences.live_claims(entries)
            if any(entry.could_be_job and due(entry, bus.session.me, claims) for entry in entries):
                raise Broken("a job belongs to its dispatcher", "it is due to wake a session")

    def _run_job(self, machine, delegation):
        status = self._random.choice((None, "done", "failed"))
        text = self._text(Said(True, delegation.id))
        job = Job(id=delegation.id, host=machine.name, project="shop", sender=str(delegation.sender), summary="")

        async def call(bus):
            await bus.session.arrive()
            await executing.report(bus.session, Entry.of(delegation), "in_progress", "", job.at("in_progress", "").onto)
            if status:
                await answering.send_closing_result(bus.session, delegation, Draft(text, "response", status=status))

        address = f"shop/{ids.job_slug(delegation.id)}"
        self._start(machine, address, f"job {delegation.id} {status} {text}", call, runner=runs.JOB)

    def steer(self):
        """The delegator, another session of its agent, or the owner on any host, does something with a task."""
        machine, delegation = self._somewhere(lambda message, _: message.delegation)
        if delegation is None:
            return
        who = self._random.choice(("alita/lead", "alita/lead", "alita/other", str(OWNER), str(OWNER)))
        if who != str(OWNER):
            machine = self.on(delegation.answer_to.host or HUB)
        deed = self._random.choice(("cancel", "move", "move", "finish" if who == str(OWNER) else "withdraw"))
        text = self._text(Said(deed != "move", delegation.id if deed == "finish" else ""))
        to = self._box()

        async def call(bus):
            match deed:
                case "cancel":
                    return (await bus.cancel(delegation.task_id, text)).status
                case "move":
                    return (await bus.reply(delegation.task_id, text, hand_to=to)).id
                case "finish":
                    return (await bus.reply(delegation.id, text, status="done")).id
            return (await bus.close(task_id=delegation.task_id, note=text)).status

        self._start(machine, who, f"{deed} {delegation.task_id} {text} ({to})", call)

    def handle(self):
        """A recipient deals with a question, a result, a notice or a remark."""
        machine, message = self._somewhere(lambda message, site: not message.delegation and site.holds(message.to))
        if message is None or Entry.of(message).nudge or (message.to.shared and not message.to.is_owners):
            return
        is_talk = message.sender.is_the_owner or message.to.is_owners
        deed = self._random.choice(("reply", "reply") if is_talk else ("reply", "close", "close", "rearm", "read"))
        # An executor's response to its delegator is meant as the result, whatever it replies to.
        text = self._text(Said(message.sender.agent == "alita" and not message.to.is_owners))

        async def call(bus):
            if deed == "reply":
                return (await bus.reply(message.id, text)).id
            if deed == "read":
                return (await bus.read(message.id)).status
            return await bus.close(message.id, outcome="done" if deed == "close" else "rearm")

        self._start(machine, self._recipient(message), f"{deed} {message.id} {text}", call)

    def remark(self):
        """The owner asks one of a task's parties something in its thread."""
        machine, delegation = self._somewhere(lambda message, _: message.delegation)
        if delegation is None:
            return
        party = self._random.choice((delegation.answer_to, delegation.to))
        to = str(party._replace(host=party.host or HUB))
        kind = self._random.choice(("question", "chat", "info"))
        text = self._text()

        async def call(bus):
            return (await bus.send(to, text, type=kind, in_reply_to=delegation.id)).id

        self._start(machine, str(OWNER), f"{kind} {text} to {to} about {delegation.id}", call)

    def end_turn(self):
        """A client's turn ends in some other way than normally, or the next one goes well."""
        random = self._random
        machine, delegation = self._somewhere(lambda message, site: message.delegation and site.holds(message.to))
        if delegation is None or delegation.to.agent == "shop":
            return
        cause = random.choice((*Cause, Cause.LIMIT, Cause.ERROR, None))
        now = machine.clock.now()
        setback = cause and Setback.quoting(cause, "", now, random.choice((0, now + 30, now + 9000)))

        def turn(presence):
            presence = presence.prompted()
            if cause is Cause.SILENCE:
                return presence.with_silence(setback)
            return presence.set_back(setback) if setback else presence._replace(setback=None)

        executor = self._recipient(delegation)
        address = random.choice((executor, executor, executor, "alita/lead"))

        async def call(bus):
            if address == executor:
                await bus.read(delegation.id)
            await bus.session.beat(turn)

        self._start(machine, address, f"turn ends by {setback}", call)

    def come_or_go(self):
        machine = self.on(self._random.choice(HOSTS))
        ends = self._random.random() < 0.6

        async def call(bus):
            await bus.session.beat(lambda presence: presence._replace(ended=ends))

        self._start(machine, self._random.choice(EXECUTORS), "end" if ends else "arrive", call)
