"""Runs the seeds from one number up to another, on every core. A single seed is run with its log."""

import logging
import multiprocessing
import sys
import traceback
from collections import Counter

from tests.simulation.laws import Violation, run
from tests.simulation.scenario import draw


def _tried(seed):
    try:
        return run(seed), None
    except Violation as violation:
        return Counter(), f"Seed {seed}: {violation}"
    except Exception:
        return Counter(), f"Seed {seed}: {traceback.format_exc()}"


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
    print(*(f"{kind} {status}: {count:,}" for (kind, status), count in sorted(counts.items())), sep=", ")
    print(f"{len(seeds):,} seeds, {counts.total():,} rewards, {violations} violations")
    return bool(violations)


sys.exit(main(range(*map(int, sys.argv[1:]))))
