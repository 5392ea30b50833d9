"""`setup` and `doctor`."""

import json
import re
import shlex
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.cli.clients.doctor_checks import examine
from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup import entries, jsonc
from natsbus.clients.setup.audit import audit
from natsbus.clients.setup.options import Endpoint, Options
from natsbus.clients.setup.plan import apply, plan
from natsbus.clients.setup.skill import MARK
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home
from tests.hosts import another_host, link
from tests.rig import Tools, texts, until

THEIR_HOOK = {"type": "command", "command": "echo natsbus hook stop"}
THEIR_SERVERS = {"other": {"command": "è"}}
THEIR_JSON = {
    "mcpServers": THEIR_SERVERS,
    "mcp": THEIR_SERVERS,
    "hooks": {"Stop": [{"matcher": "", "hooks": [THEIR_HOOK]}]},
}
THEIR_TOML = '# mine\nmodel = "o3"  # why\n\n[mcp_servers.other]\ncommand = "x"\n\n[tui]\ntheme = "dark"\n'


@pytest.fixture
def options(tmp_path):
    (project := tmp_path / "project").mkdir()
    return Options(own_home(tmp_path / "a home"), project)


def run(client, options, remove=False):
    return apply(plan(CLIENTS[client], options, remove=remove), options, remove=remove)


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def load(path):
    return (tomllib.loads if path.suffix == ".toml" else json.loads)(path.read_text("utf-8-sig"))


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("bom", "newline", "indent"), [("", "\n", 2), ("\ufeff", "\r\n", "\t")], ids=["unix", "bom"])
def test_setup_keeps_all_else_repeats_and_undoes_itself_to_the_byte(options, client, bom, newline, indent):
    files = CLIENTS[client].files(options.home.caller, options.project)
    for path in filter(None, files[:2]):
        text = THEIR_TOML if path.suffix == ".toml" else json.dumps(THEIR_JSON, indent=indent, ensure_ascii=False)
        save(path, bom + text.replace("\n", newline))
        path.chmod(0o640)
    before = tree(options.project)

    run(client, options)
    servers = load(files.server)[CLIENTS[client].servers_key]
    assert list(servers) == ["other", "natsbus"]
    assert servers["natsbus"][CLIENTS[client].variables_key]["NATSBUS_HOME"] == str(options.home.path)
    assert not files.hooks or load(files.hooks)["hooks"]["Stop"][0]["hooks"] == [THEIR_HOOK]
    assert "bus_reply" in files.skill.read_text() and stat.S_IMODE(files.server.stat().st_mode) == 0o640
    assert audit(CLIENTS[client], options.home, options.project)[1:] == ([], [], [], False)
    assert {change.action for change in run(client, options)} == {"unchanged"}
    run(client, options, remove=True)
    assert tree(options.project) == before


def test_each_client_gets_its_own_format(options):
    for client in CLIENTS:
        run(client, options)
    gemini = load(options.project / ".gemini/settings.json")["hooks"]
    assert list(gemini) == ["SessionStart", "BeforeAgent", "AfterTool", "Notification", "AfterAgent", "SessionEnd"]
    (stop,) = gemini["AfterAgent"][0]["hooks"]
    assert stop["timeout"] == 10_000
    flags = ["--client", "gemini", "--home", str(options.home.path), "--tmux-if-empty"]
    assert shlex.split(stop["command"])[-7:] == ["hook", "stop", *flags]
    codex = load(options.project / ".codex/config.toml")["mcp_servers"]["natsbus"]
    assert codex["env"]["AB_CWD"] == str(options.project) and codex["tool_timeout_sec"] > 600
    assert {"AB_AGENT", "AB_SESSION_SLUG", "NATSBUS_JOB"} <= set(codex["env_vars"])
    assert "asyncRewake" not in (options.project / ".codex/hooks.json").read_text()
    assert load(options.project / ".cursor/mcp.json")["mcpServers"]["natsbus"]["env"]["AB_CWD"] == "${workspaceFolder}"


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_repeat_replaces_what_is_ours_and_keeps_the_users_edits(options, client):
    files, key = CLIENTS[client].files(options.home.caller, options.project), CLIENTS[client].servers_key
    toml = '[mcp_servers.natsbus]\ncommand = "/old/natsbus"\nrequired = true\nenv = { AB_SESSION_SLUG = "x" }\n'
    save(files.server, toml if client == "codex" else json.dumps({key: tomllib.loads(toml)["mcp_servers"]}))
    stale = {"type": "command", "command": "/old/natsbus", "args": ["hook", "stop"]}
    save(files.hooks, json.dumps({"hooks": {"Stop": [{"hooks": [stale, THEIR_HOOK]}]}}))
    save(files.skill, "my own words")
    assert "/old/natsbus no longer exists" in audit(CLIENTS[client], options.home, options.project).faults

    run(client, options)
    server = load(files.server)[key]["natsbus"]
    assert server["required"] and server["env"]["AB_SESSION_SLUG"] == "x"
    assert "/old" not in files.hooks.read_text() + files.server.read_text()
    assert load(files.hooks)["hooks"]["Stop"][0] == {"hooks": [THEIR_HOOK]}
    assert files.skill.read_text() == "my own words"

    run(client, options._replace(http=Endpoint("http://127.0.0.1:1/mcp", "secret"), tools="chat"))
    server = load(files.server)[key]["natsbus"]
    assert server["url"] == "http://127.0.0.1:1/mcp" and not {"command", "args", "env"} & set(server)
    assert stat.S_IMODE(files.server.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("client", "content"),
    [
        ("gemini", b'{\n  /* a comment\n  "theme": "dark"\n}'),
        ("gemini", b'{"hooks": {"AfterAgent": "x"}}'),
        ("claude", b'{"mcpServers": []}'),
        ("claude", b"[]"),
        ("claude", "{}".encode("utf-16")),
        ("opencode", b'{"permission": []}'),
        ("codex", b"[mcp_servers"),
        ("codex", b"mcp_servers = 3"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(options, client, content):
    save(path := CLIENTS[client].files(options.home.caller, options.project).server, "")
    path.write_bytes(content)
    before = tree(options.project)
    assert [change.path for change in run(client, options) if change.fault] == [path]
    assert tree(options.project) == before


def test_a_write_that_fails_takes_back_the_others(options):
    save(options.project / ".mcp.json", '{"mcpServers": {}}')
    changes = plan(CLIENTS["claude"], options)
    save(options.project / ".claude/skills", "a file where the last change needs a folder")
    before = tree(options.project)
    assert [change.action for change in apply(changes, options)] == ["unchanged", "unchanged", "skipped"]
    assert tree(options.project) == before


@pytest.mark.parametrize("client", ["claude", "gemini", "opencode"])
@pytest.mark.parametrize(
    "text",
    [
        '// top\n{\n    "theme": "a // b", // why\n    "n": 1.50 /* so */ // last\n}\n// end',
        '{\r\n\t"hooks": {\r\n\t\t// none yet\r\n\t},\r\n\t"list": [1, 2,],\r\n}',
        '{"mcpServers":{},"mcp":{ },"permission":"ask","permissions":{"allow":[]}}',
        '{"permissions": {"allow": ["mcp__natsbus__*", "Read"]}}\n',
        "// only a comment",
        "{}",
    ],
    ids=["comments", "commas", "empty tables", "the user's rule", "no object", "empty"],
)
def test_comments_stay_and_remove_gives_back_the_bytes(options, client, text):
    files = CLIENTS[client].files(options.home.caller, options.project)
    save(files.rules, text)
    before = tree(options.project)
    run(client, options._replace(tools="legacy"))
    run(client, options)
    assert audit(CLIENTS[client], options.home, options.project)[1:] == ([], [], [], False)
    assert all(comment in files.rules.read_text() for comment in re.findall(r"// [a-z ]+", text))
    run(client, options, remove=True)
    assert tree(options.project) == before


KEYS = st.sampled_from(["a", "b", "//", '",]'])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES), st.sampled_from([" ", "\n", " // c\n", "/* , */"]))
def test_an_edited_text_means_the_new_document(old, new, gap):
    text = json.dumps(old, indent=0).replace("\n", gap)
    edited = jsonc.edit(text, new)
    assert [edited.count(comment) for comment in ("// c", "/* , */")] == [text.count("// c"), text.count("/* , */")]
    assert json.dumps(jsonc.loads(edited), sort_keys=True) == json.dumps(new, sort_keys=True)


def test_only_our_own_tools_are_allowed_and_no_allow_takes_that_back(options):
    def allowances():
        return [
            load(options.project / ".claude/settings.json").get("permissions"),
            load(options.project / ".codex/config.toml")["mcp_servers"]["natsbus"].get("default_tools_approval_mode"),
            load(options.project / ".gemini/settings.json")["mcpServers"]["natsbus"].get("trust"),
            load(options.project / "opencode.json").get("permission"),
        ]

    for client in CLIENTS:
        run(client, options)
    assert allowances() == [{"allow": ["mcp__natsbus__*"]}, "approve", True, {"natsbus_*": "allow"}]
    for client in CLIENTS:
        run(client, options._replace(allow=False, tmux=False))
    assert allowances() == [None] * 4
    flags = [audit(client, options.home, options.project).flags for client in CLIENTS.values()]
    assert flags == [["--no-allow"], ["--no-allow"], ["--no-tmux", "--no-allow"], ["--no-allow"], []]


def test_no_client_loads_the_skill_twice_or_is_left_without(options, tmp_path):
    def skills():
        return sorted(path.relative_to(options.project).parts[0] for path in options.project.rglob("SKILL.md"))

    run("gemini", options)
    run("opencode", options)
    assert skills() == [".gemini", ".opencode"]
    run("codex", options)
    run("gemini", options)
    assert skills() == [".agents"]
    run("claude", options)
    run("codex", options, remove=True)
    assert skills() == [".claude", ".gemini"]

    moved = options.home.caller._replace(variables={"GEMINI_CLI_HOME": str(tmp_path)})
    assert CLIENTS["gemini"].files(moved, None).server == tmp_path / ".gemini/settings.json"


def test_outdated_entries_are_named_with_the_command_that_renews_them(options):
    run("gemini", options._replace(allow=False, tmux=False, address="kai/x"))
    document = load(path := options.project / ".gemini/settings.json")
    del document["hooks"]["AfterTool"], document["hooks"]["Notification"]  # as the first release wrote it
    save(path, json.dumps(document))
    found = audit(CLIENTS["gemini"], options.home, options.project)
    assert (found.outdated, found.faults, found.flags) == (True, [], ["--as", "kai/x"])

    run("opencode", options)
    plugin = options.project / ".opencode/plugins/natsbus.js"
    save(plugin, plugin.read_text().replace("dispose", "older"))
    assert audit(CLIENTS["opencode"], options.home, options.project).outdated


@pytest.mark.parametrize(
    "text",
    [
        'model = "o3"',
        "# only a comment\n",
        '[mcp_servers]\nother = { command = "x" }\n',
        'mcp_servers = { other = { command = "x" } }\nmodel = "o3"\n',
        'mcp_servers.other.command = "x"\nmodel = "o3"\n',
        '[mcp_servers.a]\ncommand = "x"\n\n[tui]\ntheme = "dark"\n\n[mcp_servers.b]\ncommand = "y"\n',
    ],
    ids=["no newline", "comment", "header", "inline", "dotted", "scattered"],
)
def test_each_way_of_writing_a_toml_table_keeps_its_meaning(options, text):
    save(path := options.project / ".codex/config.toml", text)
    run("codex", options)
    run("codex", options := options._replace(tools="legacy"))
    document = load(path)
    assert document["mcp_servers"].pop("natsbus") == entries.server(CLIENTS["codex"], options)
    assert document == {"mcp_servers": {}} | tomllib.loads(text)
    run("codex", options, remove=True)
    assert path.read_text() == text


def test_a_linked_file_stays_a_link(options, tmp_path):
    save(target := tmp_path / "dotfiles/mcp.json", "{}\n")
    (link := options.project / ".mcp.json").symlink_to(target)
    run("claude", options)
    assert link.is_symlink() and "natsbus" in load(target)["mcpServers"]
    run("claude", options, remove=True)
    assert link.is_symlink() and target.read_text() == "{}\n"


async def test_the_users_comments_in_and_around_our_toml_table_stay(cold):
    theirs = '[mcp_servers.other]\r\ncommand = "#x"\n\n# about the theme\n[tui]\ntheme = "dark"\n'
    save(path := cold.cwd / ".codex/config.toml", theirs)
    await cold.cli("setup", "codex")
    assert "# about the theme\n[tui]" in path.read_text()
    ours, after = path.read_bytes().decode().split("# about")
    ours = (
        ours.replace("natsbus]", "natsbus] # header").replace('["-P"', '[ # array\n"-P"').replace(" 660", " 660 # why")
    )
    ours = ours.replace("NATSBUS_HOME =", "# variable\nNATSBUS_HOME =")
    save(path, f"{ours}# after\n\n# about{after}")
    comments = re.findall(r"# [a-z ]+", path.read_text())
    assert len(comments) >= 5

    await cold.up()
    for flags in (["--tools", "chat"], ["--http"], [], ["--remove"]):
        await cold.cli("setup", "codex", *flags)
        assert sorted(re.findall(r"# [a-z ]+", path.read_text())) == sorted(comments)
    assert load(path) == tomllib.loads(theirs)
    assert path.read_bytes().startswith(b'[mcp_servers.other]\r\ncommand = "#x"\n')
    assert path.read_text().endswith('# after\n\n# about the theme\n[tui]\ntheme = "dark"\n')

    save(path, 'model = "o3"\n')
    await cold.cli("setup", "codex")
    save(path, path.read_text() + "\n# [mcp_servers.old]\n# command = 1\n")
    await cold.cli("setup", "codex", "--remove")
    assert path.read_text() == 'model = "o3"\n\n# [mcp_servers.old]\n# command = 1\n'


async def test_what_the_user_added_to_our_entries_stays_or_is_kept_in_a_copy(cold):
    def copies(done):
        paths = [Path(path) for path in re.findall(r"as it was is at (\S+)\.\n", done.stderr)]
        assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in paths)
        return [path.read_text() for path in paths]

    await cold.cli("setup", "codex")
    config = cold.cwd / ".codex/config.toml"
    hooks = cold.cwd / ".codex/hooks.json"
    save(config, config.read_text().replace("env_vars = [", 'env_vars = ["MINE", ') + 'KEY = "hunter2"\n')
    save(hooks, edited_hooks := re.sub(r'(hook stop [^"]*)', r"\1 && say done", hooks.read_text()))
    assert copies(await cold.cli("setup", "codex", "--tools", "chat")) == [edited_hooks]
    server = load(config)["mcp_servers"]["natsbus"]
    assert "MINE" in server["env_vars"] and server["env"]["KEY"] == "hunter2"

    edited_config = config.read_text()
    done = await cold.cli("setup", "codex", "--remove")
    assert copies(done) == [edited_config] and tree(cold.cwd) == {}
    assert "env.KEY" in done.stderr and "hunter2" not in done.stderr


def cut_at(size, *, crash):
    """A natsbus that cannot write beyond a file's first `size` bytes, and that fails there or dies."""
    steps = [
        "import resource, signal",
        "from natsbus.__main__ import main",
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if crash else 'SIG_IGN'})",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))",
        "main()",
    ]
    return [sys.executable, "-B", "-c", "; ".join(steps)]


async def test_a_hard_link_stays_and_a_write_that_is_cut_short_loses_nothing(cold, tmp_path):
    save(dotfile := tmp_path / "dotfiles/codex.toml", THEIR_TOML)
    dotfile.chmod(0o664)
    (path := cold.cwd / ".codex/config.toml").parent.mkdir()
    path.hardlink_to(dotfile)
    size = len(THEIR_TOML) + 10
    await cold.cli("setup", "codex", program=cut_at(size, crash=False), code=1)
    assert tree(path.parent) == {path: THEIR_TOML.encode()}

    await cold.cli("setup", "codex", program=cut_at(size, crash=True), code=None)
    refusal = await cold.cli("setup", "codex", code=1)
    assert dotfile.read_text() != THEIR_TOML
    subprocess.run(re.search("`(cp .*?)`", refusal.stderr)[1], shell=True, check=True)

    await cold.cli("setup", "codex")
    assert "natsbus" in load(dotfile)["mcp_servers"]
    await cold.cli("setup", "codex", "--remove")
    assert path.samefile(dotfile) and tree(path.parent) == {path: THEIR_TOML.encode()}

    save(dotfile, "")
    await cold.cli("setup", "codex")
    await cold.cli("setup", "codex", "--remove")
    assert path.samefile(dotfile) and dotfile.read_text() == ""
    dotfile.unlink()
    await cold.cli("setup", "codex", umask=0o077)
    assert stat.S_IMODE(path.stat().st_mode) == 0o664


def test_a_file_that_its_client_saves_meanwhile_is_left_alone(options):
    changes = plan(CLIENTS["claude"], options)
    save(options.project / ".mcp.json", '{"saved": "meanwhile"}')
    before = tree(options.project)
    assert [change.action for change in apply(changes, options)] == ["skipped", "unchanged", "unchanged"]
    assert tree(options.project) == before


@given(st.text(st.characters(exclude_characters="\x00/", codec="utf-8"), min_size=1))
def test_any_home_survives_the_shell_and_is_recognised(folder):
    home = own_home(f"/x/a{folder}")
    (hook,) = entries.hooks(CLIENTS["codex"], Options(home, None))["Stop"]
    assert entries.hook_words(hook)[-2:] == ["--home", str(home.path)]


async def test_the_command_previews_installs_globally_reports_and_removes(cold, scratch_home):
    save(scratch_home / ".claude.json", '{\n  "mcpServers": {"x": {"env": {"KEY": "hunter2"}}},\n  "n": "\\ud83d"\n}')
    save(broken := scratch_home / ".gemini/settings.json", "{oops")
    before = tree(scratch_home)
    preview = await cold.cli("setup", "claude", "-global", "--dry-run")
    assert '+    "natsbus": {' in preview.stdout and "asyncRewake" in preview.stdout and tree(scratch_home) == before

    done = await cold.cli("setup", "gemini", "--global", code=1)
    assert f"left {broken} alone" in done.stderr and broken.read_text() == "{oops"
    files = (await cold.json("setup", "Claude", "--global", "--tools", "bus,legacy"))["files"]
    assert [file["action"] for file in files] == ["updated", "created", "created"]
    assert load(scratch_home / ".claude.json")["mcpServers"]["natsbus"]["args"][-2:] == ["--tools", "bus,legacy"]
    assert MARK in (scratch_home / ".claude/skills/natsbus/SKILL.md").read_text() and tree(cold.cwd) == {}

    await cold.cli("setup", "--global", "--remove", code=1)
    assert tree(scratch_home).keys() == before.keys()
    assert load(scratch_home / ".claude.json") == {"mcpServers": {"x": {"env": {"KEY": "hunter2"}}}, "n": "\ud83d"}
    assert "--global" in (await cold.cli("setup", cwd=scratch_home, code=1)).stderr


async def test_an_http_setup_reaches_the_chat_tools_and_never_prints_the_token(rig):
    from fastmcp import Client
    from fastmcp.client.transports import StreamableHttpTransport

    preview = await rig.cli("setup", "claude", "--http", "--dry-run")
    assert "Bearer ***" in preview.stdout and rig.files.http_token() not in preview.stdout
    await rig.cli("setup", "claude", "--http", "--as", "api/web")
    server = load(path := rig.cwd / ".mcp.json")["mcpServers"]["natsbus"]
    async with Client(StreamableHttpTransport(server["url"], server["headers"])) as client:
        assert "api" in await Tools(client).who(agent="api", swarm="web")
    assert "`api`, with `swarm=web`" in (rig.cwd / ".claude/skills/natsbus/SKILL.md").read_text()

    path.write_text(path.read_text().replace(rig.files.http_token(), "stale"))
    fault = (await checks(rig, 1))["claude"]
    assert "token" in fault["detail"] and fault["fix"] == "Run `natsbus setup claude --as api/web --http`."


async def checks(rig, code):
    report = await rig.json("doctor", code=code)
    assert report["ok"] == (code == 0)
    assert all(("fix" in check) == (check["status"] != "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


async def test_doctor_names_each_fault_and_its_fixes_mend_them(cold):
    found = await checks(cold, 3)
    assert "natsbus up" in found["server"]["fix"] and found["node"]["status"] == "fail"
    assert found["identity"]["detail"] == "laptop-work/laptop-work, by workspace name"

    await cold.up()
    await cold.cli("setup", "codex", "--tmux")
    config = cold.cwd / ".codex/config.toml"
    config.write_text(config.read_text().replace('command = "/', 'command = "/gone/'))
    fault = (await checks(cold, 1))["codex"]
    assert "no longer exists" in fault["detail"] and fault["fix"] == "Run `natsbus setup codex --tmux`."

    await cold.cli("setup", "codex", "--tmux")
    bus = await cold.bus("laptop-work/laptop-work")
    found = await checks(cold, 0)
    assert {found[name]["status"] for name in ("server", "node", "round trip", "links", "codex")} == {"ok"}
    assert found["waking"]["status"] == "warn"
    assert (await bus.session.host.store.mail.info())["state"]["messages"] == 0

    cold.home.roster_file.write_text("{")
    assert "AGENT_MAP.json" in (await checks(cold, 1))["home"]["detail"]


async def test_doctor_goes_on_when_the_working_directory_is_gone(cold):
    homeless = Home(cold.home.caller._replace(folder=None), cold.home.path)
    found = {check.name: check for check in await examine(homeless, None)}
    assert found["identity"].status == "fail" and "no longer exists" in found["identity"].detail
    assert "disk" in found


async def test_doctor_reports_a_link_that_is_cut_and_its_probes_cost_no_mail(rig):
    pair = await link(rig, await another_host(rig, "mini"))
    alita, kai = await rig.bus("alita/work-hub"), await pair.mini.bus("kai/crewmoor")
    assert (await checks(rig, 0))["links"]["detail"].startswith("mini is reachable")
    await pair.cut()
    await alita.send("kai@mini/crewmoor", "queued")
    found = await checks(rig, 1)
    assert "mini is unreachable, 1 message queued" in found["links"]["detail"] and found["round trip"]["status"] == "ok"
    await pair.mend()
    assert await until(lambda: texts(kai)) == ["queued"]
