"""The benchmark's figures for one list."""

from reward_server.core.kind import Case, Outcome
from reward_server.rewards.ablation.matches import Matches, assign

# Where one full match ties with two partial ones, the full one is counted.
_FULL_MATCH_BONUS = 1e-6


def figures_of(case: Case, outcome: Outcome) -> dict[str, float]:
    """For a scored or a gated rollout. A gated one has no verdict, and so gets 0."""
    grades = Matches.of(outcome.verdicts[0]).grades(case.profile.binary_scoring) if outcome.verdicts else {}
    n_gt, n_pairs = len(case.rollout.reference), len(case.answer.bullets)
    favoured = {pair: grade + _FULL_MATCH_BONUS * (grade == 1) for pair, grade in grades.items()}
    won = [grades[pair] for pair in assign([1.0] * n_gt, favoured).items()]
    match_rate = sum(won) / n_gt
    return {
        "match_rate": match_rate,
        "adj_score": max(0.0, match_rate - min(0.5, 0.05 * max(0, n_pairs - n_gt - 1))),
        "precision": sum(won) / max(1, n_pairs),
        "full_matches": won.count(1.0),
        "partial_matches": len(won) - won.count(1.0),
    }
