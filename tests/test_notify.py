"""Telling the owner, against services on loopback, stand-ins for the desktop's programs, and a real ntfy server."""

import json
import os
import re
import signal
import stat
import sys

import pytest

from natsbus import Bus, Refused
from natsbus.bus.waking.activity import Activity
from natsbus.core.views import Need
from natsbus.outbound.notify import notes, targets
from natsbus.outbound.notify.notifications import Notifications
from tests.hosts import another_host, link
from tests.notified import SECRET, Phone, Service, ask
from tests.rig import texts, until
from tests.tasks import delegate, wake
from tests.test_recovery import flip_in, spoil

HOSTILE = '" & (do shell script "x") & <b>$(y)</b> \\n \x1b[2J'


async def test_a_url_is_kept_secret_by_every_command(cold):
    service = await Service.start(cold, 500)
    said = []

    async def notify(*words, **options):
        done = await cold.cli("notify", *words, **options)
        said.append(done.stdout + done.stderr)
        return said[-1]

    await notify("add", "--no-text", stdin=f"\ufeff{service.url}\r\n".encode())
    assert stat.S_IMODE(targets.file_of(cold.home).stat().st_mode) == 0o600
    assert await notify("list") == f"1\tjson://127.0.0.1:{service.port}/****\tno-text\t\n"
    assert "sending failed" in await notify("test", code=1)
    assert "sending failed" in await notify("list", "--json")
    service.status = 200
    assert ": sent" in await notify("test", "1")
    assert (service.tries, len(service.taken)) == (2, 1)
    assert "failed" not in await notify("list")

    assert "cannot use that URL" in await notify("add", f"nosuch://{SECRET}", code=1)
    assert "one line" in await notify("add", stdin=f"{service.url}\n{service.url}".encode(), code=1)
    assert "Only ntfy" in await notify("add", service.url, "--replies", code=1)
    await notify("add", "desktop", service.url, code=2)
    assert "notify add URL" in await notify(service.url, code=2)
    assert "takes no argument" in await notify("list", service.url, code=2)
    await notify("remove", service.url)
    await notify("remove", service.url, code=1)
    assert "Nothing notifies you" in await notify("test", code=1)

    targets.file_of(cold.home).write_text(f'[{{"url": "{service.url}"}}]')
    assert "is damaged" in await notify("list", code=1)
    assert SECRET not in "".join(said)


async def test_neither_the_node_nor_the_library_loads_apprise(cold):
    script = "import sys, natsbus.cli.host.node_parts, natsbus.cli.host.notify, natsbus.api; print(*sys.modules)"
    loaded = (await cold.cli("-c", script, program=[sys.executable])).stdout.split()
    assert "natsbus.outbound.notify.notifier" in loaded
    assert "apprise" not in loaded


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        ("osascript", r'kai/a asks: " & (do shell script "x") & <b>$(y)</b> \n \x1b[2J'),
        ("notify-send", r'kai/a asks: " &amp; (do shell script "x") &amp; &lt;b&gt;$(y)&lt;/b&gt; \\n \\x1b[2J'),
    ],
)
async def test_on_the_desktop_a_text_stays_text(cold, monkeypatch, program, shown):
    monkeypatch.setenv("PATH", str(cold.cwd))
    notifications = Notifications(cold.home)
    with pytest.raises(Refused, match="needs notify-send"):
        await notifications.add("desktop")
    stand_in = cold.cwd / program
    stand_in.write_text('#!/bin/sh\nprintf "%s\\0" "$@" > "$0.arguments"\n')
    stand_in.chmod(0o755)
    await notifications.add("Desktop")

    (target,) = targets.load(cold.home)
    need = Need(id="x", kind="question", host="laptop", title="kai/a asks", text=HOSTILE)
    await notes.deliver(cold.home, target, *notes.compose(target, [need]))
    arguments = (cold.cwd / f"{program}.arguments").read_text().split("\0")[:-1]
    assert arguments[-3:] == ["--", "natsbus", shown]

    stand_in.write_text("#!/bin/sh\nexit 1\n")
    assert [one.fault for one in await notifications.test()] == ["sending failed: the desktop did not show it"]


def desktop_program(folder, name):
    """A stand-in for a program that shows notifications, and the file in which it notes their texts."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text('#!/bin/sh\necho "$@" >> "$0.log"\n')
    (folder / name).chmod(0o755)
    return folder / f"{name}.log"


async def test_a_test_is_sent_by_the_node_with_its_own_variables(cold, monkeypatch, tmp_path):
    shown = desktop_program(tmp_path / "callers", "notify-send")
    callers = {"PATH": str(shown.parent)}
    monkeypatch.setenv("PATH", str(tmp_path / "nodes"))
    rig = await cold.up()
    await rig.cli("notify", "add", "desktop", env=callers)
    done = await rig.cli("notify", "test", env=callers, code=1)
    assert "neither notify-send nor osascript" in done.stdout and "natsbus down" in done.stderr
    assert not shown.exists()
    assert "neither notify-send" in (await rig.cli("doctor", env=callers, code=1)).stdout

    shown = desktop_program(tmp_path / "nodes", "notify-send")
    assert (await rig.cli("notify", "test", env={"PATH": "/nowhere"})).stdout == "1 (desktop): sent\n"
    assert shown.read_text().count("This is a test") == 1


@pytest.mark.long
async def test_a_banner_that_macos_may_have_hidden_does_not_count_as_seen(cold, monkeypatch, tmp_path):
    handed_over = desktop_program(tmp_path / "bin", "osascript")
    monkeypatch.setenv("PATH", str(handed_over.parent))
    rig = await cold.up()
    for command in (["notify", "add", "desktop"], ["notify", "test"], ["notify", "list"]):
        done = await rig.cli(*command)
        assert "Script Editor" in done.stdout + done.stderr and ": sent" not in done.stdout
    (check,) = [check for check in (await rig.json("doctor"))["checks"] if check["name"] == "notify"]
    assert check["status"] == "warn"

    # A linked host with a target of its own does not leave the telling to the banner.
    pair = await link(rig, await another_host(rig, "mini"))
    await ask(await rig.bus("kai/one"), "on the laptop")
    await until(lambda: "on the laptop" in handed_over.read_text())
    phone = await Service.start(rig)
    await pair.mini.cli("notify", "add", phone.url)
    await phone.hears("on the laptop")


MENTIONS = "@everyone @here x@everyone <@123> <@&456> <!channel> <!subteam^S1|ops> <at>all</at> <users/all> @**all**"
ON_LOOPBACK = """
import sys
from apprise.plugins import discord, slack
from natsbus.__main__ import main
discord.NotifyDiscord.notify_url = slack.NotifySlack.webhook_url = sys.argv.pop(1)
main()
"""


async def test_an_agents_text_mentions_nobody(rig, kai):
    chat = await Service.start(rig)
    webhook = await Service.start(rig)
    await rig.cli("notify", "add", f"mmost://127.0.0.1:{chat.port}/{SECRET}")
    await rig.cli("notify", "add", webhook.url)
    await ask(kai, MENTIONS)
    await until(lambda: chat.taken)
    await webhook.hears(MENTIONS)

    # These two have fixed addresses, so only a sender that is started by hand can reach a stand-in.
    for url in (f"discord://{'1' * 18}/{'t' * 64}", "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"):
        delivery = json.dumps({"url": url, "title": "natsbus", "body": MENTIONS, "receipt": ""})
        program = [sys.executable, "-c", ON_LOOPBACK, f"http://127.0.0.1:{chat.port}"]
        await rig.cli("sender", program=program, stdin=delivery.encode(), code=None)
    assert len(chat.taken) == 3
    for request in chat.taken:
        assert not re.search(r"@(everyone|here|123|&|\\?\*)|<(!|at|users)", request), request
        assert "@everyone @here x@everyone" in request.replace("\N{ZERO WIDTH SPACE}", "")


@pytest.mark.long
async def test_each_cause_is_told_once_and_nothing_else_is(cold):
    cold.configure(blocked_sec=0.5)
    rig = await cold.up()
    alita = await rig.bus("alita/hub")
    kai = await rig.bus("kai/one")
    owner = await rig.bus("owner")
    service = await Service.start(rig)
    await kai.notifications.add(service.url)

    await kai.send("owner", "a notice", priority="high")
    await delegate(alita, "owner", "a chore")
    listening = await rig.bus("alita/listening")
    await rig.watch(listening)
    await kai.update_status((await delegate(listening, kai)).id, "failed", "attended")

    # The owner waits for Vera and she for the owner, which her question says well enough.
    vera = await rig.bus("vera/one")
    await delegate(owner, vera)
    await ask(vera, "Which\none?")
    await kai.send("owner", "x" * 199 + "yz", priority="urgent")
    await kai.update_status((await delegate(alita, kai)).id, "failed", "no disk")
    async with Bus.connect("alita/gone", home=rig.home.path) as leaving:
        await delegate(leaving, "vera/away", "late", response_by="0.5s")
    await delegate(alita, kai)
    await delegate(kai, alita, "round")
    await service.hears("wait for each other")
    await service.hears("has stalled")
    await Activity(kai.session, "claude", None).report("blocked")
    await service.hears("permission prompt")

    await rig.down()
    spoil(rig, "mail", flip_in("a notice"))
    rig.configure(min_free_mb=10**9)
    await rig.up()
    await service.hears("nearly full")
    await service.hears("damaged")
    starts = [
        "A task of alita/gone has stalled: ",
        "The store on laptop is nearly full: Free some space",
        "The store on laptop was found damaged: ",
        "These wait for each other: alita/hub, kai/one: round",
        "Urgent from kai/one: xxx",
        "kai/one has failed at a task of alita/hub: failed: no disk",
        "kai/one stands at a permission prompt",
        "vera/one asks: Which one?",
    ]
    assert len(service.lines) == len(starts), service.lines
    assert [line[: len(start)] for line, start in zip(sorted(service.lines), starts, strict=True)] == starts


@pytest.mark.long
async def test_a_burst_is_one_notification_which_a_slow_or_failing_service_does_not_delay(cold):
    cold.configure(blocked_sec=3600)
    rig = await cold.up()
    kai = await rig.bus("kai/one")
    await Activity(kai.session, "claude", None).report("blocked")  # It is never blocked for long enough to be told of.
    slow = await Service.start(rig, None)
    failing = await Service.start(rig, 503)
    good = await Service.start(rig)
    await kai.close((await ask(kai, "withdrawn")).id)
    for number in range(7):
        await ask(kai, f"burst {number}")
    await kai.notifications.add(slow.url)
    await kai.notifications.add(failing.url, text=False)
    await kai.notifications.add(good.url)
    await until(lambda: good.taken and slow.tries)
    assert good.lines == [*(f"{kai.address} asks: burst {n}" for n in range(5)), "and 2 more: natsbus status"]

    await kai.send("owner", "x" * 199 + "yz", priority="urgent")
    await good.hears("Urgent")
    assert good.taken[1:] == [f"Urgent from {kai.address}: {'x' * 199}y…"]
    assert (slow.tries, slow.taken) == (1, [])

    async def faults():
        return [bool(target.fault) for target in await kai.notifications.list()]

    await until(lambda: failing.tries > 1)
    assert await faults() == [False, True, False]
    doctor = (await rig.cli("doctor", code=1)).stdout
    assert "natsbus notify test 2" in doctor
    failing.status = slow.status = 200
    await failing.hears("more")
    await slow.hears("Urgent")
    assert failing.lines[:5] == [f"{kai.address} asks"] * 5
    assert slow.taken == good.taken

    async def recovered():
        return not any(await faults())

    await until(recovered)
    assert SECRET not in doctor + rig.files.node_log.read_text()


@pytest.mark.long
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, 200), (signal.SIGTERM, 503)])
async def test_a_node_that_ends_in_the_middle_of_a_request_neither_repeats_nor_loses_it(rig, kai, stop, status):
    service = await Service.start(rig, None)
    await kai.notifications.add(service.url)
    await ask(kai, "first")
    await until(lambda: service.tries)
    os.kill(rig.files.node.pid(), stop)
    await until(lambda: not rig.files.node.held())
    await rig.up()

    service.status = status
    await until(lambda: service.taken or service.tries > 1)
    service.status = 200
    await ask(kai, "second")
    await service.hears("second")
    assert service.lines == [f"{kai.address} asks: first", f"{kai.address} asks: second"]


@pytest.mark.long
async def test_of_two_hosts_only_one_tells(pair, alita):
    crew = await pair.mini.bus("kai/crew")
    on_hub = await Service.start(pair.hub)
    on_mini = await Service.start(pair.hub, None)
    await alita.notifications.add(on_hub.url)
    await ask(crew, "only the hub has a URL")
    await crew.update_status((await delegate(await pair.mini.bus("vera/far"), crew)).id, "failed", "far away")
    await on_hub.hears("only the hub")
    await on_hub.hears("far away")

    async def hub_knows_that_mini_tells():
        report = await alita.session.host.store.host_reports.get("mini.told")
        return report and report["tells"]

    async def has_crossed(sent):
        return sent.id in [need.message_id for need in (await alita.attention()).items]

    # The link is cut after a question has crossed, and before its host can say that it has told it.
    await crew.notifications.add(on_mini.url)
    await until(hub_knows_that_mini_tells)
    crossed = await ask(crew, "crossed")
    await until(lambda: has_crossed(crossed))
    await pair.cut()
    on_mini.status = 200
    await ask(alita, "from the hub")
    await on_mini.hears("crossed")
    await on_hub.hears("from the hub")

    await pair.mend()
    await delegate(crew, alita)
    await delegate(alita, crew)
    await on_hub.hears("wait for each other")
    await ask(crew, "last")
    await on_mini.hears("last")
    assert on_mini.lines == ["kai@mini/crew asks: crossed", "kai@mini/crew asks: last"]
    assert len(on_hub.lines) == 4


@pytest.mark.long
async def test_a_tap_answers_once_and_nothing_else_has_any_effect(rig, kai):
    phone = await Phone.start(rig)
    awkward = 'já, "nein"; =?UTF-8?Q?x?= 100%25'
    first = await ask(kai, "first?", choices=["yes", awkward])
    closed = await ask(kai, "closed?", choices=["yes"])
    last = await ask(kai, "last?", choices=["one", "two"])
    await rig.cli("notify", "add", phone.url, "--replies")
    await rig.cli("notify", "test")
    of_first = await phone.buttons("first?")
    of_closed = await phone.buttons("closed?")
    of_last = await phone.buttons("last?")
    await kai.close(closed.id)

    yes = of_first["yes"]
    signature = yes["body"].rpartition(".")[2]
    forgeries = ("yes", f"{first.id}.0.{'0' * 32}", f"{first.id}.1.{signature}", f"{last.id}.0.{signature}", "{}")
    for forgery in forgeries:
        await phone.tap(yes, forgery)
    await phone.tap(of_closed["yes"])
    await phone.tap(of_first[awkward])
    answer = await wake(kai)
    assert (answer.summary, answer.from_person) == (awkward, True)

    # A replay, a change of mind and a late tap come while the node is down, and then a good one.
    overdue = await ask(kai, "overdue?", choices=["yes"], response_by="0.5s")
    of_overdue = await phone.buttons("overdue?")
    await rig.down()
    for button in (of_first[awkward], yes, of_overdue["yes"], of_last["two"], of_last["one"]):
        await phone.tap(button)
    rig.configure(blocked_sec=0)
    await rig.up()
    assert (await wake(kai)).summary == "two"

    await Activity(kai.session, "claude", None).report("blocked")
    assert await phone.buttons("permission prompt") == {}
    assert await texts(kai) == [awkward, "two"]
    assert [need.message_id for need in (await kai.attention()).items] == [overdue.id, None]
    assert SECRET not in rig.files.node_log.read_text()
