"""Counting tokens. `real_clients/test_tokens.py` checks that the real clients write lines of these shapes."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.bus.tasks import usage
from natsbus.clients.headless import Reading
from natsbus.clients.usage import formats
from natsbus.clients.usage.sessions import Calls
from natsbus.core import records, times
from natsbus.core.client_registry import ClientRecord, Process
from natsbus.core.usage import Call, Held, Usage, by_model, shares
from tests.rig import SAMPLES
from tests.tasks import delegate

AT = "2030-01-31T17:00:00.000Z"
CODEX = {"input_tokens": 130, "cached_input_tokens": 100, "output_tokens": 7}


def claudes(call_id, output=7):
    counts = {"input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}
    message = {"id": call_id, "model": "m", "usage": counts | {"output_tokens": output}}
    return json.dumps({"timestamp": AT, "message": message}) + "\n"


@pytest.mark.parametrize(
    ("client", "line"),
    [
        ("claude", json.loads(claudes("a"))),
        ("codex", {"type": "token_usage_record", "payload": {"response_id": "a", "model": "m", "usage": CODEX}}),
        ("gemini", {"id": "a", "model": "m", "tokens": {"input": 130, "cached": 100, "output": 4, "total": 137}}),
    ],
)
def test_each_clients_transcript_gives_counts_that_do_not_overlap(client, line):
    good = json.dumps(line | {"timestamp": AT}).encode()
    lines = [good[:-9], b'["usage", "tokens", "token_usage_record"]', good.replace(b"100", b"1e999"), good]
    assert formats.in_transcript(client, lines) == [Call("a", times.unstamp(AT), Usage("m", 30, 100, 7))]


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "opencode"])
def test_a_headless_clients_output_gives_its_tokens_and_money_only_if_it_has_that(client):
    reading, _ = Reading(client).fed((SAMPLES / f"headless/{client}-ok.jsonl").read_bytes())
    (used,) = Reading.load(json.loads(json.dumps(records.dump(reading)))).answer.usage  # as through an upgrade
    assert used.cached > used.input > used.output > 0
    assert (used.cost_usd is not None) == (client == "claude")


def test_the_owners_own_command_may_tell_its_tokens():
    line = 'natsbus-tokens: {"model": "m", "input": 30, "output": 7}'
    assert formats.in_own_output(f"{line.replace('30', '1')}\n{line}\nbye") == [Usage("m", 30, 0, 7)]
    assert [formats.in_own_output(text) for text in ("", line[:-1], f"see {line}", line[16:])] == [[]] * 4


def test_a_call_counts_once_whatever_lines_it_has_and_so_does_a_subagents(tmp_path):
    transcript = tmp_path / "talk.jsonl"
    calls = Calls(ClientRecord("kai/x", "kai/x", "", Process(1, 1), 0, "claude", transcript=str(transcript)))
    assert calls.new() == []
    text = claudes("a", 1) + claudes("a", 7) + claudes("a", 7) + claudes("b")
    transcript.write_text(text[:-5])
    first = calls.new()
    transcript.write_text(text)
    (tmp_path / "talk/subagents").mkdir(parents=True)
    (tmp_path / "talk/subagents/one.jsonl").write_text(claudes("c"))
    assert by_model(call.usage for call in [*first, *calls.new(), *calls.new()]) == (Usage("m", 90, 300, 21),)


@given(st.tuples(*[st.integers(0, 10**9)] * 3), st.integers(1, 9))
def test_the_shares_of_tasks_that_were_held_together_add_up(counts, task_count):
    held = [Held(f"t-{number}", 0, 1, 0) for number in range(task_count)]
    parts = shares(Call("a", 2, Usage("m", *counts)), held)
    assert by_model(parts.values())[0][1:5] == (*counts, None)
    assert parts[held[0]].shared_with == tuple(one.task_id for one in held[1:])


def test_a_call_counts_for_the_tasks_in_hand_and_else_for_one_that_is_being_fetched_or_left():
    held = [Held("a", 1000, 1010, 1100), Held("b", 0, 1050, 1110), Held("never read", 1120, 0, 0)]
    expected = {999: [], 1005: ["a"], 1020: ["a"], 1060: ["a", "b"], 1105: ["b"], 1115: ["b"], 1130: ["never read"]}
    for at, task_ids in (expected | {1200: []}).items():
        assert [one.task_id for one in shares(Call("x", at, Usage("m", 1)), held)] == task_ids


async def test_tasks_that_a_session_held_together_share_its_tokens_and_say_so(alita, kai, kai2):
    host = kai.session.host
    own, claimed, others = [await delegate(alita, to) for to in (kai, "kai", kai2)]
    calls = []
    for bus, task in ((kai, own), (kai, claimed), (kai2, others)):
        await bus.read(task.id)
        calls.append(Call(task.id, time.time(), Usage("m", 100, 10, 2)))
    await kai.reply(claimed.id, "Done.")
    await usage.count(host, kai.session.me, calls[:2])
    await usage.count(host, kai.session.me, calls[:2])  # as after an outage
    await usage.count(host, kai.session.me, calls, again=True)  # as after the node's restart

    report = await alita.report()
    items = {item.task_id: item for item in report.open + report.done}
    assert (items[own.task_id].tokens.input, items[own.task_id].shared_with) == (200, [claimed.task_id])
    assert (items[claimed.task_id].tokens.input, items[others.task_id].tokens) == (100, None)
    assert report.tokens["m"].model_dump() == {"input": 300, "cached": 30, "output": 6, "cost_usd": None}
