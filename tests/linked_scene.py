"""Two linked hosts in the middle of their work, as a release stores them.

`python -m tests.linked_scene NAME` writes `linked-NAME.tar.gz`, with both homes and their projects, and a backup of
each host into `tests/released/`. Run it in a checkout of that release. `unpack` and `settle` put them to use.
"""

import asyncio
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

from natsbus.home import projects
from natsbus.links.certificates import issue
from natsbus.runners.jobs import config
from tests.hosts import another_host, link
from tests.repositories import git, repository
from tests.rig import Rig, free_port, until
from tests.spawning import Workshop
from tests.tasks import arrived, delegate, reaches

RELEASED = Path(__file__).parent / "released"
_WRITTEN_IN = Path("/tmp/natsbus")
_TIMELESS = {
    "retention_days": 1e6,
    "wait_quiet_hours": 1e6,
    "session_ttl_min": 1e8,
    "gone_grace_sec": 1e8,
    "stall_min": 1e8,
    "worker_start_sec": 1e8,
}
"""With these settings, the scene is the same on whatever day it is opened."""
_MODELS = {
    "fixing": "cat > /dev/null; echo fixed > fix.txt; echo Fixed",
    "failing": "cat > /dev/null; echo No luck; exit 3",
    "slow": 'cat > /dev/null; echo begun >> slow.txt; until test -e "$NATSBUS_HOME/go"; do sleep 0.05; done',
}
_KEPT = (
    "AGENT_MAP.json",
    "HOST",
    "config.toml",
    "links.json",
    "store",
    "workspaces",
    "dispatch/jobs",
    "dispatch/worktrees",
    "node/clients.json",
    "node/workers/*/busy.lock",
    "runs",
)
_SECRETS = ("password", "certificate", "key", "peer_ca", "own_ca")


async def _stall(laptop):
    """It comes first, since only this task is to meet a short `stall_min`."""
    laptop.configure(**_TIMELESS | {"stall_min": 0.001})
    await laptop.up()
    alita = await laptop.bus("alita/hub")
    await laptop.bus("vera/docs")
    await reaches(alita, await delegate(alita, "vera/docs", "unread work", task_id="stalled"), "stalled: unread")
    await laptop.down()
    laptop.configure(**_TIMELESS)
    await laptop.up()
    return alita


async def _tasks(alita, calendar, crew):
    async def begun(executor, name):
        task = await delegate(alita, executor, f"{name} work", task_id=name)
        await executor.read((await arrived(executor, task)).id)
        await reaches(alita, task, "in_progress")
        return task

    await begun(crew, "first")
    await delegate(alita, crew, "held work", task_id="held", after=["first"])
    await crew.reply((await begun(crew, "passed-on")).id, "Yours", hand_to=calendar.address)
    await alita.reply((await begun(calendar, "moved")).id, "Take over", hand_to=crew.address)
    await alita.cancel((await begun(crew, "cancelled")).task_id, "No need")
    await crew.reply((await begun(crew, "failed")).id, "It cannot be done", status="failed")
    await crew.reply((await begun(crew, "asked")).id, "Which branch?", type="question")
    done = await begun(crew, "done")
    await crew.reply(done.id, "All done")
    await alita.close((await arrived(alita, done)).id)

    gathered = await alita.send([calendar.address, crew.address], "gathered work", gather=True)
    await calendar.reply(gathered.id, "My half")
    return await begun(crew, "withdrawn")


async def _jobs(mini, alita):
    projects.register(mini.home, "depot", repository(mini.cwd / "depot"))
    allowance = {"from": ["alita@laptop"], "test": ["grep"], "worktree": True}
    config.put(mini.home, ("allow", "depot"), lambda _: allowance)
    config.put(mini.home, ("max_jobs",), lambda _: 1)
    for model, script in _MODELS.items():
        config.put(mini.home, ("models", model), lambda _, script=script: ["sh", "-c", script])
    await mini.cli("dispatch", "start")

    async def job(name, status, **options):
        task = await delegate(alita, "depot@mini", f"{name} work", task_id=name, job=options, allow_unknown=True)
        await reaches(alita, task, status)
        return task

    await job("job-done", "done", model="fixing", test="grep fixed fix.txt")
    await job("job-failed", "failed", model="failing")
    running = await job("job-running", "in_progress", model="slow")
    await until((mini.home.path / "dispatch/worktrees" / running.id / "slow.txt").exists)
    await alita.cancel((await job("job-cancelled", "sent", model="fixing")).task_id)
    await job("job-queued", "sent", model="fixing")


async def _worker(laptop):
    shop = Workshop(laptop)
    words = ["claude", "worker's work", "--worktree", "--as", "alita/hub"]
    worker = await laptop.json("spawn", *words, cwd=shop.project, env=shop.variables)
    await laptop.cli("read", worker["id"], env=(await shop.started("claude-1"))["variables"])
    Path(worker["worktree"], "draft.txt").write_text("half done\n")


async def _mail_to_the_owner(laptop, alita, crew):
    owner = await laptop.bus("owner")
    await owner.close((await alita.send("owner", "Seen already")).id)
    await alita.send("owner", "The release is out")
    await crew.send("owner", "Delete the old tables?", choices=["yes", "no"])

    async def has_both():
        return len((await owner.inbox()).messages) == 2

    await until(has_both)


async def _play(laptop):
    alita = await _stall(laptop)
    mini = await another_host(laptop, "mini", **_TIMELESS)
    pair = await link(laptop, mini)
    crew = await mini.bus("kai/crew")
    withdrawn = await _tasks(alita, await laptop.bus("kai/calendar"), crew)
    await _jobs(mini, alita)
    await _worker(laptop)
    await _mail_to_the_owner(laptop, alita, crew)

    # These are on one host's disk only.
    await pair.cut()
    await alita.cancel(withdrawn.task_id, "Too late")
    await delegate(alita, crew, "queued work", task_id="queued")
    await crew.send("alita/hub", "sent while the link was down")
    return mini


def _edit_link(rig, **fields):
    document = json.loads(rig.home.links_file.read_text())
    document["links"][0] |= fields
    rig.home.links_file.write_text(json.dumps(document, indent=2))


async def _write(name):
    _WRITTEN_IN.mkdir()
    os.environ["HOME"] = str(_WRITTEN_IN)
    laptop = Rig(_WRITTEN_IN)
    try:
        rigs = (laptop, await _play(laptop))
        for rig in rigs:  # A repository is no place for secrets.
            _edit_link(rig, **dict.fromkeys(_SECRETS, ""))
            for secret in ("token", "http-token"):
                (rig.files.folder / secret).unlink(missing_ok=True)
            await rig.cli("backup", RELEASED / f"linked-{name}-{rig.host}.zip")
            await rig.cli("down")
    finally:
        await laptop.close()
    kept = [path for rig in rigs for pattern in _KEPT for path in rig.home.path.glob(pattern)]
    with tarfile.open(RELEASED / f"linked-{name}.tar.gz", "x:gz") as archive:
        for path in [*kept, laptop.cwd / "shop", rigs[1].cwd / "depot"]:
            archive.add(path, path.relative_to(_WRITTEN_IN), filter=lambda one: None if ".sample" in one.name else one)
    shutil.rmtree(_WRITTEN_IN)


def unpack(name, folder):
    """Put both homes and their projects into the folder of two rigs."""
    with tarfile.open(RELEASED / f"linked-{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    git(folder / "laptop-work/shop", "worktree", "repair", ".natsbus/worktrees/claude-1")
    git(folder / "mini-work/depot", "worktree", "repair", *folder.glob("mini-home/dispatch/worktrees/*/"))


def settle(laptop, mini):
    """Give the homes the paths that their projects have now, new secrets for their link, and free ports."""
    folder = laptop.cwd.parent
    for file in folder.glob("*-home/**/*.json"):
        file.write_text(file.read_text().replace(str(_WRITTEN_IN), str(folder)))
    address = f"127.0.0.1:{free_port()}"
    shared = {"address": address, "password": os.urandom(8).hex()}
    dialling = issue("laptop")
    listening = issue("mini", dialled_as="127.0.0.1")
    _edit_link(laptop, **shared, certificate=dialling.certificate, key=dialling.key, peer_ca=listening.ca)
    _edit_link(
        mini, **shared, certificate=listening.certificate, key=listening.key, peer_ca=dialling.ca, listen=address
    )
    for rig in (laptop, mini):
        rig.configure(port=free_port(), http_port=free_port())


if __name__ == "__main__":
    asyncio.run(_write(sys.argv[1]))
