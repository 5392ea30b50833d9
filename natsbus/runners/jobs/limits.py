"""The models that a usage limit has taken out on this host. They are in files, so that every process knows them."""

import json
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import quote

from natsbus.core import records, times
from natsbus.core.errors import BusError
from natsbus.core.setback import Cause, Setback
from natsbus.home.folder import Home, write_file
from natsbus.runners.jobs.files import DispatchFiles


class Limited(BusError):
    """A limit has taken out each of these models. `setback` is that of the one which is back first."""

    def __init__(self, models: Sequence[str], setback: Setback) -> None:
        super().__init__(setback.text)
        self.models = tuple(models)
        self.setback = setback


def _file(home: Home, model: str) -> Path:
    return DispatchFiles(home).limits / f"{quote(model, safe='')}.json"


def take_out(home: Home, model: str, limit: Setback) -> Setback:
    now = time.time()
    setback = Setback.quoting(Cause.LIMIT, f"{model}: {limit.text}", now, limit.resumes_at)
    earlier = last_of(home, model)
    if earlier and now < ends_at(home, earlier) + home.settings.stall_min * 60:  # The owner hears of it only once.
        setback = setback.after(earlier)
    write_file(_file(home, model), json.dumps(records.dump(setback)))
    return setback


def put_back(home: Home, model: str) -> None:
    _file(home, model).unlink(missing_ok=True)


def note_answer(home: Home, model: str, asked_at: float) -> None:
    """Only an answer proves that a limit is over. It says nothing of one that another run has met since."""
    limit = last_of(home, model)
    if limit and limit.at <= asked_at:
        put_back(home, model)


def last_of(home: Home, model: str) -> Setback | None:
    """The limit since which the model has not answered. Its time may be up."""
    try:
        return records.load(Setback, json.loads(_file(home, model).read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def ends_at(home: Home, limit: Setback) -> float:
    return limit.next_try(home.settings.stall_min * 60)


def note(limit: Setback | None) -> str:
    """What a job that waits for the limit's end says of it."""
    if limit is None:
        return ""
    until = f" until {times.stamp(limit.resumes_at)}" if limit.resumes_at else ""
    return f"waits out a limit{until}, and then goes on. {limit.text}"


def first_back(home: Home, models: Sequence[str]) -> Setback | None:
    """The limit that ends first, or has ended. None if one of the models has met none."""
    found = [limit for model in models if (limit := last_of(home, model))]
    if not found or len(found) < len(models):
        return None
    return min(found, key=lambda limit: ends_at(home, limit))


def standing(home: Home, models: Sequence[str]) -> Setback | None:
    """The limit that ends first, while all of these models are out."""
    limit = first_back(home, models)
    return limit if limit and ends_at(home, limit) > time.time() else None


def choose(home: Home, models: Sequence[str], refused: Collection[str] = ()) -> str:
    """The first model that is not out, and has not just `refused` the caller. Raises `Limited` if there is none."""
    limits = []
    for model in models:
        limit = last_of(home, model)
        if limit is None or (ends_at(home, limit) <= time.time() and model not in refused):
            return model
        limits.append(limit)
    raise Limited(models, min(limits, key=lambda limit: ends_at(home, limit)))
