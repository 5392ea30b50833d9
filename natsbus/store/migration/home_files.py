"""The files of the home. They carry no format, so they are looked at on each start.

A run's record is stored before its older files go, so after a crash all of this can be done again.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from natsbus.core.finishing import Finishing, Step
from natsbus.home import runs
from natsbus.home.folder import Home, read_text, write_file


def migrate(home: Home) -> None:
    """The node calls this."""
    _complete_variables(home)
    for file in home.node_dir.glob("workers/*/worker.json"):
        worker = _fields(file)
        checked_out = bool(worker.get("worktree") and worker.get("window"))
        _replace(home, [file], runner=runs.WORKER, name=worker.get("address"), checked_out=checked_out, **worker)


def migrate_jobs(home: Home) -> None:
    """The dispatcher calls this once it has its lock. An older one uses these files for as long as it runs."""
    folder = home.path / "dispatch"
    job_ids = {file.stem for pattern in ("jobs/*.checkpoint", "worktrees/*.json") for file in folder.glob(pattern)}
    for job_id in job_ids:
        files = [folder / "jobs" / f"{job_id}.checkpoint", folder / "worktrees" / f"{job_id}.json"]
        fields = _fields(files[0]) | _fields(files[1])
        with suppress(TypeError):  # A damaged file is left where it is.
            if fields.get("ending"):
                fields["ending"] = runs.Conclusion(*fields["ending"])._asdict()
            fields["finishing"] = _finishing(fields)._asdict()
            _replace(home, files, runner=runs.JOB, name=job_id, checked_out=fields.get("made"), **fields)


def _finishing(checkpoint: dict[str, Any]) -> Finishing:
    """Only a failed test led to another attempt."""
    returns = (Step.TEST,) * (checkpoint.get("attempt", 1) - 1)
    if checkpoint.get("agents_note") is None:
        return Finishing(Step.BACK, returns=returns, headline=checkpoint.get("failure", ""))
    return Finishing(Step.COMMIT, returns=returns)


def _replace(home: Home, files: list[Path], **fields: object) -> None:
    with suppress(TypeError, AttributeError):  # A damaged file is left where it is.
        run = runs.load(fields)
        if not runs.find(home, run.runner, run.name):
            runs.save(home, run)
        for file in files:
            file.unlink(missing_ok=True)


def _complete_variables(home: Home) -> None:
    """The first release kept only two of the dispatcher's variables, and took the others from the node."""
    file = home.path / "dispatch" / "wanted"
    remembered = _fields(file)
    if file.exists() and "NATSBUS_HOME" not in remembered:
        variables = home.caller.child_variables(NATSBUS_HOME=str(home.path)) | remembered
        write_file(file, json.dumps(variables), 0o600)


def _fields(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        return dict(json.loads(read_text(file) or ""))
    except (ValueError, TypeError):
        return {}
