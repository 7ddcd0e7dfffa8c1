"""Runs the seeds from one number up to another, on every core. A single seed is run with its log."""

import logging
import multiprocessing
import signal
import sys
import traceback
from collections import Counter

from tests.simulation.laws import Violation, run
from tests.simulation.scenario import draw


def _spins(*_):
    # The event loop would keep any other exception in the task that it interrupts.
    raise SystemExit("The engine spins: this seed has not ended in a minute.")


def _tried(seed):
    signal.signal(signal.SIGVTALRM, _spins)
    # It repeats, since a task may go on spinning while the loop is being closed.
    signal.setitimer(signal.ITIMER_VIRTUAL, 60, 1)
    try:
        return run(seed), None
    except Violation as violation:
        return Counter(), f"Seed {seed}: {violation}"
    except (Exception, SystemExit):
        return Counter(), f"Seed {seed}: {traceback.format_exc()}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main(seeds):
    if len(seeds) == 1:
        logging.basicConfig(level=logging.INFO)
        print(draw(seeds[0]), run(seeds[0]), sep="\n")
        return 0
    logging.getLogger().addHandler(logging.NullHandler())
    counts, violations = Counter(), 0
    with multiprocessing.get_context("fork").Pool() as pool:
        for own, violation in pool.imap_unordered(_tried, seeds, chunksize=10):
            counts += own
            if violation:
                violations += 1
                print(violation, flush=True)
    primings = counts.pop(("any", "primed"), 0)
    print(*(f"{kind} {status}: {count:,}" for (kind, status), count in sorted(counts.items())), sep=", ")
    print(f"{len(seeds):,} seeds, {counts.total():,} rewards, {primings:,} priming calls, {violations} violations")
    return bool(violations)


sys.exit(main(range(*map(int, sys.argv[1:]))))
