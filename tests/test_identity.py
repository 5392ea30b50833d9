"""Who is calling, and the files that say so."""

import json
from pathlib import Path

import pytest

import natsbus
from natsbus import Refused
from natsbus.home import projects
from natsbus.home.identity import first_identity, identify
from natsbus.home.surroundings import own_home
from tests.rig import SAMPLES

ROSTER = (SAMPLES / "agent-team-os/AGENT_MAP.json").read_text()


@pytest.fixture
def home():
    home = own_home()
    home.create()
    home.roster_file.write_text(ROSTER)
    return home


@pytest.fixture
def at(scratch_home, monkeypatch):
    def move(folder, git=None):
        (scratch_home / folder).mkdir(parents=True, exist_ok=True)
        if git:
            (scratch_home / git / ".git").mkdir(exist_ok=True)
        monkeypatch.chdir(scratch_home / folder)
        return scratch_home / folder

    return move


def me(home, typed=None):
    return str(identify(own_home(home.path), typed).address)


@pytest.mark.parametrize(
    ("folder", "git", "address"),
    [
        ("projects/noi-calendar/src", "projects/noi-calendar", "kai/noi-calendar"),
        ("projects/newsletter", None, "vera/newsletter"),
        ("projects/newsletter-old", None, "kai/newsletter-old"),
        ("elsewhere/My App.v2", None, "alita/my-app-v2"),
        ("projects/日本語", None, "kai/ribenyu"),
        ("projects/新聞", None, "kai/xinwen"),
        ("projects/проект", None, "kai/proekt"),
        ("projects/caf\u00e9", None, "kai/cafe"),
        ("projects/cafe\u0301", None, "kai/cafe"),
        ("projects/+++", None, "kai/workspace"),
    ],
)
def test_the_folder_names_the_session(home, at, folder, git, address):
    at(folder, git)
    assert me(home) == address


def test_no_roster_is_needed(at):
    at("code/Shop")
    assert me(own_home()) == "shop/shop"


def test_rules_see_through_symlinks(home, at, scratch_home):
    (scratch_home / "projects").symlink_to(at("disk/real/app").parent)
    assert me(home) == "kai/app"


def test_two_workspaces_of_one_name_never_share_a_session(home, at):
    seen = []
    for folder in ("projects/a/api", "projects/b/API", "projects/api-2", "projects/b/API", "projects/a/api"):
        at(folder)
        seen.append(me(home))
    assert seen == ["kai/api", "kai/api-2", "kai/api-2-2", "kai/api-2", "kai/api"]


def test_flag_beats_variables_which_beat_the_folder(home, at, monkeypatch):
    at("projects/cal")
    monkeypatch.setenv("CLAUDE_PROJECT", "Nora")
    assert me(home) == "nora/cal"
    monkeypatch.setenv("AB_AGENT", "vera")
    monkeypatch.setenv("AB_SESSION_SLUG", "Second One")
    assert me(home) == "vera/second-one"
    assert me(home, "alita/hub") == "alita/hub"


@pytest.mark.parametrize("useless", ["${CLAUDE_PROJECT_DIR}", "relative", "/no/such/folder", ""])
def test_a_folder_variable_that_is_no_folder_is_dropped(home, at, monkeypatch, useless):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(at("work-hub")))
    monkeypatch.setenv("AB_CWD", useless)
    at("projects/cal")
    assert me(home) == "alita/work-hub"


@pytest.mark.parametrize("folder", [Path("/"), Path(natsbus.__file__).parent])
def test_a_server_refuses_to_guess_from_nowhere(home, monkeypatch, folder):
    monkeypatch.chdir(folder)
    with pytest.raises(Refused, match="AB_AGENT and AB_SESSION_SLUG"):
        first_identity(own_home(), server=True)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + ROSTER.replace("\n", "\r\n").encode(),
        ROSTER.encode("utf-16"),
        ROSTER.replace('"rules"', '"Rules"').replace('"kai"', '"KAI"').replace('"prefix"', '"Prefix"').encode(),
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(home, saved):
    clean = home.roster()
    home.roster_file.write_bytes(saved)
    assert own_home().roster() == clean
    assert clean.denied == {("vera", "nora"): "night jobs go through alita"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"rules": [],}', "line 1"),
        ("[]", "must be an object"),
        ('{"rules": [{"agent": "kai"}]}', r"rules\[0\].pattern"),
        ('{"rules": [{"pattern": "/a", "agent": "kai", "match": "regex"}]}', "prefix or exact"),
        ('{"routing_rules": {"a": {"deny": "b"}}}', "deny must be a list"),
    ],
)
def test_a_bad_roster_is_named_and_left_alone(home, at, text, cause):
    home.roster_file.write_text(text)
    with pytest.raises(Refused, match=f"AGENT_MAP.json.*{cause}"):
        projects.register(home, "shop", at("shop"))
    assert home.roster_file.read_text() == text


def test_registering_keeps_the_keys_that_natsbus_does_not_know(home, at):
    projects.register(home, "Shop", at("projects/shop"))
    assert me(home) == "shop/shop"
    projects.unregister(home, "shop")
    assert json.loads(home.roster_file.read_text()) == json.loads(ROSTER)


def test_the_hosts_name(home, monkeypatch):
    assert home.host() == "laptop"
    home.host_file.write_bytes(b"\xef\xbb\xbfMini\r\n")
    assert home.host() == "mini"
    monkeypatch.setenv("AB_HOST", "studio")
    assert own_home().host() == "studio"


def test_settings_read_as_people_save_them(home):
    home.config_file.write_bytes(b'\xef\xbb\xbf# mine\r\nWake_Cap = "7"\r\n')
    home.remember(port=1234)
    assert (home.settings.wake_cap, home.settings.port) == (7, 1234)
    assert "# mine" in home.config_file.read_text()
    home.config_file.write_text("wake_cap = 0")
    with pytest.raises(Refused, match=r"wake_cap in .* from 1 to"):
        assert own_home().settings
