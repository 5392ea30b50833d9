"""Commits go with a task and come back with its result: between clones, and across a link."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.home import projects
from natsbus.runners.commits import delivery
from natsbus.runners.git import bundles
from natsbus.runners.git.start import Start
from natsbus.runners.jobs import config
from tests.clones import Clone, clone, files, head, in_, two_clones
from tests.hosts import another_host, link
from tests.landing import result_of
from tests.repositories import branches, commit, git, repository, worktree_count
from tests.rig import texts, until
from tests.spawning import Workshop


def gate(path):
    return f"until test -e {shlex.quote(str(path))}; do sleep 0.02; done"


async def test_tasks_from_an_unpushed_branch_run_while_the_laptop_is_away_and_their_branch_comes_home(pair):
    laptop, mini = await two_clones(pair.hub, pair.mini)
    commit(mini.root, "only-on-the-mini")
    git(laptop.root, "checkout", "--quiet", "-b", "feature")
    commit(laptop.root, "unpushed")
    (laptop.root / "unpushed").write_text("uncommitted")
    go = pair.hub.cwd / "go"
    first = await laptop.send("shop@mini", f"{gate(go)}; cp unpushed first", onto="night")
    second = await laptop.send("shop@mini", "cp first second", onto="night", after=[first.task_id])
    own = await laptop.send("shop@mini", "cp second third", after=[second.task_id])
    assert "uncommitted edits do not travel with the task: 'unpushed'" in " ".join(first.warnings)
    await pair.cut()
    go.touch()
    await until(lambda: len(branches(mini.root)) == 3 and "third" in git(mini.root, "log", "--branches", "--name-only"))

    await pair.mend()
    result = await result_of(laptop.bus, own)
    assert head(laptop.root, result.details["branch"]) == result.details["commit"]
    assert (result.details["changed"], result.details["commits"]) == (["third"], 1)
    await result_of(laptop.bus, second)
    assert files(laptop.root, "night") == {"unpushed", "first", "second"}
    assert git(laptop.root, "show", "night:second") == "text"
    assert (git(laptop.root, "status", "--porcelain"), git(mini.root, "status", "--porcelain")) == ("M unpushed", "")
    assert git(laptop.root, "for-each-ref", "refs/natsbus") == ""
    await until(laptop.has_no_transfer)
    await until(mini.has_no_transfer)


async def test_a_hand_over_from_a_host_that_is_away_says_that_the_work_stays_there(pair):
    laptop, _ = await two_clones(pair.hub, pair.mini)
    sent = await laptop.send("shop@mini", "sleep 600")
    await pair.cut()
    moved = await laptop.bus.reply(sent.task_id, "Go on.", hand_to="kai@laptop/desk")
    assert "Unless mini is back when it starts, the task starts anew" in " ".join(moved.warnings)


async def test_a_result_is_not_seen_before_its_commits_which_resume_after_a_cut(pair):
    laptop, mini = await two_clones(pair.hub, pair.mini)
    watch = await pair.hub.watch(laptop.bus)
    pair.relay.bytes_per_sec = 1_000_000
    sent = await laptop.send("shop@mini", "head -c 3000000 /dev/urandom > large")

    def received():
        return sum(file.stat().st_size for file in pair.hub.home.path.glob("transfers/part-*/*"))

    await until(received)
    await pair.cut()
    (wait,) = (await laptop.bus.waits()).waits
    assert (wait.status != "done", (await laptop.bus.inbox()).messages, watch.returncode) == (True, [], None)
    (part,) = pair.hub.home.path.glob("transfers/part-*/*")
    os.link(part, resumed := pair.hub.cwd / "resumed")

    pair.relay.bytes_per_sec = None
    await pair.mend()
    await watch.wait()
    assert files(laptop.root, f"natsbus/job-{sent.id}") == {"large"}
    assert (await result_of(laptop.bus, sent)).status == "done"
    assert resumed.stat().st_size > 3_000_000
    await until(mini.has_no_transfer)


async def test_a_hand_over_between_two_leaves_carries_uncommitted_work_and_a_retry_the_commits(pair):
    third = await another_host(pair.hub, "studio")
    await link(pair.hub, third)
    laptop, mini = await two_clones(pair.hub, pair.mini)
    studio = Clone(third, clone(laptop.root, third.cwd / "studio"))
    await studio.take_jobs("shop@laptop")
    commit(laptop.root, "unpushed")
    begun = pair.hub.cwd / "begun"
    later = "test -e more && touch last && exit; test -e half && touch more && exit 1"
    script = f"{later}; touch half {begun}; sleep 600"
    sent = await laptop.send("shop@mini", script)
    await until(begun.exists)
    await laptop.bus.reply(sent.task_id, "Go on.", hand_to="shop@studio")
    failure = await result_of(laptop.bus, sent)
    assert (failure.status, failure.details["changed"]) == ("failed", ["half", "more"])

    await laptop.bus.retry([sent.task_id], to="shop@mini")
    result = await result_of(laptop.bus, sent)
    assert (result.details["base"], result.details["changed"]) == (head(laptop.root), ["half", "last", "more"])
    assert worktree_count(mini.root) == worktree_count(studio.root) == 0

    async def lands():  # The studio's copy of the task may be a moment behind.
        return (await third.cli("land", sent.task_id, cwd=studio.root, code=None)).returncode == 0

    await until(lands)
    assert files(studio.root, "HEAD") == {"unpushed", "half", "more", "last"}


async def test_a_host_takes_no_commits_from_a_stranger_and_says_what_cannot_be_used(pair):
    laptop, mini = await two_clones(pair.hub, pair.mini)
    git(laptop.root, "checkout", "--quiet", "--orphan", "other")
    commit(laptop.root, "unrelated")
    with pytest.raises(Refused, match="There is no commit 'nothing'"):
        await laptop.send("shop@mini", "true", base="nothing")
    async with pair.hub.mcp(cwd=laptop.root) as tools:
        assert "There is no commit" in await tools.refused("bus_send", to="shop@mini", summary="Work", base="nothing")
    named = await laptop.send("shop@mini", "touch never", base="other")
    assert "no history in common" in " ".join(named.warnings)
    assert "no history in common" in (await result_of(laptop.bus, named)).summary
    by_default = await laptop.send("shop@mini", "touch new")
    assert "It starts from the HEAD of shop@mini" in " ".join(by_default.warnings)
    assert (await result_of(laptop.bus, by_default)).details["base"] == head(mini.root)

    git(laptop.root, "checkout", "--quiet", "main")
    commit(laptop.root, "unasked")
    config.put(mini.rig.home, ("allow", "shop", "from"), lambda _: ["kai"])
    await laptop.send("shop@mini", "true", base="main")
    assert not in_(mini.root).commit_of(head(laptop.root))


async def test_on_one_host_a_job_starts_from_the_senders_clone_and_from_all_earlier_tasks(rig):
    theirs = Clone(rig, repository(rig.cwd / "shop"))
    await theirs.take_jobs("mine")
    mine = Clone(rig, clone(theirs.root, rig.cwd / "mine"))
    projects.register(rig.home, "mine", mine.root)
    await mine.be_sender()
    commit(mine.root, "unpushed")
    one = await mine.send("shop", "touch one")
    other = await mine.send("shop", "touch other", base="HEAD~")
    nothing = await mine.send("shop", "true", after=[other.task_id])
    last = await mine.send("shop", "touch last", after=[one.task_id, nothing.task_id])
    result = await result_of(mine.bus, last)
    assert files(mine.root, result.details["branch"]) == {"unpushed", "one", "other", "last"}
    assert result.details["changed"] == ["last"]
    assert files(mine.root, f"natsbus/job-{other.id}") == {"other"}


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
async def test_a_worker_on_another_host_starts_from_the_sender_and_gets_each_further_tasks_commits(pair):
    shop = Workshop(pair.mini)
    mini = Clone(pair.mini, shop.project)
    await pair.mini.cli("dispatch", "allow", "shop", "--from", "shop@laptop")
    await pair.mini.cli("dispatch", "start", env=shop.variables)
    await mini.take_jobs("shop@laptop")
    laptop = Clone(pair.hub, clone(shop.project, pair.hub.cwd / "shop"))
    await laptop.be_sender()
    commit(laptop.root, "unpushed")
    spawned = await laptop.bus.spawn("codex", "Work", host="mini", worktree="fix/it")
    folder = Path((await shop.started("codex-1"))["folder"])
    assert head(folder) == head(laptop.root)

    commit(laptop.root, "later")
    further = await laptop.bus.send(spawned.address, "More", type="request", base="HEAD")
    worker = await pair.mini.bus("shop/codex-1")
    assert [row.id for row in (await worker.inbox()).messages] == [spawned.id]
    (folder / "first").touch()
    await worker.reply(spawned.id, "Done")
    assert (await result_of(laptop.bus, spawned)).details["commit"] == head(laptop.root, "fix/it")
    await until(lambda: texts(worker))
    assert files(folder, "HEAD") == {"unpushed", "later", "first"}
    await worker.reply(further.id, "Done")
    assert "changed nothing" in (await result_of(laptop.bus, further)).summary


@pytest.fixture
def source(tmp_path):
    root = repository(tmp_path / "source")
    commit(root, "second")
    return root


def test_earlier_tasks_that_conflict_are_named_before_any_work(source):
    tips = []
    for text in ("one", "other"):
        git(source, "checkout", "--quiet", "--detach", "main")
        commit(source, "a file", text)
        tips.append(head(source))
    with pytest.raises(Refused, match="conflict in 'a file'"):
        Start(earlier=tuple(tips)).commits(in_(source))


def test_shallow_clones_work_where_they_can_and_else_say_what_to_do(source, tmp_path):
    behind = clone(source, tmp_path / "behind")
    shallow = clone(source, tmp_path / "shallow", "--depth=1")
    commit(shallow, "third")
    bundles.copy(in_(shallow), in_(behind), head(shallow), tmp_path / "bundle")
    assert files(behind, head(shallow)) == {"second", "third"}

    git(source, "reset", "--quiet", "--hard", "HEAD~")
    with pytest.raises(Refused, match="git fetch --unshallow"):  # It is older than all that the clone has.
        bundles.copy(in_(source), in_(shallow), head(source), tmp_path / "bundle")
    commit(source, "aside")
    for one, other in ((shallow, clone(source, tmp_path / "older")), (source, shallow)):
        with pytest.raises(Refused, match="git fetch --unshallow"):
            bundles.copy(in_(one), in_(other), head(one), tmp_path / "bundle")


def test_too_much_and_files_in_lfs_are_refused(source, tmp_path, monkeypatch):
    commit(source, ".gitattributes", "*.psd filter=lfs diff=lfs -text\n")
    target = clone(source, tmp_path / "target")
    commit(source, "plain")
    with monkeypatch.context() as patch:
        patch.setattr(bundles, "MAX_MB", 0)
        with pytest.raises(Refused, match="take 1 MB, and at most 0 MB"):
            bundles.copy(in_(source), in_(target), head(source), tmp_path / "bundle")
    bundles.copy(in_(source), in_(target), head(source), tmp_path / "bundle")
    commit(source, "art.psd", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n")
    with pytest.raises(Refused, match="psd' in Git LFS"):
        bundles.copy(in_(source), in_(target), head(source), tmp_path / "bundle")


def test_a_branch_from_another_host_never_moves_one_of_the_users(source):
    first, second = head(source, "HEAD~"), head(source)

    def arrives(branch, at):
        return delivery.put_on_branch(in_(source), "mini", branch, Code(onto=branch.rstrip("!")), at)

    assert (arrives("night", first), arrives("night", second), arrives("night", first)) == ("", "", "")
    git(source, "branch", "mine", first)
    assert "'mine' is 'natsbus/mini/mine'" in arrives("mine", second)
    assert "'natsbus/mini/unasked!'" in arrives("unasked!", second)
    commit(source, "third")
    third = head(source)
    git(source, "checkout", "--quiet", "night")
    assert "'natsbus/mini/night'" in arrives("night", third)
    assert [head(source, name) for name in ("mine", "night", "natsbus/mini/night")] == [first, second, third]
