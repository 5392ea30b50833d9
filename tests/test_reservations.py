import asyncio
import subprocess
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus import Bus, Refused
from natsbus.bus import reservations
from natsbus.core import globs
from natsbus.core.reservation import Conflict
from natsbus.home.repository import Repository
from natsbus.home.surroundings import this_process
from tests.rig import texts, until

NAMES = ["a", "b", "aa", "ab", "ba", "bb"]
PATHS = ["/".join(names) for depth in (1, 2, 3) for names in product(NAMES, repeat=depth)]
GLOBS = st.lists(st.sampled_from(["a", "b", "ab", "a*", "*b", "?", "[ab]", "[!a]", "*", "**"]), min_size=1, max_size=3)


@given(GLOBS.map("/".join), GLOBS.map("/".join))
def test_globs_that_cover_one_file_overlap(one, other):
    assert globs.overlap(one, other) == globs.overlap(other, one)
    if any(globs.covers(one, path) and globs.covers(other, path) for path in PATHS):
        assert globs.overlap(one, other)


@given(st.lists(GLOBS.map("/".join), max_size=3))
def test_checking_many_files_finds_what_checking_each_pair_does(reserved):
    reserved = [*reserved, "**/[id]", "A/[]a]*"]
    paths = [*PATHS[::5], *(f"{path}/[id]" for path in PATHS[:20]), "a/]", "**"]
    pair_by_pair = [[number for number, glob in enumerate(reserved) if globs.covers(glob, path)] for path in paths]
    assert globs.covering(reserved, paths) == pair_by_pair


@pytest.mark.parametrize("shape", ["src/m{}/**", "src/m{}/f.py", "**/m{}/*.py", "*/m{}/[a-f].p?"])
def test_checking_many_files_does_not_try_every_pair(shape, monkeypatch):
    tried = []
    covers = globs.covers
    monkeypatch.setattr(globs, "covers", lambda *pair: tried.append(pair) or covers(*pair))
    numbers = range(100, 400)
    found = globs.covering([shape.format(n) for n in numbers], [f"src/m{n}/f.py" for n in numbers])
    assert found == [[position] for position in range(300)]
    assert len(tried) == 300


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("src/**", "src/auth/login.py", True),
        ("src/*", "src/auth/login.py", True),
        ("**/*.py", "src/auth/*", True),
        ("test_*.py", "*_auth.py", True),
        ("README.md", "readme.MD", True),
        ("app/[id]/page.tsx", "app/*id*/*.tsx", True),
        ("src/*.py", "src/auth/login.py", False),
        ("src/*.py", "src/*.ts", False),
        ("**/*.py", "docs/*.md", False),
        ("src/**", "src2/**", False),
        ("v[0-4].sql", "v[5-9].sql", False),
        ("*a" * 150 + "b", "a*" * 150 + "c", False),
    ],
)
def test_overlap(one, other, expected):
    assert globs.overlap(one, other) == expected


def test_braces_are_spelled_out_within_a_limit():
    assert globs.expand(["src/*.{ts,tsx}", "a"]) == ["src/*.ts", "src/*.tsx", "a"]
    with pytest.raises(Refused, match="over 200"):
        globs.expand(["{a,b}" * 60])


@pytest.fixture
def repo(tmp_path):
    """A repository, with a second worktree beside it."""
    main = tmp_path / "shop"
    (main / "src").mkdir(parents=True)
    (main / "src" / "cart.py").touch()
    git = ["git", "-C", main, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "start"], ["worktree", "add", tmp_path / "shop-fix"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return Repository(main, main, main, this_process())


def test_paths_are_spelled_from_the_root(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo.root)
    inside = repo._replace(folder=repo.root / "src")
    for typed in (
        "cart.py",
        "./cart.py",
        "../src/cart.py",
        tmp_path / "link/src/cart.py",
        "../../shop-fix/src/cart.py",
    ):
        assert inside.glob(str(typed)) == "src/cart.py"
    assert [inside.glob(typed) for typed in (".", "..", "new", "*.py")] == ["src/**", "**", "src/new/**", "src/*.py"]
    with pytest.raises(Refused, match="outside"):
        inside.glob("../../elsewhere.py")


async def test_one_of_many_at_once_gets_it_and_a_conflict_grants_nothing(rig, repo):
    sessions = [(await rig.bus(f"kai/s{n}")).session for n in range(8)]
    asks = (reservations.reserve(one, repo, [f"own{n}.md", "src/*.py"]) for n, one in enumerate(sessions))
    results = await asyncio.gather(*asks, return_exceptions=True)
    (winner,) = (str(one.me) for one, result in zip(sessions, results, strict=True) if not isinstance(result, Conflict))
    assert sum(winner in str(result) for result in results if isinstance(result, Conflict)) == 7
    held = await reservations.in_repository(sessions[0].host, repo)
    assert [one.holder for one in held.reservations] == [winner, winner]


async def test_a_reservation_ends_on_expiry_and_for_good_with_its_session(rig, repo, kai):
    host = kai.session.host

    async def free():
        return (await reservations.in_repository(host, repo)).count == 0

    await reservations.reserve(kai.session, repo, ["src"], "1h")
    await reservations.reserve(kai.session, repo, ["src"], "50ms")
    await until(free)

    async with Bus.connect("vera/x", home=rig.home.path) as vera:
        await reservations.reserve(vera.session, repo, ["src"])
    assert not await free()
    await host.presences.update(vera.session.me, lambda presence: presence._replace(ended=True))
    assert await free()
    await reservations.sweep(host)
    await rig.bus("vera/x")
    assert await free()


async def test_worktrees_share_reservations_through_the_tool_and_the_commands(rig, repo):
    elsewhere = {"cwd": repo.root.with_name("shop-fix")}
    async with rig.mcp("--as", "kai/shop", cwd=repo.root) as tools:
        await tools.bus_reserve(globs=["src/**", "README.md"], note="new checkout")
        refused = await rig.cli("reserve", "cart.py", cwd=elsewhere["cwd"] / "src", code=1)
        assert "kai/shop has reserved 'src/**'" in refused.stderr and "new checkout" in refused.stderr

        checked = await rig.json("reservations", "--check", "src/cart.py", "free.py", code=1, **elsewhere)
        assert [(one["file"], one["holder"]) for one in checked["reservations"]] == [("src/cart.py", "kai/shop")]
        await rig.cli("reservations", "--check", "src/cart.py", "--as", "kai/shop", **elsewhere)
        assert (await tools.bus_reserve(globs=["README.md"], release=True))["count"] == 1

        await rig.cli("reserve", "README.md", "--for", "5m", "--as", "vera/fix", **elsewhere)
        assert "vera/fix" in await tools.refused("bus_reserve", globs=["*.md"])
        assert (await tools.bus_reserve())["count"] == 2

        await tools.bus_send(to="vera/fix", summary="Perché README.md?", kind="notice")
        (hit,) = (await tools.bus_read(query="perche", sender="kai", since="1h"))["messages"]
        assert hit["summary"] == "Perché README.md?"

    await rig.bus("kai/shop")  # the address is live again, but not the run that reserved
    assert (await rig.cli("release", "--as", "vera/fix", **elsewhere)).stdout == "released README.md\n"
    assert (await rig.json("reservations", "--all"))["count"] == 0


async def test_a_dead_sessions_reservation_is_freed_and_a_running_ones_only_by_force(rig, monkeypatch):
    monkeypatch.chdir(rig.cwd)
    alita = await rig.bus("alita/hub")
    kai = await rig.bus("kai/running")
    await rig.cli("reserve", "a.py", "b.py", "--as", "vera/dead")
    await kai.reserve("c.py")

    assert (
        await rig.cli("release", "a.py", "--holder", "vera/dead", "--as", alita.address)
    ).stdout == "released a.py\n"
    assert [one.glob for one in (await alita.release(holder="vera/dead")).reservations] == ["b.py"]
    with pytest.raises(Refused, match="still running"):
        await alita.release(holder=kai.address)
    assert [one.glob for one in (await alita.reservations()).reservations] == ["c.py"]
    assert (await alita.release(holder=kai.address, force=True)).count == 1
    (notice,) = await texts(kai)
    assert notice.startswith("Your reservation of 'c.py'")
    assert (await alita.reserve(["a.py", "b.py", "c.py"])).count == 3
