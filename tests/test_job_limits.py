"""A usage limit costs a job nothing: it goes on with its next model, or waits."""

import json
import random
import time
from datetime import datetime
from pathlib import Path

import pytest

from natsbus.clients.headless import Reading
from natsbus.core import times
from natsbus.core.errors import Refused
from natsbus.core.setback import Cause, Setback
from natsbus.runners.jobs import limits
from natsbus.runners.jobs.admission import JobOptions
from tests.landing import Shop
from tests.repositories import commit, git
from tests.rig import until
from tests.tasks import rows
from tests.yard import Yard

SAMPLES = Path(__file__).parent / "samples/headless"
CLIENTS = ("claude", "codex", "gemini", "opencode")


def read(client, output, seed=0):
    """The answer and the log of a client's output, which arrives in pieces of any size."""
    chance = random.Random(seed)
    reading = Reading(client)
    log = b""
    while True:
        size = chance.randint(1, 700)
        piece, output = output[:size], output[size:]
        reading, shown = reading.fed(piece)
        log += shown
        if not piece:
            return reading.answer, log.decode(errors="replace")


def lines(*values):
    return "\n".join(map(json.dumps, values)).encode()


@pytest.mark.parametrize("client", CLIENTS)
def test_what_a_real_client_printed_gives_its_closing_note_or_its_limit(client):
    for seed in range(5):
        answer, log = read(client, (SAMPLES / f"{client}-ok.jsonl").read_bytes(), seed)
        assert (answer.text, answer.limit, answer.has_begun) == ("That is all.\nAPPROVE", "", True)
        assert log.count("That is all.") == 1 and "{" not in log
        answer, log = read(client, (SAMPLES / f"{client}-limit.jsonl").read_bytes(), seed)
        assert answer.limit and answer.limit in log


@pytest.mark.parametrize("client", CLIENTS)
def test_no_line_of_another_shape_is_a_limit_or_a_crash(client):
    chance = random.Random(client)

    def spoiled(value):
        if chance.random() < 0.1:
            return chance.choice([None, 7, [], {}, [None], "hit your usage limit 429"])
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    sample = [json.loads(line) for line in (SAMPLES / f"{client}-ok.jsonl").read_text().splitlines()]
    for _ in range(100):
        answer, _ = read(client, lines({}, *map(spoiled, sample)) + b"\n\xff not JSON")
        assert isinstance(answer.text, str) and not answer.limit


def test_a_reset_is_taken_from_what_each_client_tells():
    rejected = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 1800000000}}
    assert read("claude", lines(rejected))[0].resumes_at == 1800000000
    failed = {"message": "You\u2019ve hit your usage limit. Try again at Jan 3rd, 2027 1:05 PM."}
    answer, _ = read("codex", lines({"type": "turn.failed", "error": failed}))
    assert datetime.fromtimestamp(answer.resumes_at) == datetime(2027, 1, 3, 13, 6)
    failed = {"message": "You have exhausted your capacity on this model. Your quota will reset after 1h0m5s."}
    answer, _ = read("gemini", lines({"type": "result", "error": failed}))
    assert answer.limit and 3500 < answer.resumes_at - time.time() < 3700


def test_a_list_of_models_is_checked():
    assert JobOptions.parse({"model": "Opus, codex,opus"}).model == "opus,codex"
    for typed in ("opus,", ",", "a b,c", ",".join("abcdefghi")):
        with pytest.raises(Refused):
            JobOptions.parse({"model": typed})


async def test_a_job_goes_on_in_its_worktree_with_the_next_model_and_later_jobs_skip_the_spent_one(yard):
    tries = yard.rig.cwd / "tries"
    git(yard.rig.cwd / "scillm", "init", "-q")
    commit(yard.rig.cwd / "scillm", "README", "A project\n")
    yard.set("allow", "scillm", "worktree", to=True)
    yard.set("models", "spent", to=["sh", "-c", f"echo spent >> {tries}; echo half > work; exit 75"])
    yard.set("models", "spare", to=["sh", "-c", "echo rest >> work; cat work"])
    await yard.start()
    await yard.send(model="spent,spare")
    result = await yard.wake()
    assert result.summary.endswith("half\nrest")
    assert (result.status, result.details["model"], result.details["attempts"]) == ("done", "spare", 1)

    await yard.stop()
    await yard.start()
    await yard.send(model="spent,spare")
    assert (await yard.wake()).details["model"] == "spare"
    assert tries.read_text() == "spent\n"


async def test_jobs_with_no_model_left_stall_as_limited_and_go_on_at_the_reset(yard):
    yard.set("models", "spent", to=["sh", "-c", "test -e ../paid || { echo 'No credit' >&2; exit 75; }"])
    await yard.start()
    sent = [await yard.send(model="spent"), await yard.send(model="spent")]

    async def waits():
        return [(wait.status, wait.reason, wait.resumes_at) for wait in (await yard.sender.waits()).waits]

    async def stalled(resumes_at):
        return await waits() == [("stalled", "limited", resumes_at)] * 2

    await until(lambda: stalled(None))
    assert all("spent: No credit" in row.summary for row in await yard.sender.watch(30))
    await yard.send(script="true")  # They hold up no other job.
    await yard.sender.close((await yard.wake()).id)

    await yard.stop()
    reset = int(time.time()) + 3600
    limits.take_out(yard.rig.home, "spent", Setback(Cause.LIMIT, "No credit", reset))
    await yard.start()
    await until(lambda: stalled(times.stamp(reset)))

    await yard.stop()
    (yard.rig.cwd / "paid").touch()
    limits.take_out(yard.rig.home, "spent", Setback(Cause.LIMIT, "No credit", time.time() + 3))
    await yard.start()
    for job in sent:
        assert await yard.tally(job) == ("done", 0, 1)


async def test_a_job_waits_for_its_reviewer_and_does_not_run_its_agent_again(yard):
    shop = Shop(yard)
    limits.take_out(yard.rig.home, "critic", Setback(Cause.LIMIT, "No credit", time.time() + 3600))
    await yard.start()
    sent = await shop.send("echo more >> a.txt", review="critic", onto="night")
    assert "critic: No credit" in (await yard.wake()).summary
    limits.put_back(yard.rig.home, "critic")
    await yard.send(script="true")  # Any mail makes the dispatcher look again.
    await yard.tally(sent.id)
    assert git(shop.root, "show", "night:a.txt") == "more"


async def test_a_stall_lasts_through_refused_tries_and_ends_when_the_model_answers(cold):
    cold.configure(stall_min=0.5 / 60)
    rig = await cold.up()
    yard = Yard(rig, await rig.bus("alita/work-hub"))
    rig.stack.push_async_callback(yard.stop)
    refusal = "echo >> ../tries; sleep 0.5; test -e ../paid || exit 75"
    yard.set("models", "spent", to=["sh", "-c", refusal])
    await yard.start()
    sent = [await yard.send(model="spent"), await yard.send(model="spent")]

    async def events():
        return {row.id for row in await rows(yard.sender) if row.reason == "limited"}

    async def both_stalled():
        return len(found := await events()) == 2 and found

    def tries():
        return len((rig.cwd / "tries").read_text())

    first = await until(both_stalled)
    enough = tries() + 3
    await until(lambda: tries() >= enough)
    assert await events() == first

    (rig.cwd / "paid").touch()
    for job in sent:
        assert await yard.tally(job) == ("done", 0, 1)
    assert limits.last_of(rig.home, "spent") is None
