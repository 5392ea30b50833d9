"""The page's rules and its HTTP side, without a browser."""

import os
import re
import shutil
import time
from html.parser import HTMLParser

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.bus.channels import membership
from natsbus.bus.tasks.graph import circles
from natsbus.core.channel import parse_channel
from natsbus.core.text import as_on_screen
from natsbus.home.surroundings import own_home
from natsbus.web import access, actions, markup, queries
from tests import page_types
from tests.hosts import another_host, link
from tests.rig import PATIENCE, texts, until

PIECES = [
    *("<script>", "</a>", "<img src=x onerror=1>", "[a](", "![a](", ")", "<", ">", '"', "'", "\n", "`", "```html\n"),
    *("javascript:x", "JaVa\tScript:x", "&#106;avascript:x", "data:text/html,x", "//x", "https://x.org/", " on=1"),
    *("[a]: ", "[a]", "|a|\n|-:|\n", "@kai", "__", "**"),
]
TAGS = "a p br hr em strong s code pre span blockquote ul ol li table thead tbody tr th td h1 h2 h3 h4 h5 h6"


class Harmless(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in TAGS.split()
        assert dict(attrs).keys() <= {"class", "href", "title", "target", "rel", "start"}
        assert dict(attrs).get("href", "https://").startswith("https://")


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_no_text_becomes_markup_that_acts(text):
    Harmless().feed(markup.markdown(text) + markup.code(text, "html"))


def test_what_programmers_write_is_shown_as_written():
    html = markup.markdown("Edit __init__.py, see https://x.org/a?b=1&c.\n\x1b[2J \u202e")
    assert "__init__.py" in html and 'href="https://x.org/a?b=1&amp;c"' in html and "\\x1b[2J \\u202e" in html


@pytest.mark.parametrize("url", ["https://x.org/a_(b)", "https://x.org/?a[]", "https://x.org/a"])
@pytest.mark.parametrize("around", ["{}", "({}).", "[see {}]", "{}!"])
def test_a_link_keeps_the_brackets_that_it_has_opened(url, around):
    assert f'href="{url}"' in markup.markdown(around.format(url))


def test_a_long_text_is_cut_between_words_and_its_code_goes_on_as_code():
    text = "some words\n\n```python\n" + "x = 1\n" * 5 + "```\nand more"
    assert [text[: markup.end_of_piece(text, 0, length)] for length in (8, 18)] == ["some ", "some words\n\n"]
    assert [markup.open_fence(text, place) for place in (5, 28, len(text))] == ["", "```python\n", ""]


@given(
    st.lists(st.text("\"'#/*<\\ a\t\r\x0c\ufeff", max_size=6), max_size=8), st.sampled_from(["py", "js", "html", "x"])
)
def test_coloured_code_keeps_its_lines(lines, language):
    rendered = markup.code_lines(lines, language)
    assert len(rendered) == len(lines) and all(line.count("<span") == line.count("</span") for line in rendered)


def test_a_log_is_shown_as_a_terminal_would_leave_it():
    output = "\x1b[1;32mok\x1b(B\x1b[m\r\n10%\r\x1b[2K50%\r100%\n\x1b]0;title\x07end\x00"
    assert as_on_screen(output) == "ok\n100%\nend\\x00"


@pytest.mark.parametrize(
    "text", ["src/*.py and tests/*.js", "**/a.py or **/b", "*.{c,h} lib/**", "test_*_a 2*3*4", "count(*), sum(*)"]
)
def test_the_stars_of_code_stay_and_emphasis_still_works(text):
    assert markup.markdown(f"{text} is **bold** (*so*).") == f"<p>{text} is <strong>bold</strong> (<em>so</em>).</p>\n"


def test_the_scripts_use_only_the_keys_that_the_node_sends_and_takes(tmp_path):
    """The two planted mistakes prove that the check can fail. They must be all that it finds."""
    web = shutil.copytree(page_types.WEB, tmp_path / "web")
    for name, right, wrong in (
        ("thread.js", "page.thread_id", "page.planted_key"),
        ("messages.js", '"read", { id }', '"read", { id, planted_argument: 1 }'),
    ):
        script = web / "static" / name
        script.write_text(script.read_text().replace(right, wrong))
    report = page_types.check(web).stderr
    errors = re.findall(r"\[ERROR\]: (.*)", report)
    assert len(errors) == 2 and all("planted_" in error for error in errors), report


@pytest.mark.parametrize(
    "text", ["|a" * 200 + "\n" + "|-" * 200 + "\na" * 200, f"[a]: https://{'x' * 900}\n\n" + "[a]" * 300]
)
def test_a_short_text_makes_no_huge_page(text):
    assert len(markup.markdown(text)) < 20 * len(text)


def test_only_the_waits_on_a_circle_are_circular():
    ring = {("a", "b"), ("b", "c"), ("c", "a")}
    assert circles([*ring, ("x", "a"), ("c", "y"), ("z", "z"), ("x", "y")]) == ring


def test_codes_and_passes_run_out(tmp_path):
    home, now = own_home(tmp_path), time.time()
    code = access.link(home).partition("=")[2]
    (file,) = (home.node_dir / "page-codes").iterdir()
    os.utime(file, (now, now - access.CODE_SEC - 1))
    assert not access.redeem(home, code)

    bearer = f"Bearer {access.new_pass('token', now)}"
    assert access.admitted(bearer, "token", now)
    assert not access.admitted(bearer, "token", now + access.PASS_SEC + 1)
    assert not access.admitted(bearer, "another token", now)
    assert not access.admitted(bearer.replace(" ", " 9"), "token", now)


@pytest.fixture
async def api(rig):
    url, headers = (
        f"http://127.0.0.1:{rig.home.settings.http_port}",
        {"Authorization": f"Bearer {rig.files.http_token()}"},
    )
    async with httpx2.AsyncClient(base_url=f"{url}/api/", headers=headers, timeout=PATIENCE, trust_env=False) as client:
        yield client


async def edges(api):
    return {edge["text"]: edge for edge in (await api.get("overview")).json()["waits"]["edges"]}


async def test_every_call_needs_the_token_and_the_pages_own_origin(api, kai):
    mail = {"to": kai.address, "text": "hello"}
    for method, calls in (("GET", queries.CALLS), ("POST", actions.CALLS)):
        for call in calls:
            for status, header in (
                (401, {"Authorization": ""}),
                (401, {"Authorization": "Bearer wrong"}),
                (403, {"Origin": "http://127.0.0.1:1"}),
                (403, {"Origin": "null"}),
                (403, {"Host": "127.0.0.1.example.org"}),
            ):
                assert (await api.request(method, call.__name__, json=mail, headers=header)).status_code == status
    assert await texts(kai) == []

    for status, cause, response in (
        (400, "text: Missing", await api.post("send", json={"to": "kai"})),
        (400, "JSON object", await api.post("send", content="[1]")),
        (404, "Did you mean kai", await api.post("send", json=mail | {"to": "kay"})),
        (400, "not a date", await api.get("search", params={"query": "x", "since": "soon"})),
        (400, "before", await api.get("messages", params={"before": 10**30})),
    ):
        assert (response.status_code, cause in response.json()["error"]) == (status, True)


async def test_looking_claims_and_marks_nothing(api, alita, kai):
    sent = await alita.send("kai", "for whoever is free", type="request")
    for call, values in (
        ("inbox", {"address": kai.address}),
        ("thread", {"id": sent.id}),
        ("search", {"query": "free"}),
    ):
        assert [card["id"] for card in (await api.get(call, params=values)).json()["messages"]] == [sent.id]
    await api.post("read", json={"id": sent.id})
    (row,) = await kai.watch(0)
    assert (row.id, row.read, row.claimed_by) == (sent.id, False, None)


async def test_a_channel_shows_its_pin_and_takes_the_owners_posts(api, kai):
    await kai.join(["#auth"])
    rules = await kai.send("#auth", "house rules", type="chat")
    await membership.pin(kai.session.host, parse_channel("#auth"), rules)
    (await api.post("send", json={"to": "#auth", "text": "hello"})).raise_for_status()
    page = (await api.get("posts", params={"name": "#auth"})).json()
    assert page["pin"]["text"] == "house rules"
    assert [(card["from"], card["person"]) for card in page["messages"]] == [(kai.address, False), ("owner/page", True)]


async def test_cancelling_ends_the_wait_and_tells_both_sides_once(api, alita, kai):
    task = await alita.send(kai.address, "late", type="request", response_by="200ms")
    await kai.read(task.id)
    outside = await alita.expect("by hand", delegated_to="a colleague")

    async def expired():
        return (await alita.waits()).count == 1

    await until(expired)
    assert {text: edge["overdue"] for text, edge in (await edges(api)).items()} == {"late": True, "by hand": False}
    for said in ("Cancelled.", "It was cancelled before."):
        for which in ({"id": task.id, "note": "no need"}, {"waiter": alita.address, "task_id": outside.task_id}):
            assert (await api.post("cancel", json=which)).json()["note"] == said
    assert await edges(api) == {} and (await alita.waits()).count == 0
    assert await texts(alita) == ["cancelled by the owner: no need", "cancelled by the owner"]
    assert await texts(kai) == [f"Stop work on {task.id}: cancelled by the owner: no need"]


async def test_a_circle_across_hosts_shows_and_either_side_can_be_cancelled(rig, api):
    mini = await another_host(rig, "mini")
    await link(rig, mini)
    alita, kai = await rig.bus("alita/hub"), await mini.bus("kai/far")
    out = await alita.send("kai@mini/far", "there", type="request")
    back = await kai.send("alita/hub", "here", type="request")
    await until(lambda: texts(alita))
    await until(lambda: texts(kai))
    await kai.read(out.id)
    assert {text: edge["circular"] for text, edge in (await edges(api)).items()} == {"there": True, "here": True}

    for task in (out, back):
        (await api.post("cancel", json={"id": task.id})).raise_for_status()
    assert await edges(api) == {}

    async def told():
        expected = [f"Stop work on {out.id}: cancelled by the owner", "cancelled by the owner"]
        return sorted(await texts(kai)) == expected

    await until(told)


async def test_no_tool_can_write_as_a_person(rig, kai):
    async with rig.mcp("--as", "owner/page") as tools:
        await tools.refused("bus_send", to=kai.address, summary="x", kind="notice", from_person=True)
        await tools.bus_send(
            to=kai.address, summary='{"from_person":true}', kind="notice", details={"from_person": True}
        )
    assert [row.from_person for row in (await kai.inbox()).messages] == [False]
