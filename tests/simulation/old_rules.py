"""Wrong rules that natsbus once had. Putting one back shows that the simulation finds what it causes."""

import math
from unittest.mock import patch

from natsbus.bus.monitor import retries
from natsbus.bus.monitor.monitor import Monitor
from natsbus.core import lifecycle, replies, stall
from natsbus.core.task import Status
from natsbus.home import dispatching
from natsbus.runners.jobs import overview
from tests.simulation.history import play
from tests.simulation.rules import Broken


def _any_response_with_a_task_id_is_a_result():
    def relate(message, context):
        return relate_rightly(message, context._replace(named_task=True))

    relate_rightly = replies.relate
    return patch.object(replies, "relate", relate)


def _a_result_counts_whatever_its_round():
    return patch.object(lifecycle, "_ended_before", lambda task, event: task.ending)


def _rearming_forgets_the_result():
    rearm = lifecycle._rearm
    return patch.object(lifecycle, "_rearm", lambda *arguments: rearm(*arguments)._replace(rearmed=None))


def _a_job_has_a_status_of_its_own():
    row_of = overview._row

    async def row(host, task, run):
        found = await row_of(host, task, run)
        if run and run[1].outcome:
            return found.model_copy(update={"status": Status.FAILED if run[1].outcome == "cancelled" else Status.DONE})
        return found

    return patch.object(overview, "_row", row)


def _a_queued_job_is_anybodys():
    return patch.object(dispatching, "projects", lambda home: lambda project: False)


def _a_stalls_notice_stays():
    return patch.object(lifecycle, "_without_stall", lambda task: task._replace(reason="", alert=""))


def _only_a_stop_hook_ends_a_turn():
    return patch.object(stall, "_after_setback", lambda *_: {})


def _nobody_tries_again():
    async def try_again(*_):
        return math.inf

    return patch.object(retries, "try_again", try_again)


def _only_the_judge_finds_stalls():
    async def tend_guest(*_):
        pass

    return patch.object(Monitor, "_tend_guest", tend_guest)


OLD_RULES = {
    "a task ends only by an act that is meant to end it": _any_response_with_a_task_id_is_a_result,
    "a replaced executor changes nothing": _a_result_counts_whatever_its_round,
    "delivered work is never cancelled": _rearming_forgets_the_result,
    "every face shows the same status": _a_job_has_a_status_of_its_own,
    "a job belongs to its dispatcher": _a_queued_job_is_anybodys,
    "what is no longer true leaves the inbox": _a_stalls_notice_stays,
    "every task ends or wakes somebody": _only_a_stop_hook_ends_a_turn,
    "a session that was refused is tried again": _nobody_tries_again,
    "the host that is awake carries on": _only_the_judge_finds_stalls,
}
"""For each promise, the rule that breaks it."""


def first_seed_that_breaks(promise, seeds=range(3000)):
    with OLD_RULES[promise]():
        for seed in seeds:
            try:
                play(seed)
            except Broken as broken:
                if broken.rule == promise:
                    return seed
    return None
