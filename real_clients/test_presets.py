"""Each preset as a job's agent: the real client, headless, with the test in the place of its model."""

import asyncio
import time

import pytest

from natsbus.core import ids
from natsbus.runners.jobs import limits
from natsbus.runners.jobs.config import PRESETS
from real_clients.desk import SCRIPT
from real_clients.dialects import LIMIT, Refusal
from tests.repositories import commit, git
from tests.rig import PATIENCE

ONE_OF_EACH_CLIENT = ("sonnet", "codex", "gemini", "opencode")


class Agent:
    """The model's side of one job."""

    def __init__(self, desk, sender, preset, terminal):
        self.preset = preset
        self.make = terminal.make
        self.model = terminal
        self.job = None
        self._desk = desk
        self._sender = sender

    async def is_sent_a_job(self):
        options = {"model": self.preset, "test": f"test -s {self.preset}.txt"}
        sent = await self._sender.send("shop", f"Work for {self.preset}", type="request", job=options)
        assert not sent.warnings
        self.job = sent.id
        await self.model.hears()
        assert f"Work for {self.preset}" in self.model.request.text
        if self.preset == "opencode":  # It would run any command, with no sandbox.
            offered = {tool["name"] for tool in self.model.request.body["tools"]}
            assert "write" in offered and not offered & {"bash", "webfetch"}

    async def asks_the_sender(self):
        arguments = {"message_id": self.job, "summary": "Which port?", "message_type": "question", "wait_sec": 60}
        self.model.answers(self.make.call("bus_reply", arguments))
        question = await self._next_wake()
        assert (question.summary, question.reply_to) == ("Which port?", f"shop/job-{self.job}")
        await self._sender.reply(question.id, "Port 8080.")
        assert "Port 8080." in await self.model.hears()

    async def writes_a_file(self, folder):
        self.model.answers(self.make.write(folder / f"{self.preset}.txt"))
        await self.model.hears()

    async def finishes(self):
        """End the turn, and give the job's one result."""
        self.model.ends_turn()
        result = await self._next_wake()
        assert result.summary.startswith("done: verified") and "That is all." in result.summary
        thread = await self._sender.session.host.mail.thread(ids.thread_of(self.job), 100)
        assert [one.id for one in thread if one.status in ("done", "failed")] == [result.id]
        log = await self._desk.natsbus("dispatch", "log", self.job)
        assert log.count(f"attempt 1: {self.make.name} ") == 1 and self.model.requests.empty()
        return result

    async def _next_wake(self):
        (row,) = await self._sender.watch(PATIENCE)
        return await self._sender.read(row.id)


async def agents_of(desk, sender, presets, *allowances):
    """Let the sender start jobs in the desk's project, and start a dispatcher that finds the pinned clients."""
    agents = []
    variables = desk.spawning_variables()
    for preset in presets:
        terminal, leading_to_model = await desk.expect_worker(PRESETS[preset][0])
        agents.append(Agent(desk, sender, preset, terminal))
        variables |= leading_to_model
    await desk.natsbus("register", "shop", desk.folder)
    await desk.natsbus("dispatch", "allow", "shop", "--from", "alita", "--test", "test", *allowances)
    await desk.rig.cli("dispatch", "start", program=[SCRIPT], env=variables)
    return agents


@pytest.mark.parametrize("preset", PRESETS)
async def test_a_preset_asks_its_sender_and_edits_with_no_setup(desk, alita, preset):
    (agent,) = await agents_of(desk, alita, [preset])
    await agent.is_sent_a_job()
    request = agent.model.request.body
    if agent.make.name == "claude":
        assert preset.partition("-")[0] in request["model"]
    if agent.make.name == "codex":
        assert request["model"] == "gpt-5.5"  # The user's settings choose it.
        assert (request["reasoning"]["effort"] == "high") == preset.endswith("-high")

    await agent.asks_the_sender()
    await agent.writes_a_file(desk.folder)
    await agent.finishes()
    assert git(desk.folder, "status", "--porcelain", "--ignored") == f"?? {preset}.txt"


@pytest.mark.parametrize("preset", ONE_OF_EACH_CLIENT)
async def test_a_preset_asks_as_the_job_in_a_project_that_is_set_up(desk, alita, preset):
    (agent,) = await agents_of(desk, alita, [preset])
    await desk.natsbus("setup", agent.make.name, "--as", "shop/desk")
    await agent.is_sent_a_job()
    await agent.asks_the_sender()
    await agent.writes_a_file(desk.folder)
    await agent.finishes()


@pytest.mark.parametrize("preset", ONE_OF_EACH_CLIENT)
async def test_a_preset_still_works_in_a_project_that_is_set_up_for_http(desk, alita, preset):
    (agent,) = await agents_of(desk, alita, [preset])
    await desk.natsbus("setup", agent.make.name, "--http")
    await agent.is_sent_a_job()
    if agent.make.name == "claude":  # The others keep the project's entry, which has only the chat tools.
        await agent.asks_the_sender()
    await agent.writes_a_file(desk.folder)
    await agent.finishes()


@pytest.mark.parametrize(("preset", "pause"), [*((preset, 0) for preset in ONE_OF_EACH_CLIENT), ("opencode", 7200)])
async def test_a_preset_falls_back_to_the_next_model_at_a_limit(desk, alita, preset, pause):
    (agent,) = await agents_of(desk, alita, [preset])
    await desk.natsbus("dispatch", "model", "spare", "--", "cat", f"{preset}.txt")
    job = await alita.send("shop", "Work", type="request", job={"model": f"{preset},spare"})
    await agent.model.hears()
    agent.model.answers(agent.make.write(desk.folder / f"{preset}.txt"))
    reset = int(time.time()) + 7200

    async def refuse_every_try():
        while True:
            (await agent.model.requests.get()).step.set_result(Refusal(LIMIT, reset, pause))

    refusing = asyncio.create_task(refuse_every_try())
    (row,) = await alita.watch(3 * PATIENCE)  # OpenCode tries again for a minute.
    refusing.cancel()
    result = await alita.read(row.id)
    print(await desk.natsbus("dispatch", "log", job.id))
    assert (result.status, result.details["model"], result.details["attempts"]) == ("done", "spare", 1)
    assert result.summary.endswith("new")
    if preset == "codex" or pause:
        assert 0 <= limits.last_of(desk.rig.home, preset).resumes_at - reset <= 60


async def test_jobs_of_one_project_run_side_by_side_through_a_server_restart_each_once(desk, alita):
    commit(desk.folder, "README", "A shop\n")
    with desk.rig.home.config_file.open("a") as settings:
        settings.write(f"[dispatch]\nmax_jobs = {len(ONE_OF_EACH_CLIENT)}\n")
    agents = await agents_of(desk, alita, ONE_OF_EACH_CLIENT, "--worktree")
    for agent in agents:
        await agent.is_sent_a_job()

    await desk.rig.kill_server()
    for agent in agents:
        await agent.writes_a_file(desk.rig.home.path / "dispatch/worktrees" / agent.job)
        await agent.asks_the_sender()
    for agent in agents:
        result = await agent.finishes()
        file = f"{agent.preset}.txt"
        assert (result.details["changed"], result.details["worktree"]) == ([file], None)
        assert git(desk.folder, "show", f"{result.details['branch']}:{file}") == "new"
    assert git(desk.folder, "status", "--porcelain", "--ignored") == ""
