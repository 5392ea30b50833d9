"""`natsbus import`, from the homes of both older tools."""

import json
import shutil

import pytest

from natsbus.core.errors import Refused
from natsbus.importing.files import stamp
from natsbus.importing.importer import Importer
from natsbus.importing.source import format_of, read_contents, renumbered
from natsbus.store.migration import aliases
from tests.hosts import another_host, link
from tests.rig import PATIENCE, SAMPLES, texts, woken
from tests.test_upkeep import sweep

TASK = "msg-20261020T081500Z-a1b2c3d4"


@pytest.fixture
def team(tmp_path):
    return shutil.copytree(SAMPLES / "agent-team-os", tmp_path / "team")


@pytest.fixture
def projects(tmp_path):
    return shutil.copytree(SAMPLES / "agent-inbox", tmp_path / "projects")


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def read(folder):
    skipped = {}

    def skip(path, reason):
        skipped[path.name] = reason

    contents = read_contents(folder, format_of(folder), skip)
    return [old[1:] for _, old in renumbered(contents.messages, skip)], skipped


def write(path, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"id": path.stem, "from": "vera", "type": "info", "ts": "2026-10-01T10:00Z"} | fields))


async def bring(bus, folder):
    return await Importer(bus.session.host, folder).run(lambda done, total: None)


async def test_a_team_home_comes_in_quietly_and_its_delegation_can_be_finished(rig, team, alita, kai):
    before = snapshot(team)
    report = await rig.json("import", team)
    assert [report[key] for key in ("open", "filed", "waits", "rules", "skipped")] == [2, 1, 1, 3, []]
    assert snapshot(team) == before
    roster = rig.home.roster_document()
    assert roster["agents"]["kai"]["persona_file"] == "personas/kai.md" and roster["fallback"] == "alita"
    assert await woken(kai, everything=True) == []
    assert (await rig.cli("hook", "stop", "--as", kai.address)).stdout == ""

    assert await texts(kai) == ["Gli eventi slittano di un'ora: è il fuso?", "Draft is ready."]
    task, typed = await kai.read(TASK), await kai.read("msg-typed-by-hand")
    assert (task.kind, task.priority, task.ts) == ("delegation", "high", "2026-10-20T08:15:00.000Z")
    assert (task.reply_to, task.intent, task.details["file"]) == ("alita/work-hub", "bug-fix", "sync.py")
    assert (typed.type, typed.priority, typed.details["imported"]["type"]) == ("info", "normal", "cc-notify")
    thread = (await kai.thread("thread-20261020-fuso")).entries
    assert [(one.type, one.outcome) for one in thread] == [("brief", "done"), ("request", None)]

    assert [wait.task_id for wait in (await alita.waits()).waits] == ["t-fuso01"]
    result = await kai.reply(TASK, "era il fuso")
    assert await woken(alita) == [result.id]
    await alita.close(result.id)

    again = await rig.json("import", team)
    assert (again["imported"], again["known"], again["rules"]) == (0, 3, 0)
    assert rig.home.roster_document() == roster
    assert (await texts(kai), (await alita.waits()).waits) == (["Draft is ready."], [])


async def test_a_project_home_keeps_its_files_threads_and_statuses(rig, projects, scratch_home):
    rig.roster({"Rules": [{"pattern": str(scratch_home / "workspace/memory"), "agent": "vera"}]})
    write(projects / "pending/b.json", to="scillm", message="half done", status="in_progress", created_at="2026-10-03")
    write(projects / "pending/c.json", to="Never Registered", message="kept")
    scillm = await rig.bus("scillm/litellm")
    report = await bring(scillm, projects)
    assert [rule.agent for rule in rig.home.roster().rules] == ["vera", "scillm"] and "stays vera's" in report.warnings[
        0
    ]

    assert (await rig.cli("check", "--project", "never-registered", "--quiet")).stdout == "1\n"

    bug = await scillm.read("scillm_1f2e3d4c")
    assert (bug.kind, bug.priority, bug.ts) == ("delegation", "urgent", "2026-10-02T11:30:00.120Z")
    assert [(file.name, file.content) for file in bug.files] == [("trace.txt", "KeyError: 'provider'")]
    assert bug.details["imported"]["dispatch"]["model"] == "opus-4.5"
    first, second = (await scillm.thread("scillm_1f2e3d4c")).entries
    assert (first.id, second.in_reply_to, second.outcome) == (bug.id, bug.id, "done")
    assert (await scillm.read("b")).status == "in_progress"

    (projects / "pending/b.json").rename(projects / "done/b.json")
    await bring(scillm, projects)
    assert await texts(scillm) == ["El servidor se cae al iniciar"]
    result = await scillm.reply(bug.id, "arreglado")
    assert await woken(await rig.bus("memory/anywhere")) == [result.id]


@pytest.mark.parametrize("first_release", [False, True])
async def test_an_old_id_in_two_inboxes_means_the_callers_own_copy(rig, alita, kai, tmp_path, first_release):
    vera = await rig.bus("vera/letters")
    for agent in ("kai", "vera"):
        write(tmp_path / f"old/inboxes/{agent}/msg-b1.json", payload="to all", **{"from": "alita"})
    write(tmp_path / "old/inboxes/alita/answer.json", in_reply_to="msg-b1", ts="2026-10-02T10:00Z")
    await bring(kai, tmp_path / "old")
    (veras,) = (await vera.inbox()).messages
    if first_release:  # It kept only the last copy's id.
        await kai.session.host.store.state.put("alias.msg-b1", {"id": veras.id})
        await aliases.add_other_copies(kai.session.host.store)

    await kai.close("msg-b1")
    assert (await texts(kai), (await vera.inbox()).count) == ([], 1)
    assert (await vera.read("msg-b1")).id == (await alita.read("answer")).in_reply_to == veras.id
    with pytest.raises(Refused, match=f"several inboxes.*{veras.id} .to vera."):
        await alita.close("msg-b1")


async def test_an_old_id_leads_to_nobody_elses_copy_once_ones_own_is_removed(rig, kai, tmp_path):
    for agent in ("kai", "vera"):
        write(tmp_path / f"old/inboxes/{agent}/msg-b1.json", thread_id=f"with {agent}", **{"from": "alita"})
    await bring(kai, tmp_path / "old")
    await kai.close("msg-b1")
    await sweep(kai)
    with pytest.raises(Refused, match="yours has no copy"):
        await kai.close("msg-b1")
    assert (await (await rig.bus("vera/letters")).inbox()).count == 1


async def test_a_delegation_from_the_other_machine_is_answered_there(team, kai):
    fields = {"from": "alita", "from_session": "alita/night", "type": "request", "kind": "delega"}
    write(team / "inboxes/kai/far.json", **fields, context={"host": "mini"})
    assert (await bring(kai, team)).waits == 1
    result = await kai.reply("far", "done")
    assert (result.to, result.queued) == ("alita@mini/night", True)


def write_wait(team, task_id, **fields):
    path = team / f"waits/alita/@work-hub/{task_id}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    wait = {"v": 1, "task_id": task_id, "description": f"about {task_id}", "created_at": "2026-10-01T10:00:00Z"}
    path.write_text(json.dumps(wait | {"deadline": None, "state": "expected"} | fields))


async def waits_of(bus):
    return {wait.task_id: wait.state for wait in (await bus.waits(include_closed=True)).waits}


async def test_mail_in_transit_reaches_its_host_once_and_can_be_answered(rig, team, alita, tmp_path):
    task = {"from": "alita", "from_session": "alita/work-hub", "type": "request", "kind": "delega", "task_id": "t-far"}
    write(team / "outbox/mini/nora/@night/far.json", **task, payload="to the session", context={"host": "laptop"})
    write(team / "outbox/mini/zoe/note.json", payload="to the agent")
    write_wait(team, "t-far", delegated_to="nora@mini/night")
    assert (await rig.json("import", team))["imported"] == 5
    assert "zoe" not in rig.home.roster().agents

    mini = (await link(rig, await another_host(rig, "mini"))).mini
    nora = await mini.bus("nora/night")
    assert await texts(await mini.bus("zoe/any"), wait_sec=PATIENCE) == ["to the agent"]
    # The older tool had delivered this one, and was stopped before it emptied its outbox.
    write(tmp_path / "minis/inboxes/zoe/note.json", payload="to the agent")
    assert (await mini.json("import", tmp_path / "minis"))["imported"] == 0
    assert (await rig.json("import", team))["imported"] == 0

    (row,) = (await nora.inbox()).messages
    result = await nora.reply(row.id, "done")
    assert [one.id for one in await alita.watch(PATIENCE)] == [result.id]
    assert (await alita.close(result.id)).wait == "closed"


async def test_each_old_wait_comes_in_once_as_it_stood(rig, team, alita, kai):
    write_wait(team, "t-fuso01", state="closed")  # Its delegation is still open.
    write_wait(team, "t-outside", delegated_to="a contractor", deadline="2099-01-01T00:00:00Z")
    write_wait(team, "t-late", deadline="2020-01-01T00:00:00Z")
    write_wait(team, "t-expired", state="expired")
    write_wait(team, "t-cancelled", state="cancelled")
    write_wait(team, "t-answered")
    write(team / "inboxes/alita/result.json", type="response", payload={"summary": "ok", "task_id": "t-answered"})
    write_wait(team, "t-odd", state="puzzled")
    report = await rig.json("import", team, code=1)
    (skipped,) = report["skipped"]
    assert report["waits"] == 6 and "puzzled" in skipped["reason"]
    ended = {"t-fuso01": "closed", "t-cancelled": "closed", "t-expired": "expired"}
    assert await waits_of(alita) == ended | {"t-outside": "open", "t-late": "open", "t-answered": "open"}
    (outside,) = [wait for wait in (await alita.waits()).waits if wait.task_id == "t-outside"]
    assert (outside.description, outside.delegated_to) == ("about t-outside", "a contractor")
    assert outside.deadline.startswith("2099")
    assert await woken(alita, everything=True) == []

    result = await kai.send(alita.address, "signed", type="response", task_id="t-outside")
    assert await woken(alita) == [result.id]
    assert [(await alita.close(one)).wait for one in (result.id, "result")] == ["closed", "closed"]
    await sweep(alita)
    assert "t-outside" not in await waits_of(alita)

    write_wait(team, "t-late", state="closed")
    assert (await rig.json("import", team, code=1))["waits"] == 0
    assert await waits_of(alita) == {"t-late": "closed"}


async def test_all_that_an_import_leaves_behind_is_named(rig, team, projects):
    left_out = {
        team: ["centralino.db", "inboxes/kai/.half.json.tmp", "outbox/kai.jsonl", "threads/a/b.jsonl"],
        projects: ["pending/old.json~", "triage_logs/a.json", "webhooks.json"],
    }
    write(team / "outbox/mini/nora/far.json")
    (team / "inboxes/kai/.read").mkdir()
    (team / ".DS_Store").touch()
    for home, names in left_out.items():
        for name in names:
            write(home / name)
    named = ["centralino.db", "inboxes/kai/.half.json.tmp", "outbox/kai.jsonl", "threads/"]
    assert (await rig.json("import", team))["left_out"] == named
    assert "pending/old.json~, triage_logs/, webhooks.json" in (await rig.cli("import", projects)).stderr


async def test_each_unreadable_file_is_named_and_the_rest_comes_in(rig, team, kai):
    inbox = team / "inboxes/kai"
    (inbox / "cut.json").write_text('{"id": "cut", ')
    (inbox / "deep.json").write_text("[" * 100_000)
    (inbox / "latin.json").write_bytes('{"id": "è"}'.encode("latin-1"))
    (inbox / "notes.txt").write_text("remember")
    (inbox / "dangling.json").symlink_to("nowhere")
    (inbox / ".DS_Store").write_bytes(b"\0")
    write(inbox / "huge.json", payload={"summary": "x" * 5_000_000})
    write(inbox / "nan.json", payload={"summary": "x", "ratio": float("nan")})
    write(inbox / "when.json", ts="01/02/2026")
    write(inbox / "who.json", **{"from": None})
    write(inbox / "z-twin.json", id="msg-typed-by-hand", ts="2026-10-22T10:00Z", payload="another text")
    write(team / "inboxes/stray.json")
    (team / "AGENT_MAP.json").write_text('{"rules": 3}')
    done = await rig.cli("import", team, code=1)
    named = {row.split(":")[0].rpartition("/")[2] for row in done.stderr.splitlines() if row.startswith("skipped")}
    stems = ["cut", "deep", "latin", "dangling", "huge", "nan", "when", "who", "z-twin", "stray", "AGENT_MAP"]
    assert named == {"notes.txt", *(f"{stem}.json" for stem in stems)}
    assert "3 messages" in done.stdout and len(await texts(kai)) == 2
    assert "AGENT_MAP.json" in (await rig.cli("import", inbox, code=1)).stderr


async def test_an_import_that_died_before_filing_is_finished_by_the_next(team, kai, monkeypatch):
    async def die(*_, **__):
        raise KeyError

    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(kai.session.host.mail, "mark", die)
        await bring(kai, team)
    assert await texts(kai) == ["Domani si guarda il calendario."]
    await bring(kai, team)
    assert await texts(kai) == ["Gli eventi slittano di un'ora: è il fuso?", "Draft is ready."]


def shout(document):
    plain = ("type", "kind", "priority", "from", "from_session", "to", "status")
    return {
        key.upper(): f" {value.upper()} " if key in plain and value not in ("cc-notify", "medium") else value
        for key, value in document.items()
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda document: json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda document: json.dumps(document, ensure_ascii=False).encode("utf-16"),
        lambda document: json.dumps(shout(document)).encode(),
    ],
    ids=["bom and crlf", "utf-16", "upper case"],
)
def test_messages_read_the_same_however_they_were_saved(team, projects, save):
    def essence(folder):
        messages, skipped = read(folder)
        return [(message._replace(details=None), *rest) for message, *rest in messages], skipped

    for home in (team, projects):
        clean = essence(home)
        for path in home.glob("*/**/*.json"):
            path.write_bytes(save(json.loads(path.read_bytes())))
        assert essence(home) == clean and clean[0]


def test_a_message_that_requires_a_response_is_a_delegation_unless_it_says_otherwise(tmp_path):
    inbox = tmp_path / "old/inboxes/kai"
    write(inbox / "a.json", type="request", requires_response="true")
    write(inbox / "b.json", type="request", requires_response=True, kind="comunicazione")
    write(inbox / "c.json", type="question", requires_response=True, task_id="t-1")
    write(inbox / ".read/d.json", type="request", in_reply_to="a")
    messages, _ = read(tmp_path / "old")
    assert [(message.kind, message.thread_id, outcome) for message, outcome, *_ in messages] == [
        ("delegation", "a", ""),
        ("notice", "b", ""),
        ("notice", "c", ""),
        ("notice", "a", "read"),
    ]


@pytest.mark.parametrize(
    "typed",
    [
        "2026-10-20T08:15:00+00:00Z",
        "2026-10-20 10:15+02:00",
        "20261020T081500Z",
        "Tue, 20 Oct 2026 08:15:00 GMT",
        "20/10/2026 08:15 UTC",
        1792484100,
        1792484100000,
    ],
)
def test_dates_in_any_spelling_are_one_time(typed):
    assert stamp(typed) == "2026-10-20T08:15:00.000Z"


def test_a_date_that_could_be_two_is_refused():
    with pytest.raises(Refused, match="01/02/2026"):
        stamp("01/02/2026")


async def test_a_second_home_names_a_clashing_id_and_a_folder_that_changes_hands(rig, kai, tmp_path):
    await rig.cli("whoami")
    for home in ("first", "second"):
        write(tmp_path / home / "inboxes/kai/note.json", to="kai", payload={"summary": home})
    (tmp_path / "second/AGENT_MAP.json").write_text('{"fallback": "zed"}')
    await bring(kai, tmp_path / "first")
    report = await bring(kai, tmp_path / "second")
    assert "imported before" in report.skipped[0]["reason"]
    assert f"natsbus register laptop-work {rig.cwd}" in report.warnings[0]
