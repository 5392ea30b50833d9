"""The pure rules."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus import Message, Refused
from natsbus.core import ids, times, wire
from natsbus.core.address import EXTERNAL, Address, Site, fold
from natsbus.core.inbox import Entry, Inbox
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.presence import Client, Presence
from natsbus.core.text import one_line
from natsbus.core.wake import Wakes, due

SITE = Site("laptop", "laptop")
NOW = datetime(2030, 6, 1, 12, tzinfo=UTC).timestamp()
KAI = Address("kai", "cal")

names = st.lists(st.text("az09", min_size=1, max_size=4), min_size=1, max_size=3).map("-".join)
addresses = st.builds(Address, names, names | st.just("_all"), names | st.just(""))
any_text = st.text(st.characters(exclude_categories=()))
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("typed", "subject"),
    [
        ("kai/noi-calendar", "bus.kai.noi-calendar"),
        ("kai", "bus.kai._all"),
        ("kai@mini/crewmoor", "bus.kai@mini.crewmoor"),
        ("kai/crewmoor@mini", "bus.kai@mini.crewmoor"),
        ("kai@mini", "bus.kai@mini._all"),
        (" @KAI/Noi_Calendar ", "bus.kai.noi-calendar"),
    ],
)
def test_typed_addresses_become_the_public_subjects(typed, subject):
    assert wire.public_subject(Address.parse(typed)) == subject


@pytest.mark.parametrize(
    "typed", ["", "kai/", "/x", "a/b/c", "kai/*", "kai/>", "a b", "a@b/c@d", "a\nb", "--", "k" * 65]
)
def test_a_malformed_address_is_refused(typed):
    with pytest.raises(Refused):
        Address.parse(typed)


@given(addresses)
def test_an_address_survives_being_written_down(address):
    assert Address.parse(str(address)) == Address.exact(str(address)) == address


@given(any_text)
def test_folding_gives_a_safe_token_and_is_stable(text):
    assert re.fullmatch(r"([a-z0-9]+(-[a-z0-9]+)*)?", fold(text))
    assert fold(fold(text)) == fold(text)


@given(any_text)
def test_no_text_escapes_its_line(text):
    assert len(f"<{one_line(text)}>".splitlines()) == 1
    assert "\x1b" not in one_line(text)


@given(st.text(), st.none() | st.text(min_size=1))
def test_an_id_holds_its_threads_token(seed, thread):
    made = ids.message_id(seed, thread)
    assert ids.is_id(made)
    assert ids.thread_of(made) == ids.thread_token(thread or made)


@given(st.integers(1, 2**30 - 1))
def test_a_plain_clients_id_leads_back_to_its_place(seq):
    assert ids.unstamped_seq(ids.unstamped_id("laptop", seq)) == seq


def decoded(subject, data):
    return wire.decode(wire.Stored(subject, 7, "2030-01-01T00:00:00.123456789Z", data), SITE)


@given(st.text(min_size=1).filter(str.strip), st.dictionaries(st.text(), st.integers(), min_size=1))
def test_a_message_survives_the_wire(text, details):
    made = ids.message_id("seed", None)
    message = Envelope(
        made, Address("alita", "hub"), KAI, text, times.stamp(NOW), made, details=details, files=[], seq=7
    )
    assert decoded(wire.subject(message, "laptop"), message.encode()) == message


def test_details_are_parsed_only_when_they_are_used(monkeypatch):
    made = ids.message_id("seed", None)
    text = 'a text with ,\t"details": in it'
    details = {"a": 1, "details": [0.5, text]}
    message = Envelope(made, Address("alita", "hub"), KAI, text, times.stamp(NOW), made, details=details, keyed=True)
    assert json.loads(message.encode()) == message.fields()
    parsed = []
    monkeypatch.setattr(wire, "_parse", lambda payload: parsed.append(payload) or json.loads(payload))

    found = decoded(wire.subject(message, "laptop"), message.encode())
    assert (found.summary, found.keyed, found.preview(5).attached, Entry.of(found).id) == (text, True, 1, made)
    assert "0.5" not in "".join(parsed)
    assert found.details == details and found.encode() == message.encode()


@pytest.mark.parametrize(("token", "separator"), [("abcdefghjk", ","), ("_", ","), ("_", ",\t")])
def test_details_may_stand_anywhere_in_a_plain_clients_mail_and_in_older_mail(token, separator):
    data = json.dumps({"summary": "hi", "details": {"a": [1]}, "type": "bug"}, separators=(separator, ":")).encode()
    message = decoded(f"mail.kai.cal.laptop.{token}.{token}", data)
    assert (message.summary, message.details, message.type) == ("hi", {"a": [1]}, "bug")


bodies = st.dictionaries(st.sampled_from([*Envelope._fields, "reply_to"]), json_values)


@given(st.binary() | bodies.map(lambda body: json.dumps(body).encode()), st.sampled_from(["_", "abcdefghjk"]))
def test_any_payload_decodes_to_a_message_that_can_be_shown(data, token):
    message = decoded(f"mail.kai.cal.laptop.{token}.{token}", data)
    assert message.summary.strip()
    assert json.loads(Message.model_validate(message.fields()).model_dump_json())["id"] == message.id


def test_the_senders_host_comes_from_the_subject():
    data = b'{"summary": "x", "reply_to": "alita@laptop/hub"}'
    assert str(decoded("mail.kai.cal.mini.abcdefghjk.abcdefghjk", data).sender) == "alita@mini/hub"
    assert decoded("mail.kai.cal.laptop._._", data).sender == EXTERNAL


@given(st.data())
def test_an_inbox_ends_the_same_however_its_logs_are_cut(data):
    entries = [Entry(seq, str(seq), "a/b", "kai/cal") for seq in range(1, 13)]
    closed = data.draw(st.lists(st.integers(1, 12), unique=True))
    marks = [Mark(seq, outcome="done") for seq in closed]
    inbox = Inbox()
    while (inbox.cursor, inbox.marks_cursor) != (12, len(marks)):
        end = data.draw(st.integers(min(inbox.cursor + 1, 12), 12))
        marks_end = data.draw(st.integers(min(inbox.marks_cursor + 1, len(marks)), len(marks)))
        inbox.fold(entries[inbox.cursor : end], end, marks[inbox.marks_cursor : marks_end], marks_end)
        inbox = Inbox.load(json.loads(json.dumps(inbox.dump())))
    assert list(inbox.open.values()) == [entry for entry in entries if entry.seq not in closed]


@pytest.mark.parametrize(
    ("fields", "wakes"),
    [
        ({"type": "response", "task_id": "t"}, True),
        ({"type": "request", "kind": "delegation"}, True),
        ({"type": "question", "task_id": "t"}, True),
        ({"task_id": "t", "answer": True}, True),
        ({"priority": "urgent"}, True),
        ({"type": "question"}, True),
        ({"type": "chat"}, True),
        ({"type": "response"}, False),
        ({"type": "request"}, False),
        ({"type": "event", "priority": "high", "task_id": "t"}, False),
    ],
)
def test_the_wake_table(fields, wakes):
    entry = Entry(1, "id", "alita/hub", "kai/cal", **fields)
    assert due(entry, KAI, ()) is wakes
    assert due(entry, KAI, (), everything=True)
    assert not due(entry._replace(mark=Mark(read=("cal",))), KAI, (), everything=True)
    assert not due(entry._replace(mark=Mark(woken=("cal",))), KAI, (), everything=True)


@given(st.lists(st.integers(1, 900), max_size=40), st.integers(1, 5))
def test_the_cap_bounds_every_hour_and_only_postpones(gaps, cap):
    wakes, now, granted = Wakes(), 0, []
    for gap in gaps:
        now += gap
        now = wakes.postponed_until("a", cap, now) or now
        assert wakes.postponed_until("a", cap, now) is wakes.postponed_until("b", cap, now) is None
        wakes = wakes.with_wake(["a"], now)
        granted.append(now)
    assert all(later - earlier >= 3600 for earlier, later in zip(granted, granted[cap:], strict=False))


@pytest.mark.parametrize(("silence", "state"), [(119, "online"), (121, "idle"), (14_401, "gone")])
def test_presence_follows_the_last_heartbeat(silence, state):
    assert Presence(seen=NOW).state(NOW + silence, 14_400) == state


def test_a_session_ends_with_its_last_mcp_server():
    presence = Presence().with_client(Client("a", "mcp", 1, "m", NOW)).with_client(Client("b", "mcp", 2, "m", NOW))
    assert presence.without(lambda client: client.id == "a").state(NOW, 100) == "online"
    assert presence.without(lambda client: True).state(NOW, 100) == "gone"


@pytest.mark.parametrize(
    "typed",
    [
        "2030-06-25T14:00:00Z",
        "2030-06-25t14:00z",
        "2030-06-25 16:00+02:00",
        "25 June 2030 2pm UTC",
        "Jun 25, 2030 14:00 utc",
        "25/06/2030 14:00 UTC",
        "2030/06/25 14:00 UTC",
        "24d2h",
        "in 24 Days 120 min",
    ],
)
def test_a_deadline_reads_the_same_in_any_spelling(typed):
    assert times.stamp(times.deadline(typed, NOW)) == "2030-06-25T14:00:00.000Z"


def test_a_bare_date_means_the_end_of_that_day():
    assert datetime.fromtimestamp(times.deadline("2030-07-08", NOW)) == datetime(2030, 7, 8, 23, 59, 59)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("07/08/2030", "day/month"),
        ("2001-01-01", "in the past"),
        ("soon", "not a date"),
        ("5", "not a date"),
        ("2030-13-45", "not a date"),
        ("2030-07-08 10:00 XYZ", "not a date"),
        ("999999999w", "100 years"),
    ],
)
def test_a_doubtful_deadline_is_refused_with_the_cause(typed, cause):
    with pytest.raises(Refused, match=cause):
        times.deadline(typed, NOW)
