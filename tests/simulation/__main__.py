"""Play many histories, or tell one."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation import landing
from tests.simulation.history import play
from tests.simulation.old_rules import OLD_RULES, first_seed_that_breaks

_AT_A_TIME = 250
_LANDING_SHARE = 5
"""One seed in so many also plays a history of the landing queue."""


def play_all(seeds):
    gc.set_threshold(50_000)
    statuses = Counter()
    failures = []
    for seed in seeds:
        try:
            statuses.update(str(task.status) for task in play(seed).values())
            if seed % _LANDING_SHARE == 0:
                statuses.update(f"{status} with onto" for status in landing.play(seed))
        except Exception as error:
            failures.append(f"seed {seed}: {error!r}"[:300])
    return statuses, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell this one history step by step")
    options = parser.parse_args()
    if options.replay is not None:
        play(options.replay, lambda line: print(line()))
        if options.replay % _LANDING_SHARE == 0:
            landing.play(options.replay, lambda line: print(line()))
        return 0

    began = time.monotonic()
    seeds = range(options.first, options.first + options.histories)
    statuses = Counter()
    failed = 0
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        for more, failures in pool.map(
            play_all, [seeds[at : at + _AT_A_TIME] for at in range(0, len(seeds), _AT_A_TIME)]
        ):
            statuses += more
            failed += len(failures)
            for failure in failures:
                print(failure, flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} histories kept every rule, in {time.monotonic() - began:.0f} s")
    print("their tasks:", ", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    for promise in OLD_RULES:
        seed = first_seed_that_breaks(promise)
        failed += seed is None
        print(f"with the wrong rule put back, {'no seed' if seed is None else f'seed {seed}'} breaks: {promise}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
