"""A new worktree has what a test needs, none of which is taken for work or leads to the live checkout."""

import os
from pathlib import Path

import pytest

from natsbus.home import projects
from natsbus.home.surroundings import this_process
from natsbus.runners import checkout, environment
from natsbus.runners.git import merges, worktrees
from natsbus.runners.git.command import Git
from tests.landing import Shop, result_of
from tests.repositories import branches, commit, git, repository, worktree_count


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def live(tmp_path):
    root = repository(tmp_path.resolve() / "live")
    commit(root, ".gitignore", ".env\nkeys/\n.venv/\n*.log\n")
    commit(root, ".worktreeinclude", "\ufeff.env\r\nkeys/\r\n.venv/\r\nnotes.txt\r\n")
    write(root, {".env": "SECRET", "keys/a b*": "key", ".venv/pyvenv.cfg": "", "notes.txt": "", "debug.log": ""})
    return root


def make(live):
    worktree = worktrees.plan(this_process(), live, live.with_name("tree"), "natsbus/tree")
    worktrees.make(this_process(), worktree)
    return worktree, Path(worktree.root)


def test_only_files_that_are_named_and_ignored_are_copied_and_they_keep_no_worktree(live):
    (live / "keys/live").symlink_to(live / "README.md")
    worktree, root = make(live)
    assert set(git(root, "ls-files", "--others").split("\n")) == {".env", "keys/a b*"}
    assert worktrees.remove(this_process(), worktree) == worktrees.Removal()


@pytest.mark.parametrize("name", [".env", "keys/a b*", "keys/new"])
def test_an_edit_among_the_copies_keeps_the_worktree(live, name):
    worktree, root = make(live)
    write(root, {name: "edited"})
    assert name.partition("/")[0] in worktrees.remove(this_process(), worktree).kept_because


def test_no_copy_is_written_through_a_link_of_the_commit(live, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    git(live, "worktree", "add", "--quiet", "-b", "trap", trap := tmp_path / "trap")
    (trap / "keys").symlink_to(outside)
    git(trap, "add", "keys")
    git(trap, "commit", "--quiet", "--message", "Link")
    planned = worktrees.plan(this_process(), live, live.with_name("tree"), "natsbus/tree")
    worktrees.make(this_process(), planned._replace(base=git(trap, "rev-parse", "HEAD")))
    assert not list(outside.iterdir())


@pytest.mark.parametrize("forced", [False, True])
def test_a_copy_is_in_no_commit_even_if_the_agent_has_unignored_or_committed_it(live, forced):
    worktree, root = make(live)
    commit(root, "first.py")
    if forced:
        git(root, "add", "--force", ".env")
        commit(root, "second.py")
    write(root, {".gitignore": "", "second.py": "more"})
    worktrees.commit_all(this_process(), worktree, "Work")
    history = git(root, "log", "--format=", "--name-only", f"{worktree.base}..HEAD")
    assert sorted(history.split()) == [".gitignore", "first.py", "second.py"]
    assert (root / ".env").read_text() == "SECRET"
    assert not worktrees.remove(this_process(), worktree).kept_because


@pytest.mark.parametrize(("name", "committed"), [("env.bak", False), ("README.md", False), ("env.bak", True)])
def test_a_copy_is_in_no_commit_under_another_name(live, name, committed):
    commit(live, "sample", "known to everybody")
    write(live, {".env": "KEY=known to nobody", "keys/sample": (live / "sample").read_text()})
    worktree, root = make(live)
    write(root, {name: "KEY=known to nobody", "same": (live / "sample").read_text(), "short": "key"})
    if committed:
        git(root, "add", name)
        commit(root, "short", "key")
    worktrees.commit_all(this_process(), worktree, "Work")
    assert git(root, "log", "--format=", "--name-only", f"{worktree.base}..HEAD").split() == ["same", "short"]
    assert f"no commit may hold '{name}'" in worktrees.uncommitted(this_process(), worktree)


async def test_what_prepare_makes_is_no_work_until_the_agent_edits_it(live, cold):
    script = "mkdir .venv; for name in made.log lock edited README.md .venv/pyvenv.cfg; do echo made >> $name; done"
    projects.set_commands(cold.home, "live", {"prepare": f"sh -c '{script}'"})
    worktree, root = make(live)
    await checkout.prepare(cold.home, worktree, "live")
    write(root, {"edited": "by the agent", "made.log": "by the test", ".gitignore": ""})
    work = checkout.put_away(cold.home, worktree, commit_message="Work")
    assert (work.files, work.kept, work.deleted) == ([".gitignore", "edited"], None, ())


async def test_a_lock_file_that_prepare_has_rewritten_stops_no_merge(live, cold):
    commit(live, "old.lock")
    projects.set_commands(cold.home, "live", {"prepare": "sh -c 'echo made | tee old.lock new.lock'"})
    worktree, root = make(live)
    await checkout.prepare(cold.home, worktree, "live")
    commit(root, "work.py")
    commit(live, "old.lock", "landed")
    commit(live, "new.lock", "landed")
    merges.merge(Git(this_process(), root), git(root, "rev-parse", "HEAD"), git(live, "rev-parse", "HEAD"), "Land")
    assert (git(root, "status", "--porcelain"), (root / "old.lock").read_text()) == ("", "landed")


def test_no_variable_leads_to_the_live_checkout(live, tmp_path):
    worktree, root = make(live)
    editable, other = tmp_path / "editable", tmp_path / "other"
    write(editable, {"pyvenv.cfg": "", "lib/python3.12/site-packages/shop.pth": f"{live}/src\n"})
    write(other, {"pyvenv.cfg": "", "lib/python3.12/site-packages/shop.pth": f"{live}-too/src\n"})
    (link := tmp_path / "link").symlink_to(live)
    variables = {
        "PATH": f"{live}/.venv/bin:{editable}/bin:{other}/bin:/bin",
        "VIRTUAL_ENV": f"{live}/.venv",
        "PYTHONPATH": f"{link}/src",
        "DATABASE": f"sqlite:///{live}/db",
        "NATSBUS_HOME": f"{live}/bus",
    }
    assert environment.inside(worktree, variables) == {
        "PATH": f"{root}/.venv/bin:{root}/.venv/bin:{other}/bin:/bin",
        "PYTHONPATH": f"{root}/src",
        "DATABASE": f"sqlite:///{root}/db",
        "NATSBUS_HOME": f"{live}/bus",
    }
    at_home = {"HOME": str(live), "PATH": f"{live}/bin"}
    assert environment.inside(worktree, at_home) == at_home


async def test_a_job_is_tested_in_its_own_environment_and_a_failed_prepare_costs_no_model(yard):
    shop = Shop(yard)
    commit(shop.root, ".gitignore", ".env\n.venv/\n")
    commit(shop.root, ".worktreeinclude", ".env\n")
    commit(shop.root, "prepare.sh", "mkdir -p .venv/bin; cp check .venv/bin; chmod +x .venv/bin/check\n")
    commit(shop.root, "check", "#!/bin/sh\ngrep good shared.txt && grep SECRET .env\n")
    write(shop.root, {".env": "SECRET", ".venv/bin/check": "#!/bin/sh\n"})
    (shop.root / ".venv/bin/check").chmod(0o755)
    yard.set("allow", "shop", "worktree", to=True)
    done = await yard.rig.cli("projects", "set", "shop", "--prepare", "sh prepare.sh", "--test", "check")
    assert "outside any client's sandbox" in done.stderr
    await yard.start(PATH=f"{shop.root}/.venv/bin:{os.environ['PATH']}")

    result = await result_of(yard.sender, await shop.send("echo bad > shared.txt", "echo good > shared.txt", test=None))
    assert (result.details["attempts"], result.details["verified"], result.details["changed"]) == (
        2,
        True,
        ["shared.txt"],
    )

    projects.set_commands(yard.rig.home, "shop", {"prepare": "sh -c 'touch half; echo no network; exit 3'"})
    sent = await shop.send("touch never.txt", test=None)
    failure = await result_of(yard.sender, sent)
    assert (failure.status, "no network" in failure.summary) == ("failed", True)
    assert not list(shop.outside.glob(f"prompt-{sent.id}*"))
    assert (worktree_count(shop.root), branches(shop.root)) == (0, ["main", result.details["branch"]])


async def test_only_the_owner_sets_a_known_projects_commands(cold):
    projects.register(cold.home, "shop", cold.cwd)
    assert "Did you mean" in (await cold.cli("projects", "set", "shopp", "--test", "x", code=1)).stderr
    assert "No shell" in (await cold.cli("projects", "set", "shop", "--test", "a && b", code=1)).stderr
    assert (
        "Only the owner"
        in (await cold.cli("projects", "set", "shop", "--test", "x", code=1, env={"NATSBUS_JOB": "j"})).stderr
    )
    await cold.cli("projects", "set", "shop", "--test", "make", "--prepare", "uv sync")
    await cold.cli("projects", "set", "shop", "--prepare", "")
    assert (await cold.json("projects"))["projects"] == [{"name": "shop", "path": str(cold.cwd), "test": "make"}]
