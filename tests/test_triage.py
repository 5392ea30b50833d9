"""Rating and routing reports."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.core.errors import NotFound, Refused
from natsbus.core.roster import Rule
from natsbus.home.surroundings import own_home, this_process
from natsbus.runners.jobs import config
from natsbus.runners.jobs.triage import decisions
from natsbus.runners.jobs.triage.routing import route
from natsbus.runners.jobs.triage.severity import LEVELS, rate
from tests.rig import DIRECT, SAMPLES

REPORTS = [line.split(" ", 2) for line in (SAMPLES / "reports.txt").read_text("utf-8").splitlines()[1:]]
reports = st.sampled_from([text for _, _, text in REPORTS])


def test_the_rules_agree_with_the_labelled_reports():
    assert len(REPORTS) >= 60
    assert [(label, text, rate(text)) for label, _, text in REPORTS if rate(text).severity != label] == []


@given(reports, st.text())
def test_more_text_never_makes_a_critical_report_milder(report, more):
    assert rate(f"{more}\n{report}\nThe server crashed.\n{more}").severity == "critical"


@given(st.text())
def test_any_text_gets_a_rating(text):
    assert rate(text).severity in LEVELS


@pytest.mark.parametrize(
    ("script", "severity", "by"),
    [
        ("grep -q 'A typo' && echo Critical.", "critical", "model"),
        ("""echo '{"severity": "high", "why": "not low"}'""", "high", "model"),
        ("echo high or low", "low", "rules"),
        ("echo critical; exit 1", "low", "rules"),
    ],
)
async def test_a_configured_model_is_asked_and_its_failure_falls_back(tmp_path, script, severity, by):
    home = own_home(tmp_path)
    config.put(home, ("models", "rater"), lambda _: ["sh", "-c", script])
    assert (await decisions.classify(home, "A typo"))["by"] == "rules"
    config.put(home, ("triage_model",), lambda _: "rater")
    decision = await decisions.classify(home, "A typo")
    assert (decision["severity"], decision["by"], "fallback" in decision) == (severity, by, by == "rules")
    assert (await decisions.classify(home, "A typo", ask_model=False))["by"] == "rules"


@pytest.fixture
def rules(tmp_path):
    for path in ("litellm/src/providers.py", "litellm/README.md", "my notes/store.py", "my notes/README.md"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    return Rule(str(tmp_path / "litellm"), "scillm"), Rule(str(tmp_path / "my notes"), "memory")


@pytest.mark.parametrize(
    ("text", "project"),
    [
        ("a race in src/providers.py:42.", "scillm"),
        ("see (providers.py) and README.md", "scillm"),
        ("{root}/litellm/gone.py calls /usr/lib/json.py", "scillm"),
        ('File "{root}/my notes/store.py", line 3', "memory"),
        ("memory/cache.py is wrong, e.g. https://example.org/src/providers.py", "memory"),
        ("./store.py::test_it fails", "memory"),
    ],
)
def test_file_paths_choose_the_project(rules, tmp_path, text, project):
    assert route(this_process(), rules, text.format(root=tmp_path)).project == project


def test_routing_never_guesses(rules, tmp_path):
    for text in ("README.md is stale", "store.py breaks src/providers.py"):
        with pytest.raises(Refused, match=r"ambiguous.*memory.*scillm"):
            route(this_process(), rules, text)
    for text in ("scillm is broken", f"{tmp_path}/litellm-old/a.py", "a/" * 400, f"{'a' * 500}.py", "'/\0'"):
        with pytest.raises(NotFound, match="--to"):
            route(this_process(), rules, text)


async def test_send_routes_rates_and_logs_and_what_the_sender_set_wins(rig, kai, rules):
    rig.roster({"rules": [{"pattern": rule.pattern, "agent": rule.agent} for rule in rules]})
    text = "src/providers.py crashes"
    sent = await rig.json("send", "--type", "bug", text)
    assert (sent["to"], sent["priority"], sent["model"]) == ("scillm", "urgent", "opus")
    assert (await kai.read(sent["id"])).priority == "urgent"
    (logged,) = (await rig.json("triage", "log", "--msg-id", sent["id"]))["decisions"]
    assert (logged["severity"], logged["project"], logged["reason"]) == ("critical", "scillm", "it says crashes")

    chosen = await rig.json("send", "--type", "bug", "--priority", "low", "--model", "Codex-5.2", text)
    assert (chosen["priority"], chosen["model"]) == ("low", "codex-5.2")
    assert "will not run as a job" in chosen["warnings"][-1]
    unrated = await rig.json("send", "--type", "bug", "--no-triage", "--no-dispatch", text)
    message = await kai.read(unrated["id"])
    assert (message.priority, message.job) == ("normal", {"dispatch": False, "triage": False})

    assert "This is no job" in (await rig.cli("send", "--to", "kai", "--model", "opus", "hello")).stderr
    assert "ambiguous" in (await rig.cli("triage", "route", "--message", "README.md", code=1)).stderr
    assert "ambiguous" in decisions.recorded(rig.home)[-1]["refused"]
    assert (await rig.json("triage", "classify", "--message", "Un refuso", "--no-llm"))["severity"] == "low"


async def test_a_notice_imports_nothing_of_jobs(rig):
    program = [sys.executable, "-X", "importtime", "-m", "natsbus"]
    imports = (await rig.cli("send", "--to", "kai", "hello", program=program, env=DIRECT)).stderr
    assert "natsbus.bus.mail.sending" in imports and "natsbus.runners.jobs" not in imports
