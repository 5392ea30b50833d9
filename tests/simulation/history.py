"""One history: random commands and mishaps, then calm, then the rules."""

from tests.simulation.commands import Commands
from tests.simulation.processes import Loop
from tests.simulation.rules import Rules, require
from tests.simulation.world import COPIED, HOSTS, HUB, STALL_SEC, World

_STEPS = 40
_MOST_ROUNDS = 20


def play(seed, tell=lambda _: None):
    """Raises `Broken` if the history breaks a rule. `tell` gets a function for each line of its story."""
    with Loop().running() as loop:
        world = World(seed, loop, tell)
        commands = Commands(world)
        rules = Rules(world, commands)
        world.pausing = world.random.choice((0.02, 0.1, 0.3))
        deeds = {
            commands.send: 2,
            commands.execute: 12,
            commands.steer: 5,
            commands.handle: 9,
            commands.remark: 2,
            commands.come_or_go: 1,
            commands.end_turn: 4,
            lambda: _copy_some(world): 8,
            world.copy_all: 8,
            lambda: _look(world): 8,
            lambda: _mishap(world): 5,
            lambda: _resume(world): 30,
        }
        is_night = world.random.random() < 0.2
        if is_night:
            commands.begin_night()
        else:
            commands.send()
        for deed in world.random.choices(list(deeds), list(deeds.values()), k=_STEPS):
            deed()
        if is_night:
            _while_the_hub_sleeps(world, rules)
        _calm_down(world)
        rules.at_rest()
        return rules.tasks


def _resume(world):
    for _ in range(world.random.randint(1, 6)):
        world.resume_one()


def _copy_some(world):
    random = world.random
    for _ in range(8):
        world.copy(random.choice(HOSTS), random.choice(list(COPIED)), random.choice(HOSTS), random.randint(1, 3))


def _look(world):
    machine = world.machines[world.random.choice(HOSTS)]
    if machine.asleep_since is None and not machine.is_looking:
        world.tell(lambda: f"the monitor on {machine.name} looks")
        world.start(machine.look(world.random.randint(1, 3) if world.random.random() < 0.1 else None))


def _mishap(world):
    random = world.random
    machine = world.machines[random.choice(HOSTS)]
    what = random.choice(("cut", "cut", "sleep", "time", "time", "time", "clock", "kill"))
    world.tell(lambda: f"{what} on {machine.name}")
    if what == "cut":
        world.cut(machine, not machine.is_cut)
    elif what == "sleep":
        world.sleep(machine, machine.asleep_since is None)
    elif what == "clock":
        world.step_clock(machine, random.choice((-3600, -5, 5, 3600)))
    elif what == "kill":
        machine.process("node")[0].is_dead = True
    else:
        _look(world)
        world.pass_time(STALL_SEC + 5)
        _look(world)


def _while_the_hub_sleeps(world, rules):
    world.tell(lambda: "the hub sleeps")
    for machine in world.machines.values():
        world.sleep(machine, machine.name == HUB)
    _let_all_stall(world)
    rules.without_the_judge(world.machines["mini"])


def _calm_down(world):
    world.tell(lambda: "all is calm")
    for machine in world.machines.values():
        world.cut(machine, False)
        world.sleep(machine, False)
    _let_all_stall(world)


def _let_all_stall(world):
    world.pausing = 0
    while world.resume_one():
        pass
    _until_nothing_changes(world)
    world.pass_time(STALL_SEC + 5)
    _until_nothing_changes(world)


def _until_nothing_changes(world):
    for _ in range(_MOST_ROUNDS):
        writes = world.writes
        world.copy_all()
        for machine in world.machines.values():
            if machine.asleep_since is None:
                world.start(machine.look())
        if world.writes == writes:
            return
    require(False, "the hosts come to rest")
