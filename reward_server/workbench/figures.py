"""The benchmark's figures for one rollout, and their means over papers."""

from collections.abc import Sequence

import numpy as np

from reward_server.core.case import Case, Outcome
from reward_server.core.types import Task
from reward_server.rewards.matching.assignment import assign

FIGURES = ("match_rate", "adj_score", "precision", "full_matches", "partial_matches", "design_score", "reward")
_RESAMPLES = 2000
# Where one full match ties with two partial ones, the full one is counted.
_FULL_MATCH_BONUS = 1e-6


def figures_of(case: Case, outcome: Outcome) -> dict[str, float]:
    """For a scored or a gated rollout. A gated one has no verdict, and so gets 0."""
    result = outcome.result
    if case.rollout.task is Task.RUBRIC:
        return {"design_score": result.metrics["rubric_score"], "reward": result.reward}
    grades = outcome.verdict.grades(case.profile.binary_scoring) if outcome.verdict else {}
    n_gt, n_pairs = len(case.rollout.reference), len(case.answer.bullets)
    favoured = {pair: grade + _FULL_MATCH_BONUS * (grade == 1) for pair, grade in grades.items()}
    won = [grades[pair] for pair in assign([1.0] * n_gt, favoured).items()]
    match_rate = sum(won) / n_gt
    return {
        "match_rate": match_rate,
        "adj_score": max(0.0, match_rate - min(0.5, 0.05 * max(0, n_pairs - n_gt - 1))),
        "precision": sum(won) / max(1, n_pairs),
        "full_matches": won.count(1.0),
        "partial_matches": won.count(0.5),
        "reward": result.reward,
    }


def interval(values: Sequence[float]) -> list[float] | None:
    """The seeded 95% percentile bootstrap interval of the mean. One value has none."""
    if len(values) < 2:
        return None
    # Sorted, so that the order of a file's rows cannot move the interval.
    sample, rng = np.sort(values), np.random.default_rng(0)
    means = [rng.choice(sample, len(sample)).mean() for _ in range(_RESAMPLES)]
    return [float(bound) for bound in np.percentile(means, [2.5, 97.5])]
