"""A workspace keeps its address: across an upgrade, a move and a new name."""

import os
import shutil
import sys

import pytest

from natsbus.core import ids
from natsbus.home import workspaces
from natsbus.home.identity import identify
from natsbus.home.surroundings import own_home


@pytest.fixture
def address_of(scratch_home):
    def address(name):
        folder = scratch_home / name
        folder.mkdir(parents=True, exist_ok=True)
        return str(identify(own_home(), folder=folder).address)

    return address


def record_as_first_release(address, folder):
    file = own_home().path / "workspaces" / address
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(folder))


def test_a_new_name_is_spelled_in_latin_letters_once(address_of, monkeypatch):
    names = ["新聞", "проект", "café", "other/café"]
    addresses = ["xinwen/xinwen", "proekt/proekt", "cafe/cafe", "cafe/cafe-2"]
    assert [address_of(name) for name in names] == addresses
    monkeypatch.setitem(sys.modules, "anyascii", None)  # Importing it would now fail.
    assert [address_of(name) for name in names] == addresses
    assert address_of("plain") == "plain/plain"


def test_names_from_the_first_release_stay(address_of, scratch_home, monkeypatch):
    stored = {"café": "caf/caf", "新聞": f"workspace-{ids.digest('新聞', 4)}/workspace"}
    for name, address in stored.items():
        record_as_first_release(address, scratch_home / name)
    assert {name: address_of(name) for name in stored} == stored
    assert address_of("clone/café") == "caf/cafe"

    record_as_first_release("kai/workspace", scratch_home / "新聞")
    record_as_first_release("kai/workspace-2", scratch_home / "проект")
    monkeypatch.setenv("AB_AGENT", "kai")
    assert [address_of(name) for name in ("проект", "新聞", "чай")] == ["kai/workspace-2", "kai/workspace", "kai/chay"]


def test_an_agent_has_one_name_with_and_without_a_slug_of_its_own(address_of, monkeypatch):
    assert address_of("чай") == "chay/chay"
    monkeypatch.setenv("AB_SESSION_SLUG", "second")
    assert (address_of("café"), address_of("чай")) == ("cafe/second", "chay/second")
    monkeypatch.delenv("AB_SESSION_SLUG")
    assert address_of("café") == "cafe/cafe"


@pytest.mark.parametrize("agent", ["", "kai"])
def test_a_moved_workspace_keeps_its_address_and_a_new_one_does_not_take_it(
    address_of, scratch_home, monkeypatch, agent
):
    if not workspaces._birth(scratch_home):
        pytest.skip("this file system does not say when a folder was made")
    monkeypatch.setenv("AB_AGENT", agent)
    address = address_of("shop")
    (scratch_home / "code").mkdir()
    for old, new in [("shop", "code/shop"), ("code/shop", "code/store"), ("code/store", "café")]:
        (scratch_home / old).rename(scratch_home / new)
        assert address_of(new) == address_of(new) == address
    shutil.rmtree(scratch_home / "café")
    assert address_of("fresh").endswith("/fresh")  # It may well have the deleted folder's inode.


async def test_mail_that_a_move_leaves_behind_is_pointed_out(rig, alita):
    old = rig.cwd / "shop"
    new = rig.cwd / "store"
    old.mkdir()
    await rig.cli("inbox", cwd=old)
    await alita.send("shop/shop", "for the session")
    await alita.send("shop", "for the agent")
    shutil.copytree(old, new)  # as a move to another disk does
    old.rmdir()

    told = f"shop/shop has 2 open messages, and its folder {old} is gone."
    greeting = (await rig.cli("hook", "session-start", cwd=new)).stdout
    assert told in greeting
    assert "No mail is pending" not in greeting
    assert told in (await rig.cli("status", cwd=new)).stderr
    await rig.cli("close", "--notices", "--as", "shop/shop")
    assert "No mail is pending" in (await rig.cli("hook", "session-start", cwd=new)).stdout
