"""What a Mac does to natsbus, done to the processes that a test starts. `site/sitecustomize.py` does it to each."""

import json
from pathlib import Path

_SITE = Path(__file__).with_name("site")


class Mac:
    def __init__(self, rig, monkeypatch):
        """Call this before the rig's node starts. The test's own process, and any other rig, stay as they are."""
        self._file = rig.cwd / "mac.json"
        self._state = {"home": str(rig.home.path), "jump": 0, "private": None}
        self._save()
        monkeypatch.setenv("PYTHONPATH", str(_SITE))
        monkeypatch.setenv("NATSBUS_TEST_MAC", str(self._file))

    def jump(self, seconds):
        """Move the wall clock, and not the monotonic one. That is what a sleep or a correction does."""
        self._state["jump"] += seconds
        self._save()

    def keep_from_the_node(self, folder):
        """The node may look a file up there, and not open it, as with Documents under launchd."""
        self._state["private"] = str(folder)
        self._save()

    def _save(self):
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(self._state))
        draft.replace(self._file)
