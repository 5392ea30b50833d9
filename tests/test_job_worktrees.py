"""Jobs in worktrees: side by side, on branches of their own, and away from the live checkout."""

import asyncio
import shlex
from pathlib import Path

import pytest

from natsbus.home import projects, runs
from natsbus.runners.jobs import overview
from natsbus.runners.jobs.branches import expire
from tests.repositories import add_submodule, branches, commit, git, repository, worktree_count
from tests.rig import until


class Shop:
    """A project that is the folder `api` of its repository, which has somebody's unfinished edit in it."""

    def __init__(self, yard):
        self.yard = yard
        self.root = repository(yard.rig.cwd / "repository")
        (self.root / "api").mkdir()
        commit(self.root, "api/app.py", "old\n")
        commit(self.root, ".gitignore", "*.local\n")
        (self.root / "api/app.py").write_text("unfinished\n")
        hook = self.root / ".git/hooks/pre-commit"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        self._head = git(self.root, "rev-parse", "HEAD")
        projects.register(yard.rig.home, "shop", self.root / "api")

    async def send(self, edit, *, gated=False, **job):
        """The agent notes its start and edits. If `gated`, it then waits to be released."""
        outside = shlex.quote(str(self.yard.rig.cwd))
        gate = f"until test -e {outside}/scillm/$NATSBUS_JOB.go; do sleep 0.02; done" if gated else "true"
        script = f"cat > /dev/null; {edit}; echo $NATSBUS_JOB >> {outside}/started; {gate}"
        return await self.yard.send(to="shop", script=script, **job)

    def on_branch(self, job, path):
        return git(self.root, "show", f"natsbus/job-{job}:{path}")

    def is_untouched(self):
        same_files = git(self.root, "status", "--porcelain", "--ignored") == "M api/app.py"
        same_edit = (self.root / "api/app.py").read_text() == "unfinished\n"
        return same_files and same_edit and git(self.root, "rev-parse", "HEAD") == self._head


async def test_two_jobs_of_one_project_run_side_by_side_through_a_server_restart_each_once(yard):
    shop = Shop(yard)
    allowed = await yard.rig.json("dispatch", "allow", "shop", "--from", "alita", "--test", "grep", "--worktree")
    assert allowed["worktree"] is True
    await yard.start(API_KEY="key")
    jobs = {}
    for word in ("first", "second"):
        edit = f"echo {word} $API_KEY > app.py; touch {word}.py"
        jobs[word] = await shop.send(edit, gated=True, test=f"grep {word} app.py")
    await until(lambda: len(yard.started()) == 2)
    assert worktree_count(shop.root) == 2

    await yard.rig.kill_server()
    for word, job in jobs.items():
        result = await yard.finish(job)
        changed = ["api/app.py", f"api/{word}.py"]
        assert f"Branch natsbus/job-{job} changes 2 files: {', '.join(changed)}." in result.summary
        verdict = {"status": "done", "verified": True, "attempts": 1, "model": result.details["model"]}
        work = {"branch": f"natsbus/job-{job}", "commits": 1, "changed": changed, "worktree": None}
        base, commit = git(shop.root, "rev-parse", "HEAD", f"natsbus/job-{job}").split()
        assert result.details == verdict | work | {"base": base, "commit": commit}
        assert shop.on_branch(job, "api/app.py") == f"{word} key"
        assert await yard.tally(job) == ("done", 1, 1)
    assert sorted(yard.started()) == sorted(jobs.values())
    assert shop.is_untouched() and worktree_count(shop.root) == 0


async def test_however_a_job_ends_its_work_is_kept_and_nothing_else(yard):
    refused = await yard.rig.cli("dispatch", "allow", "docs", "--worktree", code=1)
    assert "no git repository" in refused.stderr
    shop = Shop(yard)
    for project in ("shop", "docs"):
        yard.set("allow", project, to={"from": ["alita"], "worktree": True})
    await yard.start()

    await yard.send(to="docs", script="touch edited")
    assert (await yard.wake()).summary.startswith("failed: ") and not (yard.rig.cwd / "docs/edited").exists()

    await shop.send("true")
    result = await yard.wake()
    assert "changed nothing" in result.summary and result.details["branch"] is None
    assert branches(shop.root) == ["main"]

    failed = await shop.send("echo half > app.py; exit 3")
    assert (await yard.wake()).details["changed"] == ["api/app.py"] and shop.on_branch(failed, "api/app.py") == "half"

    rerun = await shop.send("echo again >> app.py", gated=True)
    cancelled = await shop.send("echo begun > app.py", gated=True)
    await until(lambda: {rerun, cancelled} <= set(yard.started()))
    await yard.until(cancelled, "in_progress")
    await yard.stop()
    await yard.sender.cancel(cancelled)
    await yard.start()
    await until(lambda: yard.started().count(rerun) == 2)
    await yard.finish(rerun)
    assert shop.on_branch(rerun, "api/app.py").split() == ["old", "again", "again"]

    async def names_its_branch():
        return f"Branch natsbus/job-{cancelled} changes" in (await overview.find(yard.host, cancelled)).note

    await until(names_its_branch)
    assert shop.on_branch(cancelled, "api/app.py") == "begun" and worktree_count(shop.root) == 0

    # A worktree stays for files that git ignores, until retention. One with uncommitted work stays for good.
    noted = await shop.send("touch notes.local")
    assert "notes.local" in (await yard.wake()).summary
    strayed = await shop.send("git checkout --quiet --detach; echo astray > app.py")
    assert (await yard.wake()).details["worktree"] == str(yard.files.worktrees / strayed)
    home = yard.rig.home
    await until(lambda: {run.name for run in runs.recorded(home, runs.JOB)} == {noted, strayed})
    for run in runs.recorded(home, runs.JOB):
        await asyncio.to_thread(expire, home, run)
    assert [path.name for path in yard.files.worktrees.iterdir()] == [strayed]
    assert [run.name for run in runs.recorded(home, runs.JOB)] == [strayed]
    assert f"natsbus/job-{noted}" not in branches(shop.root) and shop.on_branch(failed, "api/app.py") == "half"
    assert shop.is_untouched()

    allowed = await yard.rig.json("dispatch", "allow", "shop", "--remove", "--worktree")
    assert allowed == {"project": "shop", "from": ["alita"], "test": []}


async def test_a_job_gets_the_submodules_and_loses_nothing_that_it_writes_in_them(yard):
    shop = Shop(yard)
    for name in ("lib", "unused"):
        add_submodule(shop.root, name)
    git(shop.root, "submodule", "--quiet", "deinit", "--force", "unused")
    yard.set("allow", "shop", to={"from": ["alita"], "test": ["test"], "worktree": True})
    await yard.start()

    await shop.send("echo new > app.py", test="test -e ../lib/unpushed.py")
    details = (await yard.wake()).details
    assert (details["verified"], details["changed"], details["worktree"]) == (True, ["api/app.py"], None)

    who = "-c user.name=Kai -c user.email=kai@example.org"
    edits = {
        "unused/new.py": "echo work > ../unused/new.py",
        "lib/new.py": "echo work > ../lib/new.py",
        "lib/README.md": f"echo work > ../lib/README.md; git -C ../lib {who} commit --quiet --all --message Work",
    }
    for file, edit in edits.items():
        await shop.send(edit)
        result = await yard.wake()
        assert Path(result.details["worktree"], file).read_text() == "work\n"
        assert "changed nothing" not in result.summary


@pytest.mark.parametrize("then", ["true", "git add --all"])
async def test_a_link_to_the_projects_own_folder_is_never_committed(yard, then):
    shop = Shop(yard)
    (shop.root / ".git/info/exclude").write_text("node_modules/\n")
    (shop.root / "node_modules").mkdir()
    yard.set("allow", "shop", to={"from": ["alita"], "worktree": True})
    await yard.start()
    await shop.send(f"ln -s {shop.root}/node_modules ../node_modules; ln -s app.py alias.py; {then}")
    result = await yard.wake()
    assert (result.details["changed"], result.details["worktree"]) == (["api/alias.py"], None)
    assert "deleted with the worktree: node_modules" in result.summary and (shop.root / "node_modules").is_dir()
