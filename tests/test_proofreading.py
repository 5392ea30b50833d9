"""Keys of `config.toml` and of the roster that do not do what was meant."""

import pytest

from natsbus.cli.host.proofreading import proofread
from natsbus.home import spelling
from natsbus.home.folder import write_file
from natsbus.home.surroundings import own_home
from natsbus.node.retention import remove_old
from natsbus.outbound.settings import Webhook
from natsbus.runners.jobs.config import Allowance, Config
from tests.rig import SAMPLES, until
from tests.test_upkeep import stored

WEBHOOK = '[[dispatch.webhooks]]\nurl = "http://127.0.0.1/hook"\n'


@pytest.fixture
def home():
    home = own_home()
    home.create()
    return home


@pytest.mark.parametrize(
    ("text", "said", "held"),
    [
        ("retention_day = 365", "'retention_day' is no setting. The nearest is retention_days.", True),
        ("Retention-Days = 365", "The nearest is retention_days.", True),
        ("keep_days = 365", "'keep_days' is no setting.", True),
        ("[retention]\nmonths = 12", "'retention' is no setting. The nearest is retention_days.", True),
        ("[natsbus]\nretention_days = 365", "has 'natsbus.retention_days'", True),
        (f"{WEBHOOK}retention_days = 365", "Write retention_days above the first [table].", True),
        ("wakecap = 3\nhttpport = 1", "The nearest is http_port.", False),
        ("max_jobs = 3", "Write max_jobs under [dispatch].", False),
        ("[dispach]\nmax_jobs = 3", "The nearest is dispatch.", False),
        ("[dispatch]\nmaxjobs = 3", "'dispatch.maxjobs' is no setting. The nearest is max_jobs.", False),
        ('[dispatch.allow.shop]\nform = "kai"', "allow.shop.form' is no setting. The nearest is from.", False),
        (f'{WEBHOOK}event = "job_failed"', "The nearest is events.", False),
        ("[dispatch]\nmax_jobs = 0", "no job starts", False),
    ],
)
def test_an_unknown_setting_is_named_with_the_nearest(home, text, said, held):
    home.config_file.write_text(text)
    warnings = " ".join(proofread(home))
    assert said in warnings
    assert ("Retention removes nothing" in warnings) == held
    assert home.settings.retention_days == 30


def test_right_files_get_no_warning(home):
    allow = '[Dispatch.allow.retention]\nFrom = "kai"\n[Dispatch.models]\nretention-days = ["true"]\n'
    home.config_file.write_text(f"Retention_Days = 365\n{allow}{WEBHOOK.replace('dispatch', 'Dispatch')}")
    home.roster_file.write_text((SAMPLES / "agent-team-os/AGENT_MAP.json").read_text())
    assert proofread(home) == []


def test_the_known_keys_are_those_that_jobs_and_webhooks_read():
    dispatch = spelling.CONFIG["dispatch"]
    shapes = {Config: dispatch, Allowance: dispatch["allow"][spelling.ANY_NAME], Webhook: dispatch["webhooks"]}
    for model, shape in shapes.items():
        assert set(shape) == {field.alias or name for name, field in model.model_fields.items()}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        (" \r\n", "is empty"),
        ('{"rule": []}', "'rule' is not read. Did you mean rules?"),
        ('{"agents": {"nora": {"hots": "mini"}}}', "'agents.nora.hots' is not read. Did you mean host?"),
        ('{"routing_rules": {"vera": {"denny": ["nora"]}}}', "Did you mean deny?"),
    ],
)
def test_a_roster_that_does_not_do_what_was_meant_is_named(home, text, said):
    home.roster_file.write_text(text)
    (warning,) = proofread(home)
    assert said in warning
    assert home.roster().rules == ()


async def test_a_misspelt_retention_is_reported_and_removes_nothing(cold):
    cold.configure(retention_days=0.00001, retention_day=365)
    await cold.up()
    kai = await cold.bus("kai/x")
    closed = await kai.send(kai.address, "closed")
    await kai.close(closed.id)
    for command in ("up", "status", "doctor"):
        done = await cold.cli(command)
        assert "'retention_day' is no setting. The nearest is retention_days." in done.stdout + done.stderr

    def sweeps():
        return cold.files.node_log.read_text().count("retention held back")

    old_enough = sweeps() + 6  # There are four in each period of retention.
    await until(lambda: sweeps() >= old_enough)
    assert await stored(kai) == ["closed"]

    # The correction counts at once, although this host has read the short time before.
    corrected = cold.home.config_file.read_text().replace("retention_days", "# ").replace("_day ", "_days ")
    write_file(cold.home.config_file, corrected)
    await remove_old(kai.session.host)
    assert await stored(kai) == ["closed"]
    assert (await cold.json("status"))["warnings"] == []
