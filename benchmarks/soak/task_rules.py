"""The promises about tasks. Nothing here comes from natsbus."""

import math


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
    """Any other is overruled, and only because an ending or a hand-over came first."""
    for task in evidence.tasks.values():
        if len(task.results) > 1:
            yield "doubled", f"{task.id} has {len(task.results)} results"
        moved = {one.parent for one in task.delegations[1:]}
        for late in task.overruled:
            if not (task.ended_at < math.inf or late.parent in moved or task.id in evidence.damaged_tasks):
                yield "lost", f"{evidence.name(late.id)} was overruled, although its round had not ended"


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


def delegations_follow(evidence):
    """Each host closes its delegations as their task's record says."""
    for task in evidence.tasks.values():
        wait = evidence.waits.get(task.id)
        if wait is None:
            continue
        endings = {one["id"]: one.get("ending", wait.get("ending")) for one in wait["rounds"]}
        for delegation in task.delegations:
            name = evidence.name(delegation.id)
            mark = evidence.mark(delegation.id)
            if delegation.id not in endings:
                yield "wrong wait", f"{name} is no round of {task.id}"
            elif mark.verdict == "closed" and 0 < evidence.plan.retention_sec < task.ended_at - mark.closed_at:
                continue  # Its executor filed it so long before that retention may have removed it.
            elif ending := endings[delegation.id]:
                if mark.closed_at == math.inf or mark.verdict != ending["status"]:
                    yield "not withdrawn", f"{name} is marked {mark.verdict or 'open'}, and not {ending['status']}"


def copies_agree(evidence):
    for host, store in evidence.stores.items():
        copies = {wait["task_id"]: wait for wait in store.waits}
        for id in sorted(copies.keys() | evidence.waits.keys()):
            if copies.get(id) != evidence.waits.get(id):
                yield "wrong wait", f"the copy of {id} on {host} differs from its record"


def waits_match_tasks(evidence):
    """In the end every delegator has closed its result or cancelled its task, and no wait is open.

    A record is written after its delegation, so only a lost tail can leave one without it.
    """
    for id, wait in evidence.waits.items():
        ended_by_a_repair = id in evidence.damaged_tasks and wait.get("state", "open") != "open"
        if id not in evidence.tasks and not ended_by_a_repair:
            yield "wait without its message", f"{id} ({wait['description']})"
    for task in evidence.tasks.values():
        if task.id in evidence.waits:
            for fault in _faults_of(evidence, task, evidence.waits[task.id]):
                yield "wrong wait", f"the wait for {task.id} ({task.send['text']}) {fault}"
        elif task.delegations or task.send["text"] in evidence.returned:
            yield "wrong wait", f"{task.id} ({task.send['text']}) has no wait"


def _faults_of(evidence, task, wait):
    state = wait.get("state", "open")
    ending = wait.get("ending", {})
    overdue = any(stall.reason == "overdue" for stall in task.stalls)
    if state == "open" or (state == "expired" and not overdue):
        yield f"is {state}"
    elif wait.get("owed"):
        yield f"still owes {wait['owed']}"
    elif task.id not in evidence.damaged_tasks:  # A lost tail may have held the result.
        results = [result.id for result in task.results] or [None]
        if ending.get("status") not in _statuses(evidence, task):
            yield f"ended as {ending.get('status')}"
        elif ending.get("result_id") not in results:
            yield f"has the result {ending.get('result_id')}, and its delegator was given {results[0]}"


def _statuses(evidence, task):
    if task.cancelled_at < math.inf:
        return {"cancelled"}
    return {evidence.mail[ending.id].get("result", "cancelled") for ending in task.endings}


RULES = (
    ends_or_wakes,
    one_result,
    held_until_done,
    gathered_wake_last,
    delegations_follow,
    copies_agree,
    waits_match_tasks,
)
