"""Git repositories for tests."""

import subprocess


def git(folder, *arguments):
    who = ["-c", "user.name=Kai", "-c", "user.email=kai@example.org"]
    done = subprocess.run(["git", *who, "-C", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, name, text="text\n"):
    (folder / name).write_text(text)
    git(folder, "add", "--", name)
    git(folder, "commit", "--quiet", "--message", f"Write {name}")


def repository(folder):
    """A repository with one commit on `main`."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, "README.md")
    return folder


def add_submodule(folder, name):
    """Add a submodule whose last commit was never pushed."""
    upstream = repository(folder.with_name(f"{name}-upstream"))
    git(folder, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", upstream, name)
    commit(folder / name, "unpushed.py")
    git(folder, "add", name)
    git(folder, "commit", "--quiet", "--no-verify", "--message", f"Add {name}")


def branches(folder):
    return git(folder, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")


def worktree_count(folder):
    """How many worktrees there are beside the main checkout."""
    return len(git(folder, "worktree", "list").split("\n")) - 1
