"""A few seconds of the soak, and proof that its checker can fail."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.soak import cast
from benchmarks.soak.checker import check
from benchmarks.soak.evidence import Evidence
from benchmarks.soak.plan import Plan
from benchmarks.soak.run import Collector
from benchmarks.soak.stage import reserve_ports
from benchmarks.soak.stores import Mark, Store, Stored, connection, scan
from natsbus.home.surroundings import own_home
from natsbus.node import control
from natsbus.store.stream import write_subject
from tests.warm import without_warm_starts

ALITA, KAI, VERA, OTHER_ALITA = (cast.SESSIONS[number] for number in (0, 1, 2, 6))


def kinds(evidence):
    return {violation.kind for violation in check(evidence)}


@pytest.mark.long
@pytest.mark.timeout(480)
async def test_the_soak_passes_and_its_checker_finds_what_is_planted_in_the_store(tmp_path, pytestconfig, request):
    folder = tmp_path / "soak"
    homes = [own_home(folder / f"{host}-home") for host in cast.HOSTS]
    command = [sys.executable, "-m", "benchmarks.soak", "--seed", "1", "--seconds", "12", "--keep", folder]
    command += ["--wake-bound", "60"]  # Other tests load the machine.
    variables = without_warm_starts(os.environ)  # it measures its nodes' memory
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, env=variables, stdout=subprocess.PIPE, text=True) as soak:
        try:
            report, _ = soak.communicate(timeout=400)
        finally:
            soak.terminate()
    assert soak.returncode == 0 and report.endswith("passed\n"), report
    for word in (
        "kill server",
        "kill node",
        "kill listener",
        "pause server",
        "cut link",
        "kill executor",
        "memory",
        "consumers",
    ):
        assert word in report
    assert not any(map(control.down, homes)), "it left a node or a server running"

    for home in homes:
        request.addfinalizer(lambda home=home: control.down(home))
        await asyncio.to_thread(control.up, home, print)
    evidence = await Collector(folder).collect()
    assert not check(evidence)
    assert {send["type"] for send in evidence.mail.values()} >= {"info", "chat", "question", "request", "response"}
    async with connection(folder, cast.HUB) as client:
        js = client.jetstream(timeout=60)
        mail = await scan(client, f"BUS_{cast.HUB}")
        own = [message for message in mail if message.subject.split(".")[3] == cast.HUB]
        planted = json.dumps(wait_for("planted")).encode()
        await js.publish(write_subject("$KV.bus_waits.laptop.open.alita.s00.t-planted"), planted)
        await js.delete_msg(f"BUS_{cast.HUB}", own[0].seq)
        await js.publish(write_subject(own[-1].subject), own[-1].data)
    assert kinds(await Collector(folder).collect()) >= {"wait without its message", "lost", "doubled"}


MORTAL = f"{cast.MORTAL_AGENT}@{cast.HUB}/m0"


def wait_for(id):
    return {"task_id": f"t-{id}", "delegator": ALITA, "description": "work", "rounds": [{"id": id}]}


class Story:
    """A small run without fault: two notices, a task with its result, a post, and a send that failed."""

    def __init__(self):
        self.events = []
        self.waits = []
        self.marks = {}
        self.stores = {host: Store([], self.waits, self.marks) for host in cast.HOSTS}
        self.now = 100
        self.note("born", life="first.0", sessions=cast.SESSIONS)
        self.note("listening", life="first.0")
        self.send("a", KAI, "info")
        self.send("b", KAI, "info")
        self.delegate("c")
        self.note("send", session=ALITA, text="failed", to=KAI, type="info", wakes=False)
        self.wake = self.note("wake", session=KAI, life="first.0", ids=["c"])
        self.look = self.finish(KAI, "abc")
        self.answer("r", "c")
        self.send("p", cast.channel_of(ALITA), "chat")
        for member in cast.addressees(ALITA, cast.channel_of(ALITA)):
            self.note("wake", session=member, life="first.0", ids=["p"])
            self.finish(member, "p")
        self.gauges("memory", [40, 45, 41, 90, 44, 46, 43, 90, 47])

    def note(self, event, **fields):
        self.now += 0.01
        self.events.append({"event": event, "at": self.now, **fields})
        return self.events[-1]

    def store(self, id, to, text, **fields):
        self.now += 0.01
        for store in self.stores.values():
            store.mail.append(Stored(id, to, text, self.now, **fields))

    def send(self, id, to, type, sender=ALITA, task=None, parent=None, **about_task):
        self.note("send", session=sender, text=id.upper(), to=to, type=type, wakes=type != "info", **about_task)
        self.store(id, to, id.upper(), type=type, task=task, parent=parent)
        self.note("sent", text=id.upper(), task=task)

    def delegate(self, id, to=KAI, **about_task):
        self.send(id, to, "request", task=f"t-{id}", **about_task)
        self.waits.append(wait_for(id))

    def end(self, delegation, **ending):
        (wait,) = (wait for wait in self.waits if wait["task_id"] == f"t-{delegation}")
        wait.update(state="closed", ending=ending)
        self.marks[delegation] = Mark(self.now, ending["status"])

    def report(self, id, delegation):
        self.send(id, ALITA, "response", sender=KAI, task=f"t-{delegation}", parent=delegation, result="done")

    def answer(self, id, delegation):
        self.report(id, delegation)
        self.deliver(ALITA, id)
        self.end(delegation, status="done", result_id=id)

    def stall(self, id, delegation):
        self.store(id, ALITA, None, type="event", task=f"t-{delegation}", status="stalled", reason="gone")

    def ask(self, id, delegation):
        self.send(id, ALITA, "question", sender=KAI, task=f"t-{delegation}", parent=delegation)

    def close_unseen(self, id, **fields):
        self.now += 0.01
        self.marks[id] = Mark(self.now, **fields)

    def cancel(self, delegation):
        self.note("withdraw", task=f"t-{delegation}")
        self.note("cancelled", task=f"t-{delegation}")
        self.end(delegation, status="cancelled")

    def deliver(self, session, id):
        self.note("wake", session=session, life="first.0", ids=[id])
        self.finish(session, id)

    def show(self, session, ids):
        return self.note("look", session=session, began=self.now, ids=list(ids))

    def finish(self, session, ids):
        look = self.show(session, ids)
        for id in ids:
            self.note("closed", session=session, id=id)
        return look

    def gauges(self, what, values):
        self.events = [event for event in self.events if event["event"] != "gauge"]
        for value in values:
            self.note("gauge", of="mini server" if what == "consumers" else "mini node", pid=1, what=what, value=value)

    def wake_again(self, id, killed):
        """By a second listener, which was started before anything was closed."""
        self.note("born", life="second.0", sessions=[], at=0)
        if killed:
            self.note("killed", life="first.0")
        self.note("wake", session=KAI, life="second.0", ids=[id])

    def forget(self, **fields):
        self.events = [event for event in self.events if not fields.items() <= event.items()]

    @property
    def mail(self):
        return self.stores[cast.LEAF].mail

    def kinds(self, **plan):
        return kinds(Evidence(Plan(**plan), self.events, self.stores))


def done_by_two(story):
    story.send("s", cast.owner(KAI), "info")
    for session in cast.addressees(ALITA, cast.owner(KAI))[:2]:
        story.show(session, "s")
    for session in cast.addressees(ALITA, cast.owner(KAI))[:2]:
        story.note("closed", session=session, id="s")


def wake_after_close(story):
    story.note("killed", life="first.0")
    story.note("born", life="second.0", sessions=[])
    story.note("wake", session=KAI, life="second.0", ids=["p"])


def wake_after(story, seconds, down=None):
    """A question crosses the link at once, and wakes its recipient after a time in which one part may be down."""
    story.send("q", KAI, "question")
    if down:
        story.note("fault", kind="pause", part=down)
    story.now += seconds
    story.note("mended", part=down)
    story.deliver(KAI, "q")


def cross_late(story):
    wake_after(story, 11)
    story.mail[-1] = story.mail[-1]._replace(at=story.now - 0.1)


def stall_after_death(story, seconds):
    story.delegate("d", MORTAL)
    story.note("died", session=MORTAL, for_good=True)
    story.now += seconds
    story.stall("e", "d")
    story.deliver(ALITA, "e")
    story.cancel("d")


def take_back(story, tell, because=None):
    """The bus closes a stall or a question unseen, and the task ends later."""
    story.delegate("d", MORTAL)
    tell(story, "e", "d")
    if because:
        because(story)
    story.close_unseen("e")
    if "ending" not in story.waits[-1]:
        story.answer("f", "d")


def overrule(story, refused):
    story.report("s", "c")
    story.close_unseen("s", overruled=True)
    if refused:
        story.forget(event="sent", text="S")


def wake_for_an_overruled_result(story):
    overrule(story, refused=False)
    story.deliver(ALITA, "s")


def differ_in_the_copy(story):
    story.stores[cast.LEAF] = story.stores[cast.LEAF]._replace(waits=[wait_for("c")])


def deliver_before_the_earlier_is_done(story):
    story.delegate("d", MORTAL)
    story.delegate("e", MORTAL, after=["t-d"])
    story.answer("f", "d")
    story.answer("g", "e")


def wake_before_the_last_of_a_group(story):
    story.delegate("d", MORTAL, group="both")
    story.delegate("e", MORTAL, group="both")
    story.answer("f", "d")
    story.answer("g", "e")


def lose_tail(story, copied):
    """The hub loses its newest message, and does not get it back."""
    story.send("t", KAI, "info")
    story.note("tail", host=cast.HUB, messages=[{"id": "t", "text": "T", "task": None}])
    story.stores[cast.HUB] = story.stores[cast.HUB]._replace(missing=frozenset("t"))
    if copied:
        story.finish(KAI, "t")
    else:
        story.mail.pop()


def show_again_after_its_reply_is_lost(story, killed_at):
    reply = {"id": "t", "text": "T", "task": None, "parent": "b"}
    story.note("tail", host=cast.LEAF, messages=[reply], killed_at=killed_at)
    story.finish(KAI, "b")


PLANTED = [
    ("closed message back", lambda story: show_again_after_its_reply_is_lost(story, killed_at=story.now)),
    ("lost", lambda story: lose_tail(story, copied=True)),
    ("late wake", lambda story: wake_after(story, 11)),
    ("late wake", lambda story: wake_after(story, 11, down="laptop server")),  # which it no longer needs
    ("late wake", cross_late),
    ("late wake", lambda story: stall_after_death(story, 13)),
    ("released early", deliver_before_the_earlier_is_done),
    ("needless wake", wake_before_the_last_of_a_group),
    ("doubled", lambda story: story.answer("s", "c")),
    ("not withdrawn", lambda story: story.marks.clear()),
    ("not withdrawn", lambda story: story.marks.update(c=Mark(story.now, "cancelled"))),
    ("lost", lambda story: overrule(story, refused=False)),
    ("needless wake", wake_for_an_overruled_result),
    ("wrong wait", differ_in_the_copy),
    ("wrong wait", lambda story: story.waits[0]["rounds"].clear()),
    ("wrong wait", lambda story: story.waits[0].update(owed=[{"kind": "tell"}])),
    ("wrong wait", lambda story: story.end("c", status="done", result_id="a")),
    ("left open", lambda story: story.look.update(last=True)),
    ("wrong wait", lambda story: story.end("c", status="failed", result_id="r")),
    ("lost", lambda story: story.mail.pop(0)),
    ("lost", lambda story: story.note("sent", text="failed")),
    ("lost", lambda story: story.look["ids"].remove("b")),
    ("lost", lambda story: story.forget(event="closed", id="b")),
    ("lost", lambda story: story.forget(event="look", session=VERA)),
    ("doubled", lambda story: story.mail.insert(0, story.mail[0])),
    ("doubled", lambda story: story.look["ids"].append("c")),
    ("doubled", done_by_two),
    ("invented", lambda story: [store.mail.append(Stored("x", KAI, "X")) for store in story.stores.values()]),
    ("invented", lambda story: story.note("read", session=KAI, began=0, id="a", text="B")),
    ("reordered", lambda story: story.mail.insert(0, story.mail.pop(1))),
    ("reordered", lambda story: story.look["ids"].reverse()),
    ("reordered", lambda story: story.events.insert(0, story.look | {"ids": ["b"]})),
    ("wrong addressee", lambda story: story.mail.insert(0, story.mail.pop(0)._replace(to=VERA))),
    ("wrong addressee", lambda story: story.show(VERA, "a").update(began=0)),
    ("wrong addressee", lambda story: story.note("wake", session=OTHER_ALITA, life="first.0", ids=["p"])),
    ("missing wake", lambda story: story.events.remove(story.wake)),
    ("missing wake", lambda story: story.forget(event="wake", session=VERA)),
    ("needless wake", lambda story: story.wake["ids"].append("a")),
    ("doubled wake", lambda story: story.wake_again("p", killed=False)),
    ("doubled wake", lambda story: story.wake_again("c", killed=True)),  # it was not the last of its listener
    ("closed message back", lambda story: story.show(KAI, "b")),
    ("closed message back", lambda story: story.show(VERA, "p")),
    ("closed message back", wake_after_close),
    ("wait without its message", lambda story: story.waits.append(wait_for("x"))),
    ("wrong wait", lambda story: story.waits.clear()),
    ("wrong wait", lambda story: story.waits[0].pop("state")),
    ("growth", lambda story: story.gauges("memory", range(40, 100))),
    ("growth", lambda story: story.gauges("descriptors", range(10, 40))),
    ("growth", lambda story: story.gauges("consumers", range(30, 90))),
    ("crash", lambda story: story.note("crash", who="mini node", words="Traceback")),
]


@pytest.mark.parametrize(("kind", "plant"), PLANTED, ids=[kind for kind, _ in PLANTED])
def test_the_checker_finds_a_planted_fault(kind, plant):
    story = Story()
    assert story.kinds() == set()
    plant(story)
    assert story.kinds() == {kind}


def test_the_checker_finds_a_task_that_neither_ends_nor_wakes_its_delegator():
    story = Story()
    story.delegate("d", MORTAL)
    story.note("died", session=MORTAL, for_good=True)
    assert story.kinds() == {"dropped task", "wrong wait"}
    story.stall("e", "d")
    assert "dropped task" in story.kinds(), "a stall that wakes nobody is not enough"
    story.deliver(ALITA, "e")
    assert story.kinds() == {"wrong wait"}
    story.note("read", session=MORTAL, began=story.now, id="d", text="D")
    assert "dropped task" in story.kinds(), "nor is a stall from which the task has recovered"


def test_the_checker_finds_a_task_that_stays_held_after_the_earlier_is_done():
    story = Story()
    story.note("send", session=ALITA, text="held", to=KAI, type="request", wakes=True, after=["t-c"])
    story.note("sent", text="held", task="t-held")
    story.waits.append(wait_for("held"))
    assert story.kinds() == {"dropped task", "wrong wait"}


@pytest.mark.parametrize(
    ("tell", "because"),
    [
        (Story.ask, lambda story: story.cancel("d")),
        (Story.ask, lambda story: story.answer("f", "d")),
        (Story.stall, lambda story: story.answer("f", "d")),
        (Story.stall, lambda story: story.note("arrived", session=MORTAL)),
        (Story.stall, lambda story: story.note("read", session=MORTAL, began=story.now, id="d", text="D")),
    ],
)
def test_the_checker_lets_the_bus_close_only_what_is_no_longer_true(tell, because):
    for reason, expected in ((because, set()), (None, {"lost", "missing wake"})):
        story = Story()
        take_back(story, tell, reason)
        assert story.kinds() == expected


def test_the_checker_lets_a_result_be_overruled_only_if_its_round_has_ended():
    story = Story()
    overrule(story, refused=True)
    assert story.kinds() == set()
    story.delegate("d", MORTAL)
    story.report("e", "d")
    story.close_unseen("e", overruled=True)
    story.finish(ALITA, "e")
    assert "lost" in story.kinds()
    story.cancel("d")
    assert story.kinds() == set()


def test_the_checker_allows_a_wake_its_bound_and_the_outages_of_its_parts():
    for wait_for_it in (
        lambda story: wake_after(story, 9),
        lambda story: wake_after(story, 100, down="mini server"),
        lambda story: wake_after(story, 100, down="first"),  # its listener
        lambda story: stall_after_death(story, 11),
    ):
        story = Story()
        wait_for_it(story)
        assert story.kinds() == set()


def test_the_checker_allows_the_loss_of_what_lay_only_in_a_lost_tail():
    story = Story()
    lose_tail(story, copied=False)
    show_again_after_its_reply_is_lost(story, killed_at=story.look["at"])
    assert story.kinds() == set()


def test_the_checker_expects_no_ending_of_a_lost_delegation_unless_it_has_a_record():
    story = Story()
    story.note("send", session=ALITA, text="T", to=KAI, type="request", wakes=True)
    story.note("sent", text="T", task="t-t")
    story.note("tail", host=cast.HUB, messages=[{"id": "t", "text": "T", "task": "t-t"}])
    assert story.kinds() == set()
    story.waits.append(wait_for("t"))
    assert story.kinds() == {"dropped task", "wrong wait"}


def test_the_checker_allows_the_loss_of_a_text_whose_id_was_used_again():
    story = Story()
    story.note("send", session=KAI, text="first", to=ALITA, type="response", wakes=True, result="done")
    story.note("sent", text="first")
    assert story.kinds() == {"lost"}
    story.note("tail", host=cast.HUB, messages=[{"id": "r", "text": "first", "task": "t-c"}], killed_at=story.now)
    assert story.kinds() == set()


def test_the_checker_expects_no_verdict_on_a_delegation_that_retention_may_have_removed():
    story = Story()
    story.marks["c"] = Mark(story.now - 70, "closed")
    assert story.kinds(retention_sec=60) == set()
    assert story.kinds(retention_sec=90) == {"not withdrawn"}


def test_the_checker_allows_one_more_wake_for_each_time_that_a_message_was_lost():
    story = Story()
    story.note("tail", host=cast.host_of(KAI), messages=[{"id": "c", "text": "C", "task": "t-c"}], killed_at=story.now)
    story.wake_again("c", killed=False)
    assert story.kinds() == set()
    story.wake_again("c", killed=False)
    assert story.kinds() == {"doubled wake"}


def test_the_checker_allows_only_its_senders_host_to_hold_a_lost_message_late():
    for host, expected in ((cast.HUB, set()), (cast.LEAF, {"reordered"})):
        story = Story()
        story.note("tail", host=host, messages=[{"id": "a", "text": "A", "task": None}], killed_at=story.now)
        mail = story.stores[host].mail
        mail.append(mail.pop(0))
        assert story.kinds() == expected


def test_the_checker_allows_a_lost_post_to_be_unread_again_on_that_host_alone():
    story = Story()
    story.note("tail", host=cast.host_of(VERA), messages=[{"id": "p", "text": "P", "task": None}], killed_at=story.now)
    story.show(VERA, "p")
    assert story.kinds() == set()
    story.show(KAI, "p")
    assert story.kinds() == {"closed message back"}


def test_the_checker_asks_no_more_than_is_promised():
    story = Story()
    story.wake_again("p", killed=True)
    story.events.remove(story.wake)
    story.note("read", session=KAI, began=0, id="c", text="C")  # before its wake
    story.show(KAI, "b")["began"] = story.look["at"]  # while it was being closed
    for store in story.stores.values():  # the send that failed was stored after all, and late
        store.mail.append(Stored("f", KAI, "failed"))
    assert story.kinds() == {"lost"}
    story.finish(KAI, "f")
    assert story.kinds() == set()


def test_the_checker_imports_nothing_from_natsbus(pytestconfig):
    modules = ", ".join(f"benchmarks.soak.{name}" for name in ("checker", "evidence", "history", "stores"))
    program = f"import sys, {modules}; sys.exit('natsbus' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)


def test_soaks_side_by_side_share_no_port():
    with ExitStack() as stack:
        assert not set(reserve_ports(stack)) & set(reserve_ports(stack))
