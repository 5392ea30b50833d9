"""The promises, as rules over the history and the stores. Nothing here comes from natsbus."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from benchmarks.soak import cast

CURABLE = ("lost", "missing wake", "wait without its message", "wrong wait")
"""While the sessions still work, these may only be late."""

ALLOWANCE = {
    ("memory", "python"): 24,
    ("memory", "server"): 96,
    ("descriptors", "python"): 8,
    ("descriptors", "server"): 32,
    ("consumers", "server"): 24,
}
"""What caches and reconnects may add, with memory in MB. A server also keeps an index of its growing history."""


class Violation(NamedTuple):
    kind: str
    detail: str


class Trend(NamedTuple):
    of: str
    what: str
    early: float
    late: float


class Evidence:
    def __init__(self, events, stores):
        self.stores = stores
        self.events = defaultdict(list)
        for event in events:
            self.events[event["event"]].append(event)
        self.sends = {send["text"]: send for send in self.events["send"]}
        self.returned = {sent["text"] for sent in self.events["sent"]}
        self.texts = {stored.id: stored.text for store in stores.values() for stored in store.mail}
        self.mail = {id: self.sends[text] for id, text in self.texts.items() if text in self.sends}
        """A send that failed may be stored or not. If it is, it is mail like any other."""
        self.addressees = {id: cast.addressees(send["session"], send["to"]) for id, send in self.mail.items()}

    def pairs(self, kind):
        """Each session and message that these events have brought together."""
        return {(event["session"], id) for event in self.events[kind] for id in event.get("ids") or [event["id"]]}

    def copy(self, session, id):
        """Each member has a post to itself. Other mail is read and closed once for all."""
        return (session, id) if id in self.mail and cast.is_post(self.mail[id]["to"]) else id

    def name(self, id):
        return f"{id} ({self.texts.get(id, 'in no store')})"


def stored_once(evidence):
    owed = evidence.returned | set(evidence.texts.values())
    for host, store in evidence.stores.items():
        copies = Counter(stored.text for stored in store.mail)
        for text in sorted(owed - copies.keys()):
            yield "lost", f"{host} does not hold {text}"
        for text in (text for text, number in copies.items() if number > 1):
            yield "doubled", f"{host} holds {text} {copies[text]} times"
        for stored in store.mail:
            if stored.text not in evidence.sends:
                yield "invented", f"{host} holds {evidence.name(stored.id)}, which nobody sent"
            elif stored.to != evidence.sends[stored.text]["to"]:
                yield "wrong addressee", f"{host} holds {evidence.name(stored.id)} for {stored.to}"


def seen_once(evidence):
    listed = {evidence.copy(*pair) for pair in evidence.pairs("look")}
    closers = defaultdict(set)
    for session, id in evidence.pairs("closed"):
        closers[evidence.copy(session, id)].add(session)
    for id, sessions in evidence.addressees.items():
        for copy, session in {evidence.copy(session, id): session for session in sessions}.items():
            if copy not in listed:
                yield "lost", f"{session} never saw {evidence.name(id)}"
            elif copy not in closers:
                yield "lost", f"{session} never got to close {evidence.name(id)}"
            elif len(closers[copy]) > 1:
                yield "doubled", f"{' and '.join(sorted(closers[copy]))} each did {evidence.name(id)}"
    for look in evidence.events["look"]:
        if len(set(look["ids"])) < len(look["ids"]):
            yield "doubled", f"{look['session']} was shown a message twice in {look['ids']}"
    for read in evidence.events["read"]:
        if read["text"] != evidence.texts.get(read["id"], read["text"]):
            yield "invented", f"{read['session']} read {evidence.name(read['id'])} as {read['text']}"


def by_its_addressee_alone(evidence):
    for session, id in sorted(evidence.pairs("look") | evidence.pairs("wake")):
        if id not in evidence.texts:
            yield "lost", f"{session} was shown {evidence.name(id)}"
        elif id in evidence.mail and session not in evidence.addressees[id]:
            yield "wrong addressee", f"{session} was shown {evidence.name(id)}"


def in_order(evidence):
    """From one sender to one address, among the sends that returned."""
    place = {text: number for number, text in enumerate(evidence.sends)}
    orders = [(f"{host} stored", [stored.id for stored in store.mail]) for host, store in evidence.stores.items()]
    sightings = defaultdict(list)
    for look in evidence.events["look"]:
        orders.append((f"{look['session']} was shown", look["ids"]))
        sightings[look["session"]] += look["ids"]
    orders += [(f"{session} first saw", dict.fromkeys(ids)) for session, ids in sightings.items()]
    for who, ids in orders:
        routes = defaultdict(list)
        for send in (evidence.mail[id] for id in ids if id in evidence.mail):
            if send["text"] in evidence.returned:
                routes[send["session"], send["to"]].append(send["text"])
        for first, second in (pair for texts in routes.values() for pair in pairwise(texts)):
            if place[first] > place[second]:
                yield "reordered", f"{who} {first} before {second}"


def woken_when_due(evidence):
    woken, read = evidence.pairs("wake"), {evidence.copy(*pair) for pair in evidence.pairs("read")}
    for id, send in evidence.mail.items():
        for session in evidence.addressees[id]:
            if (session, id) in woken and not send["wakes"]:
                yield "needless wake", f"{evidence.name(id)} woke {session}"
            elif send["wakes"] and (session, id) not in woken and evidence.copy(session, id) not in read:
                yield "missing wake", f"{evidence.name(id)} never woke {session}"


def woken_once(evidence):
    """A listener records each wake before the next. So only the last of one that was killed may come again."""
    killed = {event["life"] for event in evidence.events["killed"]}
    last = {(wake["session"], wake["life"]): wake for wake in evidence.events["wake"]}
    latest = {}
    for wake in evidence.events["wake"]:
        session = wake["session"]
        for id in wake["ids"]:
            if before := latest.get((session, id)):
                life = before["life"]
                if not (life != wake["life"] and life in killed and last[session, life] is before):
                    yield "doubled wake", f"{evidence.name(id)} woke {session} in {life} and in {wake['life']}"
            latest[session, id] = wake


def closed_for_good(evidence):
    """A look or a listener that began before the close returned may still have the message in hand."""
    closed_at = {}
    for closed in evidence.events["closed"]:
        closed_at.setdefault(evidence.copy(closed["session"], closed["id"]), closed["at"])
    born = {event["life"]: event["at"] for event in evidence.events["born"]}
    for event in evidence.events["look"] + evidence.events["wake"]:
        began = event["began"] if event["event"] == "look" else born[event["life"]]
        for id in event["ids"]:
            if closed_at.get(evidence.copy(event["session"], id), math.inf) < began:
                yield (
                    "closed message back",
                    f"{evidence.name(id)} came back to {event['session']} in a {event['event']}",
                )


def waits_match_delegations(evidence):
    """In the end every result has been closed, and its wait with it."""
    waits = [wait for store in evidence.stores.values() for wait in store.waits]
    for wait in waits:
        if wait["message_id"] not in evidence.texts:
            yield "wait without its message", f"{wait['task_id']} ({wait['description']})"
        elif (state := wait.get("state", "open")) != "closed":
            yield "wrong wait", f"the wait for {evidence.name(wait['message_id'])} is {state}"
    awaited = {wait["message_id"] for wait in waits}
    for id, send in evidence.mail.items():
        if send["type"] == "request" and send["text"] in evidence.returned and id not in awaited:
            yield "wrong wait", f"{evidence.name(id)} has no wait"


def trends(evidence):
    """For whatever lived half of the run: the peak of its first third, and the floor of its last tenth.

    Load and faults move both up and down. Only a leak lifts the late floor over the early peak.
    """
    gauges, series = evidence.events["gauge"], defaultdict(list)
    for gauge in gauges:
        series[gauge["what"], gauge["of"], gauge["pid"]].append(gauge)
    for (what, of, _), own in sorted(series.items()):
        if len(own) > 2 and own[-1]["at"] - own[0]["at"] >= (gauges[-1]["at"] - gauges[0]["at"]) / 2:
            values = [gauge["value"] for gauge in own]
            yield Trend(of, what, max(values[: len(values) // 3]), min(values[-max(len(values) // 10, 2) :]))


def flat(evidence):
    for of, what, early, late in trends(evidence):
        if late > early + ALLOWANCE[what, "server" if of.endswith("server") else "python"]:
            yield "growth", f"{what} of {of} rose from {early} to {late}"


def no_crash(evidence):
    for crash in evidence.events["crash"]:
        yield "crash", f"{crash['who']}: {crash['words']}"


RULES = (
    no_crash,
    stored_once,
    seen_once,
    by_its_addressee_alone,
    in_order,
    woken_when_due,
    woken_once,
    closed_for_good,
    waits_match_delegations,
    flat,
)


def check(evidence):
    return list(dict.fromkeys(Violation(*found) for rule in RULES for found in rule(evidence)))
