"""One history of the landing queue. The steps, the queue and the bus are real, and git is a graph in memory.

Tasks go from the hub to the mini. Their runners are killed after any write, be it to the store, to their record or to
git. Meanwhile the hub sleeps, tasks are cancelled, others call them done, and somebody commits to the branch.
"""

import tempfile
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from natsbus import Bus, Refused
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.bus.tasks.executing import AlreadyEnded
from natsbus.core import finishing, ids
from natsbus.core.address import Address
from natsbus.core.finishing import Committed, Conflicted, Finishing, NoVerdict, Passed, Plan, Rejected, Step, Submitted
from natsbus.core.inbox import Entry
from natsbus.home import runs
from natsbus.runners.finishing import queue
from natsbus.runners.finishing.steps import Steps
from tests.simulation.processes import Crash, Loop
from tests.simulation.rules import require
from tests.simulation.world import HUB, World

PLAN = Plan("check", True, "critic", "night")
_TASKS = 5
_STEPS = 150
_MOST_TURNS = 5000


class Edit(NamedTuple):
    author: str
    file: int
    number: int
    is_broken: bool = False
    clashes_with: str = ""
    """The author with whose edits together it fails the test."""


class Repository:
    """A commit holds a set of edits, of which each author's last counts. It contains the commits whose edits it has."""

    def __init__(self):
        self.edits = {"0": frozenset()}
        self.tip = ""
        self.passed = set()
        self.landings = Counter()
        self.in_turn = set()
        self.in_line = {}

    def commit(self, *parents, edit=None):
        name = str(len(self.edits))
        edits = [self.edits[parent] for parent in parents]
        self.edits[name] = frozenset([edit] if edit else []).union(*edits)
        return name

    def contains(self, later, commit):
        return bool(later) and self.edits[commit] <= self.edits[later]

    def authors(self, commit):
        return {edit.author for edit in self.edits[commit or "0"]}

    def works(self, commit):
        last = {edit.author: edit for edit in sorted(self.edits[commit], key=lambda edit: edit.number)}
        return not any(edit.is_broken or edit.clashes_with in last for edit in last.values())

    def conflict(self, one, other):
        ours, theirs = self.edits[one], self.edits[other]
        return bool({edit.file for edit in ours - theirs} & {edit.file for edit in theirs - ours})


class Runner:
    """One task's runner on the mini. Its state and its worktree outlast a crash, as they do on disk."""

    def __init__(self, world, repository, folder, delegation, rivals):
        self.state = Finishing()
        self.is_over = False
        self.is_running = False
        self._head = repository.tip or "0"
        self._merging = ""
        self._file = world.random.randint(1, 4)
        self._process = self._session = None
        self._world = world
        self._random = world.random
        self._repository = repository
        self._folder = folder
        self._delegation = delegation
        self._rivals = rivals
        self.name = delegation.task_id

    async def run(self, dies_after):
        self._process, host = self._world.machines["mini"].process(self.name)
        self._process.writes_left = dies_after
        self._session = Session(host, Address("shop", ids.job_slug(self._delegation.id)))
        self._session.runner = runs.JOB
        self.is_running = True
        try:
            with suppress(AlreadyEnded):
                await self._work()
            self.is_over = True
        finally:
            self.is_running = False

    async def _work(self):
        now = self._session.host.clock.now
        await self._session.arrive()
        while self.state.step != Step.ENDED:
            if self.state.step == Step.BACK:
                await self._edit()
                self.save(finishing.after(self.state, Submitted(), PLAN, now()))
            await Steps(PLAN, self.state, self, self, now).run()
        result = Draft(self.state.headline, "response", status=self.state.status, checked=True)
        await answering.send_closing_result(self._session, self._delegation, result)

    async def _edit(self):
        await executing.report(self._session, Entry.of(self._delegation), "in_progress", "")
        random = self._random
        if self._merging and random.random() < 0.3:  # It leaves the markers.
            return
        clashes_with = random.choice(self._rivals) if random.random() < 0.25 else ""
        edit = Edit(self.name, self._file, len(self._repository.edits), random.random() < 0.25, clashes_with)
        self._head = self._repository.commit(self._head, self._merging or "0", edit=edit)
        self._merging = ""
        self._wrote("edits")

    def _wrote(self, what):
        self._world.tell(lambda: f"{self.name} {what}")
        self._process.has_written()

    # The `Record` of its steps.

    def save(self, state):
        require(max(Counter(state.returns).values(), default=0) <= 2, "a step sends back at most twice", self.name)
        self.state = state
        self._wrote(f"saves {state}")

    async def show(self, step):
        await executing.report(self._session, Entry.of(self._delegation), "needs_verification", step)

    async def note(self, step, passed, output):
        await executing.note_check(self._session.host, Entry.of(self._delegation), step, passed, output)

    # Their `Place`.

    async def commit(self, state):
        await self._process.turn()
        return Conflicted(("file",)) if self._merging else Committed(self._head)

    async def head(self):
        return self._head

    async def test(self, step, commit):
        await self._process.turn()
        if not self._repository.works(self._head):
            return Rejected("exited with 1")
        self._repository.passed.add(self._head)
        self._wrote(f"passes with {self._head}")
        return Passed()

    async def review(self, commit):
        await self._process.turn()
        return self._random.choices((Passed(), Rejected("asks for changes"), NoVerdict("was silent")), (6, 1, 1))[0]

    @asynccontextmanager
    async def turn(self, queued_at):
        repository = self._repository
        tickets = []
        try:
            with queue.ticket(self._folder, self.name, queued_at) as take_turn:
                tickets = list(self._folder.glob(f"*{self.name}*"))
                place = repository.in_line[self.name] = round(queued_at, 6)
                while not take_turn():
                    await self._process.wait()
                require(not repository.in_turn, "one task lands at a time", self.name)
                require(place == min(repository.in_line.values()), "tasks land in the order of finishing", self.name)
                repository.in_turn.add(self.name)
                yield
        except Crash:
            for ticket in tickets:  # A process that is killed leaves its ticket.
                ticket.touch()
            raise
        finally:
            repository.in_line.pop(self.name, None)
            repository.in_turn.discard(self.name)

    async def tip(self):
        await self._process.turn()
        return self._repository.tip

    async def contains(self, tip, commit):
        return self._repository.contains(tip, commit)

    async def merge(self, commit, tip):
        repository = self._repository
        await self._process.turn()
        self._head, self._merging = commit, ""
        if not tip or repository.contains(commit, tip):
            return commit
        if repository.contains(tip, commit):
            return tip
        if repository.conflict(commit, tip):
            self._merging = tip
        else:
            self._head = repository.commit(commit, tip)
        self._wrote(f"merges {tip}")
        return Conflicted(("file",)) if self._merging else self._head

    async def move(self, tip, merged):
        repository = self._repository
        await self._process.turn()
        if repository.tip != tip:
            return False
        if merged != tip:
            require(merged in repository.passed, "the branch points only at a commit whose test has passed", self.name)
            require(repository.contains(merged, tip or "0"), "the branch loses nothing", self.name)
            repository.landings[self.name] += 1
            require(repository.landings[self.name] == 1, "no task lands twice", self.name)
        repository.tip = merged
        self._wrote(f"moves the branch to {merged}")
        return True


def play(seed, tell=lambda _: None):
    """Gives the statuses of its tasks. Raises `Broken` if the history breaks a rule."""
    with Loop().running() as loop, tempfile.TemporaryDirectory() as folder:
        world = World(seed, loop, tell)
        repository = Repository()
        runners = _send(world, repository, Path(folder))
        world.pausing = world.random.choice((0.1, 0.3, 0.7))
        for _ in range(_STEPS):
            _something_happens(world, repository, world.random.choice(runners))
        _calm_down(world, runners)
        return [_judge(world, repository, runner) for runner in runners]


def _bus(world, host, address):
    return Bus(Session(world.machines[host].process(address)[1], Address.exact(address)))


def _send(world, repository, folder):
    lead = _bus(world, HUB, "alita/lead")
    code = {"test": PLAN.test, "review": PLAN.review, "onto": PLAN.onto}
    for number in range(_TASKS):
        world.run(lead.send("shop@mini", f"task {number}", type="request", key=str(number), **code))
    world.copy_all()
    delegations = [message for message in world.machines["mini"].mail if message.delegation]
    names = [delegation.task_id for delegation in delegations]
    return [
        Runner(world, repository, folder, one, [name for name in names if name != one.task_id]) for one in delegations
    ]


def _something_happens(world, repository, runner):
    random = world.random
    hub = world.machines[HUB]
    (what,) = random.choices(("run", "resume", "link", "sleep", "commit", "cancel", "claim"), (30, 60, 4, 2, 2, 0.3, 1))
    if what == "run" and not (runner.is_running or runner.is_over):
        world.start(runner.run(random.choice((None, random.randint(1, 4), random.randint(1, 25)))))
    elif what == "resume":
        for _ in range(random.randint(1, 6)):
            world.resume_one()
    elif what == "link":
        world.copy_all()
    elif what == "sleep":
        world.sleep(hub, hub.asleep_since is None)
    elif what == "commit" and repository.tip:
        repository.tip = repository.commit(
            repository.tip, edit=Edit("owner", random.randint(4, 9), len(repository.edits))
        )
    elif what == "cancel" and hub.asleep_since is None:
        with suppress(Refused):
            world.run(_bus(world, HUB, "alita/lead").cancel(runner.name))
    elif what == "claim":
        stranger = _bus(world, random.choice(("mini", "studio")), "kai/one")
        with suppress(Refused):
            world.run(stranger.send(f"alita@{HUB}/lead", "It is done", type="response", task_id=runner.name))


def _calm_down(world, runners):
    """The hub sleeps until every runner has ended."""
    hub = world.machines[HUB]
    world.sleep(hub, True)
    for _ in range(_MOST_TURNS):
        for runner in runners:
            if not (runner.is_running or runner.is_over):
                world.start(runner.run(None))
        if not world.resume_one() and all(runner.is_over for runner in runners):
            break
    require(all(runner.is_over for runner in runners), "no task is stranded")
    world.pausing = 0
    world.sleep(hub, False)
    for _ in range(3):
        world.copy_all()
        world.start(hub.look())


def _judge(world, repository, runner):
    lead = _bus(world, HUB, "alita/lead").session
    status = world.run(lead.host.tasks.find(lead.me, runner.name)).status
    has_landed = runner.name in repository.authors(repository.tip)
    require(status in ("done", "failed", "cancelled"), "no task is stranded", f"{runner.name} is {status}")
    # A cancellation may cross a landing on the link.
    require(status == "cancelled" or has_landed == (status == "done"), "done means landed", runner.name)
    return str(status)
