"""The history and the stores, indexed for the checker's rules. Nothing here comes from natsbus."""

import math
from collections import defaultdict

from benchmarks.soak import cast
from benchmarks.soak.stores import Mark


class Task:
    """What is known of one task. Its messages are as its delegator's host stored them."""

    def __init__(self, id, send):
        self.id = id
        self.send = send
        self.delegator = send["session"]
        self.delegations = []
        """The first, and one for each hand-over. A task that is held has none."""
        self.results = []
        self.overruled = []
        """The results that came too late, and show as notices."""
        self.alerts = []
        """The bus's events: stalls, a cancellation because of an earlier task, and an ending whose result is lost."""
        self.withdrawals = []
        """When its delegator began to cancel or move it."""
        self.cancelled_at = math.inf

    @property
    def stalls(self):
        return [alert for alert in self.alerts if alert.status == "stalled"]

    @property
    def endings(self):
        """The messages that tell the delegator of its end."""
        return self.results + [alert for alert in self.alerts if alert.status not in (None, "stalled")]

    @property
    def ended_at(self):
        return min([self.cancelled_at, *(ending.at for ending in self.endings)])


class Evidence:
    def __init__(self, plan, events, stores):
        self.plan = plan
        self.events = defaultdict(list)
        for event in events:
            self.events[event["event"]].append(event)
        self.lost = _only_in_lost_tails(self.events["tail"], stores)
        """These alone may be lost. They are taken out of the evidence, as if their sends had failed."""
        stores = {host: self._without_lost(store) for host, store in stores.items()}
        self.stores = stores
        self._forget_lost()
        self.damaged_tasks = {message["task"] for tail in self.events["tail"] for message in tail["messages"]}
        self.damaged_tasks.discard(None)
        """The repair may cancel these, if a linked host does not give their mail back in time."""
        self.sends = {send["text"]: send for send in self.events["send"]}
        self.returned = {sent["text"] for sent in self.events["sent"]}
        self.held_by = {host: {stored.id: stored for stored in store.mail} for host, store in stores.items()}
        self.stored = {id: stored for held in self.held_by.values() for id, stored in held.items()}
        cut_off = {message["text"] for tail in self.events["tail"] for message in tail["messages"]}
        self.lost_texts = cut_off - {stored.text for stored in self.stored.values()}
        """Closing a delegation again gives the new result the id of the one that was lost."""
        self.returned -= self.lost_texts
        self.marks = {id: mark for store in stores.values() for id, mark in store.marks.items()}
        self.waits = {
            wait["task_id"]: wait
            for host, store in stores.items()
            for wait in store.waits
            if cast.host_of(cast.with_host(wait["delegator"])) == host
        }
        """Each task's record, as its delegator's host has it."""
        self.mail = {}
        """The send behind each stored message. A send that failed and was stored is mail like any other."""
        self.addressees = {}
        for stored in self.stored.values():
            self._add_mail(stored)
        self._forget_closes_by_notice()
        self.tasks = self._find_tasks()
        self.groups = defaultdict(list)
        for task in self.tasks.values():
            if "group" in task.send:
                self.groups[task.send["group"]].append(task)
        self.woken_at = {}
        for wake in self.events["wake"]:
            for id in wake["ids"]:
                self.woken_at.setdefault((wake["session"], id), wake["at"])
        self.read = {self.copy(*pair) for pair in self.pairs("read")}

    def _without_lost(self, store):
        if not store.missing:
            return store
        return store._replace(mail=[stored for stored in store.mail if stored.id not in store.missing])

    def _forget_lost(self):
        if not self.lost:
            return
        for kind in ("look", "wake"):
            self.events[kind] = [
                event | {"ids": [id for id in event["ids"] if id not in self.lost]} for event in self.events[kind]
            ]

    def _forget_closes_by_notice(self):
        """A result that went as a notice has closed nothing. Its delegation is left to `delegations_follow`."""
        notices = {(one.sender, one.parent) for one in self.stored.values() if one.type == "info"}
        self.events["closed"] = [one for one in self.events["closed"] if (one["session"], one["id"]) not in notices]

    def _add_mail(self, stored):
        if stored.text is None:
            is_notice = stored.type == "info" or (stored.type == "event" and not stored.status)
            send = {"session": stored.sender, "text": None, "to": stored.to, "type": stored.type}
            send["wakes"] = not is_notice
        elif stored.text in self.sends:
            send = self.sends[stored.text]
        else:
            return
        came_too_late = stored.type == "info" or self.mark(stored.id).overruled
        if send.get("result") and came_too_late:
            send = send | {"type": "info", "wakes": False, "result": False}
        self.mail[stored.id] = send
        self.addressees[stored.id] = cast.addressees(send["session"], send["to"])

    def _find_tasks(self):
        tasks = {}
        named = [(sent.get("task"), self.sends[sent["text"]]) for sent in self.events["sent"]]
        named += [(self.stored[id].task, send) for id, send in self.mail.items()]
        # If a power cut comes between a delegation and its record, and takes the delegation, no task is left.
        unborn = {one["task"] for one in self.lost.values()} - self.waits.keys()
        unborn -= {stored.task for stored in self.stored.values()}
        for id, send in named:
            if id and id not in unborn and send["type"] == "request" and not send.get("hand_over"):
                tasks[id] = Task(id, send)
        for host, store in self.stores.items():
            for stored in store.mail:
                task = tasks.get(stored.task)
                if task and cast.host_of(task.delegator) == host and stored.id in self.mail:
                    self._add_to_task(task, stored)
        for event in self.events["withdraw"]:
            if event["task"] in tasks:
                tasks[event["task"]].withdrawals.append(event["at"])
        for event in self.events["cancelled"]:
            if event["task"] in tasks:
                tasks[event["task"]].cancelled_at = event["at"]
        return tasks

    def _add_to_task(self, task, stored):
        if stored.type == "request":
            task.delegations.append(stored)
        elif stored.type == "event":
            task.alerts.append(stored)
        elif self.mail[stored.id].get("result"):
            task.results.append(stored)
        elif self.mark(stored.id).overruled:
            task.overruled.append(stored)

    def mark(self, id):
        return self.marks.get(id, Mark())

    def pairs(self, kind):
        """Each session and message that these events have brought together."""
        return {(event["session"], id) for event in self.events[kind] for id in _ids(event)}

    def copy(self, session, id):
        """Each member has a post to itself. Other mail is read and closed once for all."""
        return (session, id) if id in self.mail and cast.is_post(self.mail[id]["to"]) else id

    def task_of(self, id):
        return self.tasks.get(self.stored[id].task)

    def taken_back(self, id):
        """Whether the bus has closed a message, and had a reason. Its recipient then need not have seen it."""
        stored = self.held_by.get(cast.host_of(self.stored[id].to), {}).get(id, self.stored[id])  # Copies come later.
        task = self.task_of(id)
        closed_at = self.mark(id).closed_at
        if task is None or closed_at == math.inf:
            return False
        if stored in task.overruled:  # Its sender was refused.
            return stored.text not in self.returned
        if stored.type == "response" and not stored.status:  # A final reply closes the answers of its task.
            return any(one.sender == stored.to and one.at < closed_at for one in self._final_replies(task))
        if stored.type not in ("request", "question") and stored.status != "stalled":
            return False
        if task.id in self.damaged_tasks or min(task.withdrawals, default=math.inf) < closed_at:
            return True
        if stored.type == "request":
            return False
        if _round_ended(task, stored, closed_at):
            return True
        return stored.status == "stalled" and self._stall_passed(task, stored, closed_at)

    def _final_replies(self, task):
        """Results and hand-overs, as their senders' hosts stored them."""
        own = [one for host, store in self.stores.items() for one in store.mail if cast.host_of(one.sender) == host]
        return [one for one in own if one.task == task.id and (one.status or one.type == "request")]

    def _stall_passed(self, task, stall, by):
        """Whether a graver stall has taken its place, or its cause has gone."""
        if stall.reason == "unreachable" or any(other.at > stall.at for other in task.stalls):
            return True  # Every outage is mended.
        delegation = next((one for one in task.delegations if one.id == stall.parent), task.delegations[-1])
        box = delegation.to
        arrivals = [
            event for event in self.events["arrived"] if box in (event["session"], cast.owner(event["session"]))
        ]
        for arrival in arrivals if stall.reason == "gone" else ():
            # Word of a return on the other host may have been on its way when the stall was found.
            is_elsewhere = cast.host_of(arrival["session"]) != cast.host_of(task.delegator)
            if arrival["at"] > (delegation.at if is_elsewhere else stall.at):
                return True
        for read in self.events["read"]:
            by_executor = read["session"] != task.delegator and read["id"] in self.stored
            if by_executor and self.stored[read["id"]].task == task.id and read["began"] < by:
                # Word of a read on the other host may have been on its way for any length of time.
                if read["at"] > stall.at or cast.host_of(read["session"]) != cast.host_of(task.delegator):
                    return True
        return False

    def close_was_lost(self, closed):
        """Whether only a reply that is lost said that a message was closed: the server died before its mark.

        A post is known as read by its sequence alone, so one that is lost comes back unread.
        """
        is_post = closed["id"] in self.mail and cast.is_post(self.mail[closed["id"]]["to"])
        for tail in self.events["tail"]:
            on_its_host = tail["host"] == cast.host_of(closed["session"])
            if is_post and on_its_host and any(one["id"] == closed["id"] for one in tail["messages"]):
                return True
            if any(one.get("parent") == closed["id"] and one["text"] in self.lost_texts for one in tail["messages"]):
                return closed["at"] > tail["killed_at"]
        return False

    def gathered_with(self, id):
        """For a good result in a group, the other tasks that its wake waits for."""
        task = self.task_of(id)
        good_result = self.mail[id].get("result") == "done"
        if not (task and good_result and "group" in task.send):
            return []
        return [other for other in self.groups[task.send["group"]] if other is not task]

    def reached(self, session, id):
        """Whether a message woke a session, or was read before it could."""
        return (session, id) in self.woken_at or self.copy(session, id) in self.read

    def name(self, id):
        if id not in self.stored:
            return f"{id} (in no store)"
        stored = self.stored[id]
        return f"{id} ({stored.text or f'{stored.type} from the bus'})"


def _round_ended(task, stored, by):
    """Whether the round that a question or a stall belongs to was over by then."""
    hand_overs = [one.at for one in task.delegations[1:] if one.parent == stored.parent]
    return min([task.ended_at, *hand_overs]) < by


def _only_in_lost_tails(tails, stores):
    if not tails:
        return {}
    elsewhere = {stored.id for store in stores.values() for stored in store.mail if stored.id not in store.missing}
    return {one["id"]: one for tail in tails for one in tail["messages"] if one["id"] not in elsewhere}


def _ids(event):
    return event["ids"] if "ids" in event else [event["id"]]
