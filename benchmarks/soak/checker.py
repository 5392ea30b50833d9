"""The promises, as rules over the history and the stores. Nothing here comes from natsbus."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from benchmarks.soak import cast, lateness, task_rules

CURABLE = ("lost", "missing wake", "dropped task", "wait without its message", "wrong wait", "not withdrawn")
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


def stored_once(evidence):
    """A task that is held may rightly never be stored, so the rules for tasks answer for it."""
    owed = {text for text in evidence.returned if "after" not in evidence.sends[text]}
    owed |= {stored.text or stored.id for stored in evidence.stored.values()}
    for host, store in evidence.stores.items():
        copies = Counter(stored.text or stored.id for stored in store.mail)
        for text in sorted(owed - copies.keys()):
            yield "lost", f"{host} does not hold {text}"
        for text in (text for text, number in copies.items() if number > 1):
            yield "doubled", f"{host} holds {text} {copies[text]} times"
        for stored in store.mail:
            if stored.id not in evidence.mail:
                yield "invented", f"{host} holds {evidence.name(stored.id)}, which nobody sent"
            elif stored.to != evidence.mail[stored.id]["to"]:
                yield "wrong addressee", f"{host} holds {evidence.name(stored.id)} for {stored.to}"


def seen_once(evidence):
    listed = {evidence.copy(*pair) for pair in evidence.pairs("look")}
    closers = defaultdict(set)
    for session, id in evidence.pairs("closed"):
        closers[evidence.copy(session, id)].add(session)
    for id, sessions in evidence.addressees.items():
        read_by_many = evidence.mail[id]["type"] == "chat"  # Nobody claims chat in a shared box.
        for copy, session in {evidence.copy(session, id): session for session in sessions}.items():
            if len(closers[copy]) > 1 and not read_by_many:
                yield "doubled", f"{' and '.join(sorted(closers[copy]))} each did {evidence.name(id)}"
            elif evidence.taken_back(id):
                continue
            elif copy not in listed:
                yield "lost", f"{session} never saw {evidence.name(id)}"
            elif not closers[copy]:
                yield "lost", f"{session} never got to close {evidence.name(id)}"
    for look in evidence.events["look"]:
        if len(set(look["ids"])) < len(look["ids"]):
            yield "doubled", f"{look['session']} was shown a message twice in {look['ids']}"
        if look.get("last"):
            yield "left open", f"{look['session']} was still shown {', '.join(map(evidence.name, look['ids']))}"
    for read in evidence.events["read"]:
        if read["id"] in evidence.stored and read["text"] != evidence.stored[read["id"]].text:
            yield "invented", f"{read['session']} read {evidence.name(read['id'])} as {read['text']}"


def by_its_addressee_alone(evidence):
    for session, id in sorted(evidence.pairs("look") | evidence.woken_at.keys()):
        if id not in evidence.stored:
            yield "lost", f"{session} was shown {evidence.name(id)}"
        elif id in evidence.mail and not _may_see(evidence, session, id):
            yield "wrong addressee", f"{session} was shown {evidence.name(id)}"


def _may_see(evidence, session, id):
    if cast.is_mortal(session):
        return evidence.mail[id]["to"] in (session, cast.owner(session))
    return session in evidence.addressees[id]


def in_order(evidence):
    """From one sender to one address, among the sends that returned and were not held.

    A message that a host lost may be first seen late there. If the host had sent it, it comes back behind later mail.
    """
    in_tails = {(tail["host"], one["id"]) for tail in evidence.events["tail"] for one in tail["messages"]}
    senders = {id: cast.host_of(send["session"]) for id, send in evidence.mail.items()}
    given_back = {(host, id) for host, id in in_tails if senders.get(id) == host}
    place = {text: number for number, text in enumerate(evidence.sends)}
    orders = [
        (f"{host} stored", [stored.id for stored in store.mail if (host, stored.id) not in given_back])
        for host, store in evidence.stores.items()
    ]
    sightings = defaultdict(list)
    for look in evidence.events["look"]:
        host = cast.host_of(look["session"])
        orders.append((f"{look['session']} was shown", [id for id in look["ids"] if (host, id) not in given_back]))
        sightings[look["session"]] += [id for id in look["ids"] if (host, id) not in in_tails]
    orders += [(f"{session} first saw", dict.fromkeys(ids)) for session, ids in sightings.items()]
    for who, ids in orders:
        routes = defaultdict(list)
        for send in (evidence.mail[id] for id in ids if id in evidence.mail):
            if send["text"] in evidence.returned and "after" not in send:
                routes[send["session"], send["to"]].append(send["text"])
        for first, second in (pair for texts in routes.values() for pair in pairwise(texts)):
            if place[first] > place[second]:
                yield "reordered", f"{who} {first} before {second}"


def woken_when_due(evidence):
    for id, send in evidence.mail.items():
        for session in evidence.addressees[id]:
            if (session, id) in evidence.woken_at and not send["wakes"]:
                yield "needless wake", f"{evidence.name(id)} woke {session}"
            elif send["wakes"] and not evidence.reached(session, id) and not evidence.taken_back(id):
                yield "missing wake", f"{evidence.name(id)} never woke {session}"


def woken_once(evidence):
    """A listener records each wake before the next. So only the last of one that was killed may come again.

    A message that its host lost may wake once more when it comes back, since its wake may be recorded too late.
    """
    killed = {event["life"] for event in evidence.events["killed"]}
    last = {(wake["session"], wake["life"]): wake for wake in evidence.events["wake"]}
    losses = Counter((tail["host"], one["id"]) for tail in evidence.events["tail"] for one in tail["messages"])
    repeats = Counter()
    latest = {}
    for wake in evidence.events["wake"]:
        session = wake["session"]
        for id in wake["ids"]:
            before = latest.get((session, id))
            latest[session, id] = wake
            if before is None:
                continue
            life = before["life"]
            if life != wake["life"] and life in killed and last[session, life] is before:
                continue
            repeats[session, id] += 1
            if repeats[session, id] > losses[cast.host_of(session), id]:
                yield "doubled wake", f"{evidence.name(id)} woke {session} in {life} and in {wake['life']}"


def closed_for_good(evidence):
    """A look or a listener that began before the close returned may still have the message in hand."""
    closed_at = {}
    for closed in evidence.events["closed"]:
        if not evidence.close_was_lost(closed):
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
    *task_rules.RULES,
    lateness.in_time,
    flat,
)


def check(evidence):
    return list(dict.fromkeys(Violation(*found) for rule in RULES for found in rule(evidence)))
