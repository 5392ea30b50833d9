"""A worktree is made whole or not at all, and is removed only if nothing would be lost."""

import shutil
from pathlib import Path

import pytest

from natsbus import Refused
from natsbus.home.runs import Work
from natsbus.home.surroundings import this_process
from natsbus.runners.git import worktrees
from natsbus.runners.git.worktrees import Removal
from tests.repositories import branches, commit, git, repository, worktree_count


@pytest.fixture
def shop(tmp_path):
    return repository(tmp_path / "-my 'shop'; #1")


def made(source, root, branch="work"):
    worktree = worktrees.plan(this_process(), source, root, branch)
    worktrees.make(this_process(), worktree)
    return worktree


def test_a_refusal_leaves_nothing_behind(shop, tmp_path):
    root = tmp_path / "trees/one"
    git(shop, "branch", "fix/login")
    refusals = dict.fromkeys(["-f", "a b", "a..b", "HEAD", "@{-1}", "", "a\0b"], "not a valid name")
    refusals |= {"main": "exists already", "fix": "beside", "main/more": "beside"}
    for branch, reason in refusals.items():
        with pytest.raises(Refused, match=reason):
            made(shop, root, branch)

    empty = tmp_path / "empty"
    empty.mkdir()
    with pytest.raises(Refused, match="no git repository"):
        made(empty, root)
    git(empty, "init", "--quiet")
    with pytest.raises(Refused, match="no commit yet"):
        made(empty, root)
    with pytest.raises(Refused, match="exists already"):
        made(shop, empty)

    raced = worktrees.plan(this_process(), shop, root, "raced")
    git(shop, "branch", "raced")
    with pytest.raises(Refused, match="raced"):
        worktrees.make(this_process(), raced)

    hook = shop / ".git/hooks/post-checkout"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho no disk >&2; exit 1\n")
    hook.chmod(0o755)
    with pytest.raises(Refused, match="no disk"):
        made(shop, root)
    assert (branches(shop), worktree_count(shop), root.exists()) == (["fix/login", "main", "raced"], 0, False)


def test_a_worktree_stays_while_it_holds_the_only_copy_of_something(shop, tmp_path, monkeypatch):
    commit(shop, ".gitignore", ".env\n*.pyc\n.cache/\n")
    git(shop, "config", "status.showUntrackedFiles", "no")
    (shop / "api").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(tmp_path))
        caller = this_process()
        worktree = made(shop / "api", tmp_path / "a tree", "it's;#$(x)")
    root = Path(worktree.root)
    assert worktree.folder == root / "api"
    assert worktree.folder.is_dir()

    def kept():
        return worktrees.remove(caller, worktree).kept_because

    (root / "api/new é.py").write_text("new")
    (root / "README.md").write_text("changed")
    assert "uncommitted work in 'README.md', 'api/new é.py'" in kept()
    commit(root, "api/new é.py")
    half = Work(worktree.branch, 1, files=None, base=worktree.base, commit=git(root, "rev-parse", "HEAD"))
    assert worktrees.changes(caller, worktree) == half

    git(root, "checkout", "--quiet", "--detach")
    commit(root, "README.md", "changed")
    assert "on no branch" in kept()
    git(root, "checkout", "--quiet", "-B", worktree.branch)

    for name in (".env", "api/__pycache__/a.pyc", ".cache/CACHEDIR.TAG"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    assert kept() == "it has files that git ignores: '.env'"
    (root / ".env").unlink()
    for mark in ("assume-unchanged", "skip-worktree"):
        git(root, "update-index", f"--{mark}", "README.md")
        (root / "README.md").write_text("unseen")
        assert kept() == "git is told to overlook changes to 'README.md'"
        (root / "README.md").write_text("changed")
        git(root, "update-index", f"--no-{mark}", "README.md")
    git(shop, "worktree", "lock", root)
    assert "locked" in kept()
    git(shop, "worktree", "unlock", root)

    assert worktrees.remove(caller, worktree) == Removal(deleted=(".cache", "api/__pycache__"))
    assert worktrees.remove(caller, worktree) == Removal()
    assert worktrees.changes(caller, worktree)[:3] == (worktree.branch, 2, ["README.md", "api/new é.py"])
    assert not root.exists()

    unused = made(shop, tmp_path / "unused", "unused")
    shutil.rmtree(unused.root)
    assert worktrees.remove(caller, unused) == Removal()

    # This is what git leaves if it is killed while it checks the files out.
    half = made(shop, tmp_path / "half", "half")
    git(shop, "worktree", "lock", half.root)
    (shop / ".git/worktrees/half/index").unlink()
    assert worktrees.remove(caller, half) == Removal()
    assert (branches(shop), worktree_count(shop)) == ([worktree.branch, "main"], 0)
