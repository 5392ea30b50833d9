"""What a soak did, and what it found."""

from collections import Counter, defaultdict

from benchmarks.soak import cast
from benchmarks.soak.checker import trends
from benchmarks.soak.lateness import stall_delays, wake_delays

_SHOWN = 5


def _counts(names):
    return ", ".join(f"{number} {name}" for name, number in sorted(Counter(names).items()))


def _spread(delays):
    seconds = sorted(delay.seconds for delay in delays if delay.seconds > 0)
    if not seconds:
        return "none"
    median = seconds[len(seconds) // 2]
    high = seconds[len(seconds) * 99 // 100]
    return f"{len(seconds)} timed, median {median:.2f} s, p99 {high:.2f} s, longest {seconds[-1]:.2f} s"


def _task_figures(evidence):
    tasks = evidence.tasks.values()
    endings = [wait.get("ending", {}).get("status", "not ended") for wait in evidence.waits.values()]
    yield f"tasks: {len(tasks)} ({_counts(endings)})"
    turns = ["handed over" for task in tasks for _ in task.delegations[1:]]
    turns += ["held" for task in tasks if "after" in task.send]
    turns += ["gathered" for task in tasks if "group" in task.send]
    turns += ["abandoned" for _ in evidence.events["abandon"]]
    turns += ["results overruled" for task in tasks for _ in task.overruled]
    yield f"turns: {_counts(turns)}"
    yield f"stalls: {_counts(stall.reason for task in tasks for stall in task.stalls)}"
    yield f"wakes, late by: {_spread(wake_delays(evidence))}"
    yield f"stalls, late by: {_spread(stall_delays(evidence))}"


def _rate(evidence):
    """A session makes one call at a time, so outages and a slow machine keep this below what was asked."""
    plan = evidence.plan
    times = [sent["at"] for sent in evidence.events["sent"]]
    end = min(times, default=0) + plan.seconds
    reached = f"{sum(at <= end for at in times) / plan.seconds:.1f} sends a second over the first {plan.seconds} s"
    return f"{reached}, of {plan.rate:g} that were asked for" if plan.rate else reached


def _figures(evidence):
    events, sends = evidence.events, evidence.sends
    returned = [sends[text] for text in evidence.returned]
    failed = sends.keys() - evidence.returned
    stored = {one.text for one in evidence.stored.values()}
    wakes = sum(len(wake["ids"]) for wake in events["wake"])
    kinds = _counts("post" if cast.is_post(send["to"]) else send["type"] for send in returned)
    yield f"sends: {len(returned)} returned ({kinds})"
    yield f"rate: {_rate(evidence)}"
    yield f"given up: {len(failed)}, of which {len(failed & stored)} were stored"
    yield f"wakes: {wakes}, of which {wakes - len(evidence.woken_at)} were repeats"
    yield f"closes: {len(events['closed'])}"
    yield from _task_figures(evidence)
    removed = [f"{len(store.mail) - store.held} on {host}" for host, store in evidence.stores.items()]
    yield f"removed by retention: {', '.join(removed)}"
    if events["tail"]:
        cut = sum(len(tail["messages"]) for tail in events["tail"])
        yield f"lost tails: {cut} messages were cut off, of which {len(evidence.lost)} lay nowhere else and are lost"
    yield f"faults: {_counts(fault['kind'] for fault in events['fault'])}"
    gauges = defaultdict(list)
    for of, what, early, late in trends(evidence):
        gauges[what].append(f"{of} {early} to {late}")
    for what, lines in gauges.items():
        yield f"{what}{' in MB' if what == 'memory' else ''}, early to late: {', '.join(lines)}"


def summary(evidence, violations):
    if evidence.stores:  # else the run was cut short
        yield from _figures(evidence)
    shown = Counter()
    for kind, detail in violations:
        shown[kind] += 1
        if shown[kind] <= _SHOWN:
            yield f"  {kind}: {detail}"
    yield f"FAILED: {_counts(kind for kind, _ in violations)}" if violations else "passed"
