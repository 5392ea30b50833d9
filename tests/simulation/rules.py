"""The promises that every history must keep. They judge by what was stored and by what the faces show."""

import json
import re
from collections import Counter

from natsbus import Bus
from natsbus.bus import attention
from natsbus.bus.session import Session
from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.mark import Mark
from natsbus.core.presence import Presence
from natsbus.core.setback import Setback
from natsbus.core.task import Task
from natsbus.runners.jobs import overview
from tests.simulation.world import HUB, STALL_SEC


class Broken(Exception):
    def __init__(self, rule, detail):
        super().__init__(rule, detail)
        self.rule = rule


def require(holds, rule, detail=""):
    if not holds:
        raise Broken(rule, detail)


class Rules:
    def __init__(self, world, commands):
        self.tasks = {}
        """Each task as its judge last wrote it."""
        self._delivered = set()
        self._done_there = set()
        """The tasks that their executors' hosts have seen done, whatever their judges make of that."""
        self._results = set()
        self._present = {}
        """For each task, the delegations that its present executor was given."""
        self._world = world
        self._commands = commands
        for machine in world.machines.values():
            machine.logs["bus_waits"].on_write = self._watching(machine, self._on_task)
            machine.logs["bus_marks"].on_write = self._watching(machine, self._on_mark)

    def _watching(self, machine, check):
        def on_write(stored):
            if stored.subject.split(".")[2] == machine.name:
                self._world.tell(lambda: f"    {stored.subject[8:]} {stored.data.decode()}")
                check(machine, stored)

        return on_write

    def _on_mark(self, machine, stored):
        mark = json.loads(stored.data)
        if mark.get("verdict") == "done":
            self._done_there |= {one.task_id for one in machine.mail if stored.subject.endswith(f".{one.id}")}
        if ".shop._all." in stored.subject and machine.dispatches and "claimed_by" in mark:
            require(mark.get("runner"), "a job belongs to its dispatcher", f"{mark['claimed_by']} has claimed it")

    def _on_task(self, machine, stored):
        after = Task.load(json.loads(stored.data))
        before = self.tasks.get(after.task_id, after)
        self.tasks[after.task_id] = after
        self._note_round(machine, before, after)
        require(after.state != "closed" or after.ending, "a closed wait has an ending", after.task_id)
        if after.message_id != before.message_id:  # It has gone to somebody else, or its id is used again.
            before = before._replace(ending=None, rearmed=None, held=False)
        require(not before.ending or after.ending in (None, before.ending), "a task has one result", after.task_id)
        if after.status == "cancelled":
            require(after.message_id not in self._delivered, "delivered work is never cancelled", after.task_id)
        if before.held and not after.held and not after.ending:
            were_done = all(one.task_id in self._delivered | self._done_there for one in after.after)
            require(were_done, "a held task waits for the earlier ones", after.task_id)
        if after.result_id and not before.ending and before.rearmed != after.ending:
            self._on_result(machine, before, after)
        if after.rearms > before.rearms or after.closed_at > before.closed_at:  # It may be on a further result.
            self._results |= set(after.heard) - set(before.heard)
        if after.status == "done":
            self._delivered |= {after.message_id, after.task_id}

    def _note_round(self, machine, before, after):
        present = self._present.setdefault(after.task_id, set())
        if after.message_id not in present:
            delegation = next((one for one in machine.mail if one.id == after.message_id), None)
            is_follow_up = delegation and not delegation.delegator and before.delegated_to == after.delegated_to
            if before.ending or not is_follow_up:
                present.clear()
            present.add(after.message_id)

    def _on_result(self, machine, before, after):
        self._results.add(after.result_id)
        result = machine.logs["mail"].last(f"mail.*.*.*.*.{after.result_id}")
        require(result, "a task that is done has its result", after.task_id)
        text = json.loads(result.data)["summary"]
        said = self._commands.said[re.findall(r"<\d+>", text)[-1]]
        require(said.ends_task, "a task ends only by an act that is meant to end it", text)
        require(said.round in ("", *self._present[after.task_id]), "a replaced executor changes nothing", text)

    def at_rest(self):
        """With all links up, every call ended and nothing left to do."""
        for _, sent in self._commands.sent:
            require(sent.task_id in self.tasks, "a task that was sent has a record", sent.task_id)
        for machine in self._world.machines.values():
            self._world.run(self._faces_agree(machine))
            self._mail_is_true(machine)
            self._is_tried_again(machine)
            left = [Task.load(json.loads(one.data)) for one in machine.logs["bus_waits"].matching("$KV.*.*.open.>")]
            require(not any(self.tasks[one.task_id].finished for one in left), "finished tasks are shelved", left)
        for task in self.tasks.values():
            require(not task.owed, "every effect is carried out", task.task_id)
            if not task.ending:
                self._somebody_can_act(task)

    def without_the_judge(self, machine):
        """The hub has slept for long. What its tasks need on this host, the owner must be told here."""
        rule = "the host that is awake carries on"
        _, host = machine.process("node")
        told = {need.task_id for need in self._world.run(attention.everything(host)) if need.notifies}
        for copy in self._world.run(host.tasks.under_way()):
            task = self._world.run(host.judge.standing(copy))
            if copy.answer_to.host or not (host.site.holds(copy.box) and host.site.holds(task.box)):
                continue
            if task.held and task.released_on:
                earlier = [self._world.run(host.tasks.find(task.answer_to, one.task_id)) for one in task.after]
                all_done = all(one and self._counts_as_done(host, one) for one in earlier)
                has_text = self._world.run(host.mail.held(task.message_id, task.box, HUB))
                require(not (all_done and has_text), rule, f"{task.task_id} is held")
            has_come = any(one.id == task.message_id for one in machine.mail)
            is_its_turn = has_come and not (task.ending or task.rounds[-1].ending or task.held or task.rearmed)
            if is_its_turn and self._is_left_lying(task):
                require(task.task_id in told, rule, f"nobody is told of {task.task_id}")

    def _counts_as_done(self, host, copy):
        """Of a task that has moved to a third host, it takes the judge's word."""
        task = self._world.run(host.judge.standing(copy))
        return task.status == "done" and (copy.ending or host.site.holds(task.box))

    def _presence(self, session):
        host = session.host or HUB
        stored = self._world.machines[host].logs["bus_presence"].last(f"$KV.bus_presence.{host}.{session.key}")
        return records.load(Presence, json.loads(stored.data), setback=Setback) if stored else Presence()

    def _is_left_lying(self, task):
        """Whether its executor has begun it, has asked nothing, and is neither at work nor about to be woken."""
        mark = self._mark(task.box, task.message_id)
        presence = self._presence(task.box._replace(slug=mark.claimed_by or task.box.slug))
        is_own = not mark.claimed_by or mark.claim_life == presence.life
        has_stopped = presence.ended or presence.setback
        return mark.active_at and is_own and has_stopped and not (mark.asked_by or mark.outcome or task.lapsed)

    def _is_tried_again(self, machine):
        for stored in machine.logs["bus_presence"].matching(f"$KV.bus_presence.{machine.name}.>"):
            session = Address(*stored.subject.split(".")[3:], "" if machine.name == HUB else machine.name)
            presence = self._presence(session)
            if presence.setback and not (presence.in_turn or presence.ended):
                nudges = [one for one in machine.mail if one.to == session and one.status == "in_progress"]
                has_nudge = any(not self._mark(session, one.id).outcome for one in nudges)
                is_time = presence.setback.next_try(STALL_SEC) <= machine.clock.now()
                require(has_nudge or not is_time, "a session that was refused is tried again", str(session))

    async def _faces_agree(self, machine):
        _, host = machine.process("node")
        true = {task_id: task.status for task_id, task in self.tasks.items()}
        listed = {row.task_id: row.status for row in await overview.every_task(host)}
        require(listed == true, "every face shows the same status", f"`tasks` on {machine.name}: {listed}, not {true}")
        if any(host.site.holds(task.answer_to) for task in self.tasks.values()):
            waits = await Bus(Session(host, Address("alita", "lead"))).waits(include_closed=True)
            require(all(wait.status == true[wait.task_id] for wait in waits.waits), "every face shows the same status")

    def _mark(self, box, message_id):
        host = box.host or HUB
        stored = self._world.machines[host].logs["bus_marks"].last(f"$KV.bus_marks.{host}.{box.key}.{message_id}")
        return records.load(Mark, json.loads(stored.data)) if stored else Mark()

    def _mail_of(self, session):
        return self._world.machines[session.host or HUB].mail

    def _mail_is_true(self, machine):
        mail = [message for message in machine.mail if machine.site.holds(message.to)]
        stops = Counter((one.in_reply_to, one.to) for one in mail if one.summary.startswith("Stop work"))
        for message in mail:
            task = self.tasks.get(message.task_id)
            mark = self._mark(message.to, message.id)
            if message.delegation:
                self._delegation_is_true(message, mark, task, stops)
            elif task and message.to == task.answer_to and not mark.outcome:
                self._news_is_true(message, mark, task)

    def _delegation_is_true(self, delegation, mark, task, stops):
        require(task and task.round(delegation.id), "a task knows all its rounds", delegation.id)
        is_present = delegation.id in self._present[task.task_id]
        require(mark.outcome or (is_present and not task.ending), "a task has one executor", delegation.id)
        if is_present and task.ending:
            require(mark.state == task.status, "every face shows the same status", f"`list` has {mark.state}")
        executor = delegation.to._replace(slug=mark.claimed_by or delegation.to.slug)
        has_spoken = any(one.sender == executor and one.type != "question" for one in self._mail_of(executor))
        if mark.read and mark.has_ended and not (mark.runner or has_spoken):
            require(stops[delegation.id, executor], "an executor that has begun is told to stop", delegation.id)
        require(stops[delegation.id, executor] <= 1, "an executor is stopped once", delegation.id)
        if delegation.sender.is_the_owner:
            require(not delegation.from_person, "an agent's text is not labelled as a person's", delegation.id)
            news = f"handed over to {delegation.to} by the owner"
            was_told = any(news in one.summary for one in self._mail_of(task.answer_to))
            require(was_told or not is_present, "the delegator hears of a hand-over", delegation.id)

    def _news_is_true(self, message, mark, task):
        rule = "what is no longer true leaves the inbox"
        if message.status == "stalled":
            is_true = message.id == task.alert and (task.status in ("stalled", "held") or task.state == "expired")
            require(is_true, rule, f"the stall {message.id}")
        elif message.type == "question" and message.round:
            require(
                not task.ending and message.round in self._present[task.task_id], rule, f"the question {message.id}"
            )
            require(task.status in ("asked", "stalled"), "every face shows the same status", message.id)
        elif message.round in self._present[task.task_id] and message.status and not mark.overruled:
            if message.id in self._results:  # The delegator may have rearmed its wait since.
                return
            require(message.status == task.status, "every face shows the same status", f"the result {message.id}")

    def _somebody_can_act(self, task):
        """Long enough has passed for any stall. So somebody works on it, or its delegator has been told."""
        rule = "every task ends or wakes somebody"
        if task.held:
            require(any(not self.tasks[one.task_id].ending for one in task.after), rule, f"{task.task_id} is held")
        elif task.status == "stalled":
            require(
                any(one.id == task.alert for one in self._mail_of(task.answer_to)),
                rule,
                f"{task.task_id} has no notice",
            )
        elif task.status == "in_progress" and task.state == "open" and not task.rearmed:
            require(not self._mark(task.box, task.message_id).outcome, rule, f"nobody has {task.task_id}")
            require(not self._is_left_lying(task), rule, f"{task.task_id} is left lying")
        elif task.state == "open" and not task.rearmed:
            is_queued = self._mark(task.box, task.message_id).run
            require(task.status == "asked" or is_queued, rule, f"{task.task_id} is {task.status}")
