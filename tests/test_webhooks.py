"""Webhooks and the task monitor, against receivers on loopback."""

import asyncio
import hashlib
import hmac
import json
import time
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from natsbus.home import projects
from natsbus.outbound import signing
from natsbus.runners.jobs import config
from natsbus.runners.jobs.files import DispatchFiles
from tests.rig import SAMPLES, free_port, until


class Receiver:
    """It answers with each of `statuses` in turn, then with 204. None stands for no answer at all."""

    def __init__(self, *statuses):
        self.statuses, self.calls, self.writers = list(statuses), [], []
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/t0ken"

    async def answer(self, reader, writer):
        self.writers.append(writer)
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        headers = {name.lower(): value for name, value in (text.split(": ", 1) for text in lines)}
        self.calls.append((request.split()[1], headers, await reader.readexactly(int(headers["content-length"]))))
        if status := self.statuses.pop(0) if self.statuses else 204:
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            writer.close()

    @property
    def bodies(self):
        return [json.loads(body) for _, _, body in self.calls]

    @property
    def events(self):
        return [(body["event"], body["data"].get("status") or body["data"]["summary"]) for body in self.bodies]


@pytest.fixture
def listen(rig):
    async def listening(*statuses):
        receiver = Receiver(*statuses)
        server = await asyncio.start_server(receiver.answer, "127.0.0.1", receiver.port)
        rig.stack.callback(lambda: [closable.close() for closable in (server, *receiver.writers)])
        return receiver

    return listening


async def test_events_are_signed_retried_and_in_order_beside_a_webhook_that_hangs(rig, alita, kai, listen):
    await alita.send("kai", "before there was a webhook")
    hanging, flaky, picky = await listen(None), await listen(503, 204, 400), await listen()
    await rig.cli("webhook", "add", hanging.url)
    added = await rig.json("webhook", "add", "--url", flaky.url)
    secret = added["secret"]
    await rig.cli("triage", "webhook-add", "--url", picky.url, "--events", "job_failed, Message-Acked")

    sent = await alita.send(kai.address, "work", type="request")
    for status in ("in_progress", "in_progress", "needs_verification"):
        await kai.update_status(sent.id, status)
    await kai.update_status(sent.id, "failed", "no time")
    await until(lambda: len(flaky.calls) == 8 and len(picky.calls) == 2)
    assert flaky.events == [
        *[("message_sent", "work")] * 2,
        *(("status_changed", status) for status in ("in_progress", "needs_verification")),
        ("message_sent", "failed: no time"),
        ("status_changed", "failed"),
        ("job_failed", "failed"),
        ("message_acked", "work"),
    ]
    assert picky.events == [("job_failed", "failed"), ("message_acked", "work")]
    assert "no time" in picky.bodies[0]["data"]["reason"]
    assert flaky.bodies[0] == flaky.bodies[1] and len({body["id"] for body in flaky.bodies}) == 7
    for _, headers, body in flaky.calls:
        assert headers["x-natsbus-signature"] == "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        assert Webhook(added["standard_secret"]).verify(body, headers)["id"] == headers["webhook-id"]
    log = rig.files.node_log.read_text()
    assert "HTTP 400" in log and "t0ken" not in log and secret not in log

    # What a webhook has not taken waits for it across a restart, and one that is removed hears no more.
    await rig.cli("triage", "webhook-remove", "--url", flaky.url)
    assert [one["url"] for one in (await rig.json("webhook", "list"))["webhooks"]] == [hanging.url, picky.url]
    await rig.down()
    await rig.up()
    await alita.send("kai", "after the restart")
    await until(lambda: ("message_sent", "after the restart") in hanging.events)
    assert hanging.events[:-1] == flaky.events
    assert len(picky.calls) == 2


def test_a_standard_receiver_refuses_a_replay_whether_or_not_its_time_is_renewed():
    receiver = Webhook(signing.standard_secret("s3cret"))
    body = b'{"id": "e1"}'
    fresh = signing.signed_headers("s3cret", "e1", body, time.time())
    overheard = signing.signed_headers("s3cret", "e1", body, time.time() - 600)
    assert receiver.verify(body, fresh) == {"id": "e1"}
    for replay in (overheard, overheard | {"webhook-timestamp": fresh["webhook-timestamp"]}):
        with pytest.raises(WebhookVerificationError):
            receiver.verify(body, replay)


async def test_an_import_is_no_event_but_closing_its_mail_is(rig, kai, listen):
    receiver = await listen()
    await rig.cli("triage", "webhook-add", "--url", receiver.url)
    assert (await rig.json("import", SAMPLES / "agent-team-os"))["filed"] == 1
    await kai.close("msg-typed-by-hand")
    await until(lambda: ("message_acked", "Draft is ready.") in receiver.events)
    assert len(receiver.events) == 1


async def test_the_task_monitor_is_told_and_its_silence_stops_nothing(rig, alita, listen):
    monitor = await listen(*[204] * 5, *[None] * 20)
    projects.register(rig.home, "scillm", rig.cwd)
    config.put(rig.home, ("allow", "scillm"), lambda _: {"from": ["alita"]})
    config.put(rig.home, ("models", "sonnet"), lambda _: ["true"])
    await rig.cli("dispatch", "start", env={"TASK_MONITOR_API_URL": f"{monitor.url}/"})

    job = (await alita.send("scillm", "tidy up", type="request")).id
    await until(lambda: len(monitor.calls) == 5)
    task, *states = monitor.bodies
    state_file = Path(task.pop("state_file"))
    assert task == {"name": f"job-{job}", "total": 4, "description": "tidy up", "project": "scillm"}
    assert [path for path, _, _ in monitor.calls] == ["/t0ken/tasks", *[f"/t0ken/tasks/job-{job}/state"] * 4]
    steps = [(state["completed"], state["status"]) for state in states]
    assert steps == [(0, "pending"), (1, "dispatched"), (2, "in_progress"), (4, "done")]
    assert json.loads(state_file.read_text()) == states[-1]
    assert states[-1].keys() == {"completed", "total", "status", "current_item", "stats"}

    await alita.watch(30)
    job = (await alita.send("scillm", "tidy again", type="request")).id
    assert (await alita.watch(30))[0].summary.startswith("done")
    await until(lambda: json.loads(DispatchFiles(rig.home).state_file(job).read_text())["completed"] == 4)
