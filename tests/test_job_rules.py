"""What the owner allows, and the parts of the dispatcher that need no bus."""

import asyncio
import json
import os
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.clients.setup.per_run import configure_job
from natsbus.core.address import Address, Site
from natsbus.core.errors import Refused, Unreadable
from natsbus.home.pidfile import PidFile
from natsbus.home.surroundings import own_home, this_process
from natsbus.runners.jobs import admission, config, intake, words
from natsbus.runners.jobs.admission import JobOptions
from natsbus.runners.jobs.config import Config
from natsbus.runners.jobs.logs import BoundedLog
from natsbus.runners.jobs.running.program import CannotStart, end_survivors, output_of, running
from tests.rig import SAMPLES, until

MINI = Site("mini", "laptop", linked=True)
ALLOWED = Config.model_validate(
    {"allow": {"scillm": {"from": ["kai", "alita@laptop", "vera/docs"], "test": ["pytest", "npm run test"]}}}
)
commands = st.lists(st.text(st.characters(exclude_characters="\0"), min_size=1, max_size=8), min_size=1, max_size=4)


def allowed(sender, test=None, project="scillm"):
    try:
        admission.check(ALLOWED, MINI, project, Address.exact(sender), test)
    except Refused:
        return False
    return True


def test_a_sender_on_another_host_must_be_named_with_it():
    assert all(map(allowed, ("kai@mini/any", "alita/any", "vera@mini/docs")))
    assert not any(map(allowed, ("kai/any", "kai@studio/any", "alita@mini/any", "vera@mini/other", "external")))
    assert not allowed("kai@mini/any", project="memory")


def test_a_test_command_is_matched_word_by_word():
    assert all(allowed("alita/a", test) for test in ("pytest", " pytest  -x 'a b'", "npm run test -- -u"))
    refused = ("pytestx", "pytest;ls", "./pytest", "A=1 pytest", "npm run", "npm run test:all", "'pytest -x'", "''")
    assert not any(allowed("alita/a", test) for test in refused)


@given(commands, commands)
def test_a_prefix_matches_just_the_commands_that_start_with_its_words(prefix, command):
    assert words.starts_with(shlex.join(prefix + command), shlex.join(prefix))
    assert words.starts_with(shlex.join(command), shlex.join(prefix)) == (command[: len(prefix)] == prefix)


@pytest.mark.parametrize(
    "job",
    [
        *({"timeout_min": minutes} for minutes in (0, -1, 1e9, float("nan"), "soon", True)),
        *({"test": test} for test in ("", "pytest 'open", "pytest \0", ["pytest"], "x" * 3000)),
        {"model": "two words"},
        {"dispatch": "no"},
        {"severity": "grave"},
    ],
)
def test_bad_wishes_are_refused(job):
    with pytest.raises(Refused):
        JobOptions.parse(job)


def test_no_preset_switches_off_permission_checks():
    for command in config.PRESETS.values():
        assert {"acceptEdits", "workspace-write", "auto_edit", "opencode"} & set(command) and "--auto" not in command
        assert not any(word in " ".join(command) for word in ("danger", "bypass", "yolo", "full-auto", "skip-trust"))


def test_no_preset_names_a_version_and_the_released_names_follow_the_new_ones():
    assert not any(character.isdigit() for command in config.PRESETS.values() for character in "".join(command))
    assert Config().command("opus-4.5") == Config().command("opus") and Config().is_preset("opus-4.5")
    replaced = Config(models={"opus": ["mine"], "codex": ["theirs"]})
    assert replaced.command("opus-4.5") == ["mine"]
    assert replaced.command("codex-5.2") == replaced.command("codex-5.2-high") == ["theirs"]
    assert not replaced.is_preset("codex-5.2")
    assert Config(models={"opus-4.5": ["for grave jobs"]}).command("opus") == ["for grave jobs"]


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ({}, None),
        ({"/shop": "TRUST_FOLDER"}, "TRUST_FOLDER"),
        ({"/shop/docs": "TRUST_PARENT"}, "TRUST_FOLDER"),
        ({"/shop": "TRUST_FOLDER", "/shop/api": "DO_NOT_TRUST"}, "DO_NOT_TRUST"),
    ],
)
def test_gemini_trusts_a_jobs_worktree_only_as_it_trusts_the_project(tmp_path, scratch_home, rules, verdict):
    (scratch_home / ".gemini").mkdir()
    (scratch_home / ".gemini/trustedFolders.json").write_text(json.dumps(rules))
    loan = configure_job(own_home(tmp_path), "gemini", Path("/tree/api"), Path("/shop/api"), tmp_path / "lent")
    given = Path(loan.variables["GEMINI_CLI_TRUSTED_FOLDERS_PATH"])
    assert json.loads(given.read_text()).get("/tree/api") == verdict


@pytest.mark.parametrize("name", ["config.toml", "AGENT_MAP.json"])
@pytest.mark.parametrize("moved_away", [False, True])
def test_a_file_that_an_editor_is_saving_withdraws_no_allowance(tmp_path, monkeypatch, name, moved_away):
    home = own_home(tmp_path)
    home.config_file.write_text('[dispatch.allow.shop]\nfrom = "kai"\n')
    home.roster_file.write_text('{"rules": [{"pattern": "/shop", "agent": "shop"}]}')
    monkeypatch.setattr(intake, "_SAVING_SEC", 600)
    assert "shop" in intake.settings(home).allow

    file = home.path / name
    if moved_away:
        file.rename(file.with_suffix(".bak"))
    else:
        file.write_text("")
    with pytest.raises(Unreadable, match=name):
        intake.settings(home)


def test_the_file_is_read_as_people_save_it_and_keeps_their_comments(tmp_path):
    home = own_home(tmp_path)
    typed = '\ufeff# mine\r\nwake_cap = 5\r\n[Dispatch.Allow.SciLLM]\r\nFrom = "@Kai@Mini"\r\n'
    home.config_file.write_bytes(typed.encode())
    assert config.load(home).allow["scillm"].senders == ["kai@mini"]
    config.put(home, ("allow", "scillm"), lambda _: {"from": ["vera"]})
    config.put(home, ("models", "opus-4.5"), lambda _: ["mine"])
    config.put(home, ("webhooks",), lambda _: [{"url": "http://127.0.0.1:1/"}])
    home.remember(port=4000)
    settings = config.put(home, ("max_jobs",), lambda _: 3)
    assert (settings.allow["scillm"].senders, settings.command("opus-4.5"), settings.max_jobs) == (
        ["vera"],
        ["mine"],
        3,
    )
    assert (home.settings.wake_cap, home.settings.port) == (5, 4000) and "# mine" in home.config_file.read_text()


def test_the_last_entry_of_a_table_can_be_removed(tmp_path):
    home = own_home(tmp_path)
    for path, value in ((("allow", "a"), {"from": ["kai"]}), (("models", "m"), ["true"])):
        assert config.put(home, path, lambda _, value=value: value) != Config()
        assert config.put(home, path, lambda _: None) == Config()


@pytest.mark.parametrize("text", ["[dispatch]\nallow.a.from = 'k'\nmax_jobs = 1\n", "dispatch = {max_jobs = 1}\n"])
def test_an_edit_never_garbles_the_file(tmp_path, text):
    (home := own_home(tmp_path)).config_file.write_text(text)
    before = config.load(home)
    try:
        after = config.put(home, ("allow", "b"), lambda _: {"from": ["kai"]})
    except Refused as error:
        assert "by hand" in str(error) and home.config_file.read_text() == text
    else:
        assert (after.max_jobs, after.allow.keys()) == (1, {*before.allow, "b"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_jobs = 0", "dispatch.max_jobs"),
        ("maxjobs = 1", "no such setting"),
        ("models.mine = 'claude -p'", "dispatch.models.mine"),
        ("allow.scillm.from = ['external']", "never start a job"),
        ("allow.scillm.test = ['']", "empty"),
        ("webhooks = [{url = 'ftp://127.0.0.1'}]", "not a webhook address"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "config.toml").write_text(f"[dispatch]\n{text}")
    with pytest.raises(Refused, match=cause):
        config.load(own_home(tmp_path))


@given(st.lists(st.text("ab", max_size=50), max_size=20))
def test_a_log_keeps_its_end_within_its_limit(tmp_path_factory, writes):
    log = BoundedLog(tmp_path_factory.mktemp("log") / "log", 100)
    for text in writes:
        log.write(text.encode())
    assert len(log.read()) <= 100 and "".join(writes).endswith(log.read())
    assert log.read().endswith("".join(writes)[-50:])


async def test_a_child_in_the_background_neither_holds_a_run_nor_outlives_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    script = "exec 3> pipe; trap '' TERM; sleep 600 & echo finished"
    assert await output_of(["sh", "-c", script], tmp_path, os.environ, "unread" * 100_000, 30) == "finished"
    assert os.read(reader, 1) == b""  # no writer is left
    os.close(reader)


async def test_a_program_that_is_cancelled_as_it_starts_ends_with_its_children(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    script = "exec 3<&0; cat <&3 4> pipe & wait"  # The child keeps the pipes open until its input ends.
    run = asyncio.create_task(output_of(["sh", "-c", script], tmp_path, os.environ, "", 600))
    while not any(script in (one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"])):
        await asyncio.sleep(0)
    with (tmp_path / "pipe").open("rb") as pipe:  # This holds up the event loop until the child runs.
        run.cancel()
        await until(lambda: run.done())
        assert run.cancelled() and pipe.read() == b""


async def test_no_agent_starts_beside_a_survivor(tmp_path):
    pid_file = PidFile(tmp_path / "job.pid")
    with pid_file.acquire() as lock:
        keeper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0)
        survivor = subprocess.Popen(["sleep", "600"], process_group=keeper.pid, pass_fds=[lock.fileno()])
    try:
        pid_file.write(keeper.pid)
        await end_survivors(pid_file)
        assert keeper.poll() is None, "A group whose leader is no keeper is a stranger's."
        keeper.communicate()
        with pytest.raises(CannotStart, match="still alive"):
            async with running(["touch", "ran"], tmp_path, os.environ, pid_file=pid_file):
                pass
        assert not (tmp_path / "ran").exists()
        await end_survivors(pid_file)
        assert await asyncio.to_thread(survivor.wait, 30) == -9
    finally:
        survivor.kill()
    async with running(["touch", "ran"], tmp_path, os.environ, pid_file=pid_file):
        pass
    assert (tmp_path / "ran").exists()


def test_no_variable_of_a_real_client_passes_to_a_child_and_the_users_own_do():
    set_by_clients = {"CLAUDE_CODE_MESSAGING_TOKEN": "secret"}  # The recordings leave secrets out.
    for file in (SAMPLES / "clients").glob("*.json"):
        recording = json.loads(file.read_text())
        for call in recording["hooks"] + recording["servers"]:
            set_by_clients |= call["variables"]
    assert "CLAUDE_CODE_MESSAGING_SOCKET" in set_by_clients
    names = "NATSBUS_URL CLAUDE_CONFIG_DIR CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_USE_VERTEX CODEX_HOME GEMINI_API_KEY"
    users_own = dict.fromkeys(names.split(), "kept")
    assert this_process()._replace(variables=set_by_clients | users_own).child_variables() == users_own
