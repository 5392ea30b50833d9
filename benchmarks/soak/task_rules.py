"""The promises about tasks. Nothing here comes from natsbus."""

import math
from collections import Counter

from benchmarks.soak import cast


def ends_or_wakes(evidence):
    """Every task ends, or its delegator is woken by a stall that came after the executor last read the task."""
    last_read = {read["id"]: read["began"] for read in evidence.events["read"]}
    closed = {id for _, id in evidence.pairs("closed")}
    results = [one for one in evidence.lost.values() if evidence.sends.get(one["text"], {}).get("result")]
    told_before_the_loss = {result["task"] for result in results if result["id"] in closed}
    for task in evidence.tasks.values():
        if task.cancelled_at < math.inf or _rightly_held(evidence, task):
            continue
        if task.endings or task.id in told_before_the_loss:
            continue  # The rules for mail see to it that the ending wakes.
        last_sign = max((last_read.get(one.id, one.at) for one in task.delegations), default=0)
        stalls = [stall for stall in task.stalls if stall.at > last_sign]
        if not any(evidence.reached(task.delegator, stall.id) for stall in stalls):
            yield "dropped task", f"{task.id} ({task.send['text']}) neither ended nor woke its delegator"


def _earlier(evidence, task):
    return [evidence.tasks[id] for id in task.send.get("after", ()) if id in evidence.tasks]


def _rightly_held(evidence, task):
    """The earlier task that it waits for answers for it."""
    return not task.delegations and any(earlier.ended_at == math.inf for earlier in _earlier(evidence, task))


def one_result(evidence):
    """For each delegation, since an executor beyond a cut link can finish a task that has been moved."""
    for task in evidence.tasks.values():
        for delegation, number in Counter(result.parent for result in task.results).items():
            if number > 1:
                yield "doubled", f"{evidence.name(delegation)} has {number} results"


def held_until_done(evidence):
    for task in evidence.tasks.values():
        for earlier in _earlier(evidence, task):
            good = [result.at for result in earlier.results if evidence.mail[result.id]["result"] == "done"]
            if earlier.id in evidence.damaged_tasks:  # Its result may have been in a lost tail.
                continue
            if task.delegations and task.delegations[0].at < min(good, default=math.inf):
                yield "released early", f"{task.id} was delivered before {earlier.id} was done"


def gathered_wake_last(evidence):
    returned_at = {sent["text"]: sent["at"] for sent in evidence.events["sent"]}
    for (session, id), woken_at in evidence.woken_at.items():
        others = evidence.gathered_with(id) if id in evidence.mail else []
        if others and _left_its_group(evidence.task_of(id), woken_at):
            continue
        for other in others:
            existed = returned_at.get(other.send["text"], math.inf) < woken_at
            if existed and woken_at < min([other.ended_at, *other.withdrawals]):
                yield "needless wake", f"{evidence.name(id)} woke {session} before {other.id} had ended"


def _left_its_group(task, by):
    """The late result of a task that was cancelled waits for no other."""
    return task.cancelled_at < math.inf and min(task.withdrawals) < by


def orders_obeyed(evidence):
    for stored in evidence.stored.values():
        if stored.order and stored.id not in evidence.stores[cast.host_of(stored.to)].obeyed:
            yield "lost", f"the order {stored.id} to take back {evidence.name(stored.parent)} was not carried out"


def waits_match_tasks(evidence):
    """In the end every delegator has closed its result or cancelled its task, and no wait is open."""
    waits = {wait["task_id"]: wait for store in evidence.stores.values() for wait in store.waits}
    for id, wait in waits.items():
        if id not in evidence.tasks and not _ended_by_a_repair(evidence, wait):
            yield "wait without its message", f"{id} ({wait['description']})"
    for task in evidence.tasks.values():
        if task.id in waits:
            yield from _judge_wait(evidence, task, waits[task.id])
        elif task.send["text"] in evidence.returned:
            yield "wrong wait", f"{task.id} ({task.send['text']}) has no wait"


def _ended_by_a_repair(evidence, wait):
    """For a send that never returned. A repair cannot tell whether its delegation was lost or never stored."""
    if wait["task_id"] in evidence.damaged_tasks:
        return wait["state"] != "open"
    return bool(evidence.events["tail"]) and wait.get("verdict") == "cancelled"


def _judge_wait(evidence, task, wait):
    state = wait.get("state", "open")
    overdue = any(stall.reason == "overdue" for stall in task.stalls)
    if state == "open" or (state == "expired" and not overdue):
        yield "wrong wait", f"the wait for {task.id} ({task.send['text']}) is {state}"
    elif task.id not in evidence.damaged_tasks:  # A lost tail may have held the result.
        verdict = wait.get("verdict")
        if verdict not in _verdicts(evidence, task):
            yield "wrong wait", f"the wait for {task.id} ({task.send['text']}) ended as {verdict}"


def _verdicts(evidence, task):
    if task.cancelled_at < math.inf:
        return {"cancelled"}
    return {evidence.mail[ending.id].get("result", "cancelled") for ending in task.endings}


RULES = (ends_or_wakes, one_result, held_until_done, gathered_wake_last, orders_obeyed, waits_match_tasks)
