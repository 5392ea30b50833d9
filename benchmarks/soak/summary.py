"""What a soak did, and what it found."""

from collections import Counter, defaultdict

from benchmarks.soak import cast
from benchmarks.soak.checker import trends

_SHOWN = 5


def _counts(names):
    return ", ".join(f"{number} {name}" for name, number in sorted(Counter(names).items()))


def _figures(evidence):
    events, sends = evidence.events, evidence.sends
    returned = [sends[text] for text in evidence.returned]
    failed = sends.keys() - evidence.returned
    wakes = sum(len(wake["ids"]) for wake in events["wake"])
    kinds = _counts("post" if cast.is_post(send["to"]) else send["type"] for send in returned)
    yield f"sends: {len(returned)} returned ({kinds})"
    yield f"given up: {len(failed)}, of which {len(failed & set(evidence.texts.values()))} were stored"
    yield f"wakes: {wakes}, of which {wakes - len(evidence.pairs('wake'))} were repeats"
    yield f"closes: {len(events['closed'])}"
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
