"""What natsbus adds to a landing in a repository of 10,000 files, beyond git's own merge and the test."""

import asyncio
import statistics
import time

from benchmarks.harness import running_rig
from tests.repositories import commit, git, repository
from tests.rig import until

FILES = 10_000
ROUNDS = 5


def large_repository(folder):
    root = repository(folder)
    for number in range(FILES):
        file = root / f"package{number // 100}" / f"module{number}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"NUMBER = {number}\n" * 20)
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--message", "Add the modules")
    git(root, "branch", "night")
    return root


def move_night(side, name):
    git(side, "checkout", "--quiet", "--detach", "night")
    commit(side, name)
    git(side, "branch", "--force", "night")


def by_hand(side, number):
    """Gives the seconds that git takes to merge and to move the branch."""
    commit(side, f"by-hand{number}")
    work = git(side, "rev-parse", "HEAD")
    move_night(side, f"other{number}")
    git(side, "checkout", "--quiet", "--detach", work)
    began = time.perf_counter()
    git(side, "merge", "--quiet", "--no-edit", "night")
    git(side, "update-ref", "refs/heads/night", "HEAD")
    return time.perf_counter() - began


async def measure(report):
    async with running_rig() as rig:
        root = await asyncio.to_thread(large_repository, rig.cwd / "shop")
        side = rig.cwd / "side"
        git(root, "worktree", "add", "--quiet", "--detach", side)
        sender = await rig.bus("alita/work-hub")
        mail = sender.session.host.mail
        signal = f"{rig.cwd}/$NATSBUS_JOB"
        agent = f"touch $NATSBUS_JOB.py {signal}.up; until test -e {signal}.go; do sleep 0.01; done"
        await rig.cli("register", "shop", root)
        await rig.cli("dispatch", "allow", "shop", "--from", "alita", "--test", "true")
        await rig.cli("dispatch", "model", "sonnet", "--", "sh", "-c", agent)
        await rig.cli("dispatch", "start")

        bare, landing, all_steps = [], [], []
        for number in range(ROUNDS):
            sent = await sender.send("shop", "Add a module", type="request", test="true", onto="night")
            await until((rig.cwd / f"{sent.id}.up").exists)
            bare.append(await asyncio.to_thread(by_hand, side, number))  # The branch moves on, so a merge is needed.
            await asyncio.sleep(1)  # git reads again the files that are as new as its index.
            released = time.time()
            (rig.cwd / f"{sent.id}.go").touch()
            assert (await sender.wait([sent.task_id], timeout=120)).outcome == "done"
            tested, landed = (await mail.peek_mark((await mail.find(sent.id)).to, sent.id)).checks
            landing.append(landed["at"] - tested["at"])
            all_steps.append(landed["at"] - released)

        own = statistics.median(bare)
        report.figure("git's own merge and move, with 10,000 files", own * 1000, "ms")
        report.figure("What a landing adds to that", (statistics.median(landing) - own) * 1000, "ms", 1000)
        report.figure(
            "The same from the agent's exit, with its commit and its test",
            (statistics.median(all_steps) - own) * 1000,
            "ms",
        )
