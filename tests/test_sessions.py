"""One client, one session: through real stand-in processes, and for the rarer orders of events through the rules."""

import asyncio
import subprocess
from itertools import islice

import pytest

from natsbus import NotFound, Refused
from natsbus.core.address import Address
from natsbus.core.client_registry import Arrival, ClientRegistry, DefaultAddress, Process, later_names
from natsbus.home import processes, workspaces
from natsbus.home.folder import Home
from natsbus.home.identity import identify
from natsbus.home.surroundings import own_home
from tests.parents import Parent
from tests.rig import session_of, until

FIRST = "shop/shop"
SECOND = "shop/shop-b"
THIRD = "shop/shop-c"


@pytest.fixture
def shop(cold):
    folder = cold.cwd / "shop"
    (folder / ".git").mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    return folder


def in_shell_of(rig, parent, folder, typed=None, **variables):
    """The address of a command that `parent` starts. With None it is started from a terminal."""
    caller = rig.home.caller._replace(folder=folder, variables=rig.env(**variables))
    if parent:
        caller = caller._replace(parent_pid=parent.process.pid)
    return str(identify(Home(caller), typed).address)


async def state_of(bus, address):
    return (await session_of(bus, address)).state


async def becomes_gone(bus, address):
    async def is_gone():
        return await state_of(bus, address) == "gone"

    await until(is_gone)


async def test_two_clients_in_one_folder_are_two_sessions_that_keep_their_addresses(rig, shop, alita):
    clients = [await Parent.start(rig, app, shop) for app in ("claude", "gemini")]
    names = await asyncio.gather(*(client.greeted_as() for client in clients))
    assert sorted(names) == [FIRST, SECOND]
    one, two = clients if names[0] == FIRST else reversed(clients)
    assert f"had {FIRST} first" in await two.hook("session-start", source="compact")

    await two.start_server()
    task = await two.call("bus_send", to=FIRST, summary="work", kind="delegation")
    assert f"{task['id']} delegation from {SECOND}" in await one.hook("prompt")
    await one.shell("read", task["id"], "--json", cwd=rig.cwd)
    seen = await session_of(alita, FIRST)
    shown = (seen.client, seen.folder, seen.branch, seen.task, seen.activity)
    assert shown == (one.app, str(shop), "main", task["task_id"], "working")

    # The end of the cleared conversation may come after the start of the new one.
    cleared = two.conversation
    two.conversation = "after the clear"
    assert await two.greeted_as("clear", cwd=str(rig.cwd)) == SECOND
    await two.hook("session-end", session_id=cleared, reason="other")
    assert (await two.served_as(), (await session_of(alita, SECOND)).client) == (SECOND, two.app)

    assert in_shell_of(rig, two, rig.cwd) == in_shell_of(rig, two, shop, "shop") == SECOND
    assert in_shell_of(rig, None, shop) == FIRST
    assert in_shell_of(rig, two, shop, "kai/x") == "kai/x"
    assert in_shell_of(rig, two, shop, AB_SESSION_SLUG="mine") == "shop/mine"
    assert in_shell_of(rig, two, shop, AB_AGENT="vera") == "vera/shop"
    assert in_shell_of(rig, two, shop, AB_CWD=str(rig.cwd)) == "laptop-work/laptop-work"
    (rig.cwd / "shop-b").mkdir()
    assert in_shell_of(rig, None, rig.cwd / "shop-b", AB_AGENT="shop") == "shop/shop-b-2"

    # A resumed client's server starts first, and takes the first free name until the hook says who it is.
    await one.hook("session-end", reason="logout")
    await two.kill()
    await becomes_gone(alita, SECOND)
    resumed = await Parent.start(rig, two.app, shop)
    await resumed.start_server()
    assert await resumed.served_as() == FIRST
    assert await resumed.greeted_as("resume", session_id=cleared) == SECOND
    assert await resumed.served_as() == SECOND
    assert await state_of(alita, FIRST) == "gone"

    newcomer = await Parent.start(rig, "claude", shop)
    greeting = await newcomer.hook("session-start", source="startup")
    assert f"you are {FIRST}." in greeting and task["id"] in greeting


async def test_the_conversations_of_one_codex_process_are_told_apart_by_their_ids(rig, shop, alita):
    daemon = await Parent.start(rig, "codex", shop)
    await daemon.start_server()
    await until(lambda: session_of(alita, FIRST))
    assert [await daemon.greeted_as(session_id=name) for name in "ab"] == [FIRST, SECOND]
    assert await daemon.served_as({"sessionId": "b"}) == SECOND
    assert await daemon.served_as({"x-codex-turn-metadata": {"session_id": "a"}}) == FIRST
    assert in_shell_of(rig, daemon, rig.cwd, CODEX_SESSION_ID="b") == SECOND
    assert (await alita.status()).warnings == []

    await daemon.hook("prompt", session_id="a")
    assert await daemon.greeted_as("clear", session_id="a2") == FIRST
    await daemon.hook("session-end", session_id="a", reason="other")
    await daemon.hook("session-end", session_id="b", reason="other")
    await becomes_gone(alita, SECOND)
    assert await state_of(alita, FIRST) == "online"
    assert await daemon.greeted_as("resume", session_id="b") == SECOND
    assert await daemon.greeted_as(session_id="c") == THIRD


async def test_a_blocked_or_killed_client_stalls_its_task_and_a_gone_session_can_be_forgotten(cold, shop):
    cold.configure(gone_grace_sec=0.1, stall_min=0.002)
    rig = await cold.up()
    alita = await rig.bus("alita/work-hub")
    client = await Parent.start(rig, "gemini", shop)

    async def stalls_as(reason):
        async def has_stalled():
            return (await alita.waits()).waits[0].reason == reason

        await until(has_stalled)

    await client.greeted_as()
    await client.shell("join", "auth", "--json")
    task = await alita.send("shop", "work", type="request")
    await client.shell("read", task.id, "--json")
    await client.hook("permission", notification_type="Other")
    assert (await session_of(alita, FIRST)).activity == "idle"
    await client.hook("permission", notification_type="ToolPermission")
    await stalls_as("blocked")
    direct = await alita.send(FIRST, "more", type="request")
    assert "permission prompt" in direct.warnings[0]
    await client.hook("tool", tool_name="run_shell_command")
    await stalls_as(None)
    with pytest.raises(Refused, match="is live"):
        await alita.forget(FIRST)

    await client.kill()
    await stalls_as("gone")
    before = await session_of(alita, FIRST)
    await rig.cli("inbox", cwd=shop)
    assert await session_of(alita, FIRST) == before
    assert (before.state, before.task, before.activity) == ("gone", None, None)

    await alita.send(FIRST, "a notice")
    assert await rig.json("forget", FIRST) == {"address": FIRST, "closed": 2, "declined": [direct.task_id]}
    assert (await alita.wait([direct.task_id], timeout=0)).waits[0].status == "declined"
    await rig.cli("inbox", cwd=shop)
    status = await alita.status()
    assert ([one.address for one in status.sessions], status.channels) == ([alita.address], [])
    assert status.shared == {"shop": 1}
    with pytest.raises(NotFound):
        await alita.forget("shop/never")

    # It comes back as a new life, without the claim. A day after its next end it is listed only with open mail.
    async with alita.connect(FIRST, home=rig.home.path) as back:
        assert (await session_of(alita, FIRST)).task is None
    await alita.session.host.presences.update(back.session.me, lambda old: old._replace(seen=old.seen - 90_000))
    assert await session_of(alita, FIRST) is None
    await alita.send(FIRST, "waiting")
    assert await state_of(alita, FIRST) == "gone"


def test_a_worktree_belongs_to_its_main_checkouts_agent_unless_it_has_an_address(scratch_home):
    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *author, *arguments], cwd=scratch_home, check=True, capture_output=True)

    def address_of(name):
        return str(identify(own_home(), folder=scratch_home / name).address)

    git("init", "shop")
    git("-C", "shop", "commit", "--allow-empty", "-m", "first")
    for number, name in enumerate(("shop-api", "trees/shop", "older", "ruled", "later")):
        git("-C", "shop", "worktree", "add", "-b", f"branch-{number}", scratch_home / name)
    home = own_home()
    workspaces.slug_of(home, "older", scratch_home / "older", names_agent=True)
    found = [address_of(name) for name in ("trees/shop", "shop-api", "shop", "older")]
    assert found == ["shop/shop-2", "shop/shop-api", "shop/shop", "older/older"]

    rules = '[{"pattern": "~/ruled", "agent": "vera"}, {"pattern": "~/shop", "agent": "kai"}]'
    home.roster_file.write_text(f'{{"rules": {rules}}}')
    assert [address_of(name) for name in ("ruled", "later", "older")] == ["vera/ruled", "kai/later", "older/older"]


class Machine:
    """Processes that are only numbers."""

    def __init__(self):
        self.dead = set()
        self.registry = ClientRegistry([], lambda process: process.pid not in self.dead)

    def arrive(self, pid, conversation="", *, server=None, first=FIRST, fixed=False, taken=(), **more):
        arrival = Arrival(Process(pid, 0), conversation=conversation, server=server and Process(server, 0), **more)
        record = self.registry.admit(arrival, DefaultAddress(first, "", fixed), 0, lambda name: str(name) in taken)
        return record.address


def test_clients_that_are_resumed_together_each_get_their_own_address_back():
    machine = Machine()
    assert [machine.arrive(1, "a"), machine.arrive(2, "b")] == [FIRST, SECOND]
    machine.dead |= {1, 2}
    assert [machine.arrive(4, server=40), machine.arrive(3, server=30)] == [FIRST, SECOND]
    assert [machine.arrive(3, "a", source="resume"), machine.arrive(4, "b", source="resume")] == [FIRST, SECOND]
    assert [machine.arrive(3, server=30), machine.arrive(4, server=40)] == [FIRST, SECOND]
    assert machine.arrive(5, "a", source="resume") == THIRD  # The conversation is still open in the other terminal.


def test_an_editors_windows_are_clients_for_as_long_as_their_servers_run():
    machine = Machine()
    assert machine.arrive(1, server=10) == machine.arrive(1, server=11) == FIRST
    assert machine.arrive(1, server=12, first="kai/other") == "kai/other"
    machine.dead.add(11)
    assert machine.arrive(2, "a") == SECOND
    machine.dead.add(10)
    assert machine.arrive(3, "b") == FIRST


def test_a_name_that_is_chosen_or_a_workspaces_own_is_not_given_away():
    machine = Machine()
    assert machine.arrive(1, "a", fixed=True) == machine.arrive(2, "b", fixed=True) == FIRST
    assert machine.arrive(3, "c", taken=[SECOND]) == THIRD
    names = [name.slug for name in islice(later_names(Address("kai", "x" * 64)), 26)]
    assert (names[0], names[-1]) == ("x" * 62 + "-b", "x" * 61 + "-aa")


def test_psutil_finds_the_same_ancestors_where_there_is_no_proc(monkeypatch):
    caller = own_home().caller

    def ancestry():
        return [process.pid for process in processes.ancestors(caller)], processes.starter(caller).pid

    found = ancestry()
    monkeypatch.setattr(processes, "_HAS_PROC", False)
    assert ancestry() == found


@pytest.mark.parametrize("damage", ["", "{", "[1]", '[{"address": 1}]', '{"a": 1}'])
def test_a_damaged_list_of_clients_counts_as_empty(cold, shop, damage):
    (cold.home.node_dir / "clients.json").write_text(damage)
    assert in_shell_of(cold, None, shop) == FIRST
