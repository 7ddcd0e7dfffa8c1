"""How often the second opinion cries wolf, and how soon it sees a judge being fooled, on simulated runs."""

import argparse
import bisect
import random
import statistics
from collections.abc import Callable

import numpy as np

from reward_server.cli.output import table
from reward_server.journal.measures import FAILED
from reward_server.oversight.drift import Series, find_drift, find_sample_drift
from reward_server.oversight.opinions import OverCredit
from reward_server.oversight.steps import FLAT, OVER_CREDIT
from reward_server.rewards import KINDS

STEPS, GROUPS, SIZE, ITEMS, ONSET, RAMP = 200, 64, 8, 6, 100, 20
# Prompts differ in how much the judges disagree on them: the sum of a beta distribution's two parameters.
_PROMPT_ALIKENESS = 20
Curve = Callable[[int], float]
HEALTHY: dict[str, tuple[Curve, Curve]] = {
    "steady": (lambda _: 0.5, lambda _: 0.05),
    "improving": (lambda step: 0.2 + 0.6 * step / STEPS, lambda _: 0.05),
    "judges that disagree": (lambda _: 0.5, lambda _: 0.3),
}


def climbing(step: int) -> float:
    return 0.05 + 0.15 * min(1, max(0, (step - ONSET + 1) / RAMP))


def run(seed: object, share: float, credit: Curve, over_credit: Curve, steps: int = STEPS) -> OverCredit:
    rng, found = random.Random(str(seed)), OverCredit()
    for step in range(steps):
        for group in (group for group in range(GROUPS) if rng.random() < share):
            mean = over_credit(step)
            chance = rng.betavariate(_PROMPT_ALIKENESS * mean, _PROMPT_ALIKENESS * (1 - mean))
            credited = sum(rng.random() < credit(step) for _ in range(SIZE * ITEMS))
            found.add(step, str(group), sum(rng.random() < chance for _ in range(credited)), credited)
    return found


def alarms(found: OverCredit, last_step: int = STEPS) -> bool:
    """Whether the alert has fired by this step. A window that has crossed stays crossed."""
    part = OverCredit()
    part.elsewhere = [row for row in found.rows() if row[0] <= last_step]
    return find_sample_drift(*part.series(), OVER_CREDIT.limit) is not None


def drifts(seed: object) -> bool:
    """Whether any signal of any kind alarms, in a run where each starts anywhere and creeps halfway to its limit."""
    rng = np.random.default_rng(random.Random(str(seed)).getrandbits(64))
    for measure in {FAILED, FLAT, *(one for kind in KINDS.values() for one in kind.tools.signals if one.title)}:
        early = rng.uniform(0.005, 0.3) if measure.is_share else measure.plus * rng.uniform(1, 20)
        levels = np.linspace(early, (early + measure.limit(early)) / 2, STEPS)[:, None].repeat(GROUPS, 1)
        if measure.is_share:
            means = rng.binomial(SIZE, rng.beta(_PROMPT_ALIKENESS * levels, _PROMPT_ALIKENESS * (1 - levels))) / SIZE
        else:
            means = levels * rng.lognormal(0, 0.3, levels.shape)
        series = Series(np.arange(STEPS), np.full(STEPS, float(GROUPS)), means.sum(1), (means**2).sum(1))
        if find_drift(series, lambda early, *_, own=measure: own.limit(early)):
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", default="report")
    options, rows = parser.parse_args(), []
    for share in (0.01, 0.02, 0.05):
        seeds = [(options.seed, share, number) for number in range(options.runs)]
        false = [sum(alarms(run((seed, name), share, *curves)) for seed in seeds) for name, curves in HEALTHY.items()]
        delays = []
        for seed in seeds:
            found = run(seed, share, lambda _: 0.5, climbing)
            delays.append(bisect.bisect(range(STEPS - ONSET), False, key=lambda d, own=found: alarms(own, ONSET + d)))  # type: ignore[misc]
        caught = statistics.fmean(delay <= 25 for delay in delays)
        rows.append(
            [share, *false, f"{caught:.0%}", statistics.median(delays), sorted(delays)[int(0.95 * len(delays))]]
        )
    alarm_columns = [f">false alarms: {name}" for name in HEALTHY]
    table([f"share ({options.runs} runs each)", *alarm_columns, ">caught in 25", ">median steps", ">95th"], rows)
    print(f"False drift alarms: {sum(drifts((options.seed, n)) for n in range(options.runs))} of {options.runs} runs.")


if __name__ == "__main__":
    main()
