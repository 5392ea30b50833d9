"""Who takes part, and whom each message is for. Addresses always name their host."""

from functools import cache

HOSTS = HUB, LEAF = ("laptop", "mini")
AGENTS = ("alita", "kai", "vera")
SESSIONS = [f"{AGENTS[number % 3]}@{HOSTS[number % 2]}/s{number:02}" for number in range(50)]
SINK_AGENT = "sink"
SINKS = [f"{SINK_AGENT}@{HOSTS[number % 2]}/k{number:02}" for number in range(16)]
"""They only read and close the notices that are sent in bulk. They have no listener, which would cost the most."""
MORTAL_AGENT = "temp"
"""Its sessions only execute tasks, and are killed while they do. They have no listener."""
TO_EACH = " to each"
"""Ends a text that goes to several recipients."""

_MEMBERS = 5
_HAND_OVER = "\n\nHanded over by "
_TOO_LATE = "This is no result "


def owner(session):
    """Also the address of its shared box."""
    return session.partition("/")[0]


def host_of(session):
    return owner(session).partition("@")[2]


def channel_of(session):
    return f"#room{SESSIONS.index(session) // _MEMBERS}"


def is_post(to):
    return to.startswith("#")


def is_shared(to):
    return "/" not in to and not is_post(to)


def is_mortal(address):
    return address.startswith(f"{MORTAL_AGENT}@")


def is_probe(subject):
    """A host that has asked the other for lost mail stores one, in a box that no session has."""
    return "._doctor." in subject


def with_host(address):
    """The wire leaves out the hub's name."""
    agent, slash, slug = address.partition("/")
    if "@" not in agent and not is_post(agent):
        agent += f"@{HUB}"
    return agent + slash + slug


@cache
def addressees(sender, to):
    """The sessions that have to see a message. Nothing is asked of a mortal, which may never see its mail."""
    if to in SESSIONS or to in SINKS:
        return [to]
    box_of = channel_of if is_post(to) else owner
    return [session for session in SESSIONS if box_of(session) == to and session != sender]


def should_wake(type, priority, awaited):
    """The wake table, for the mail of the soak. A post is a `chat`, and an `event` is `awaited` if it has a status."""
    if type in ("response", "event") and awaited:
        return True
    return type in ("request", "question", "chat") or priority == "urgent"


def text_of(summary, to):
    """The unique text that a session gave a message, without what the bus has added. None if the bus wrote it all."""
    if summary.startswith(("Task ", "The wait ", "Stop work on ")):
        return None
    if _HAND_OVER in summary:
        return summary.rpartition(_HAND_OVER)[2].partition(": ")[2]
    if summary.startswith(_TOO_LATE):
        summary = summary.partition("\n\n")[2]
    text = summary.partition("\n\n")[0].removeprefix("failed: ").removeprefix("declined: ")
    if text.endswith(TO_EACH):
        return f"{text}: {to}"
    return text
