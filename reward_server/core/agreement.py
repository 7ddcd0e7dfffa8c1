"""How far two sets of grades, or of rewards, agree."""

import statistics
from collections import Counter
from collections.abc import Sequence

Pairs = Sequence[tuple[float, float]]


def accuracy(pairs: Pairs) -> float | None:
    """The share that are equal."""
    return statistics.fmean(one == other for one, other in pairs) if pairs else None


def kappa(pairs: Pairs) -> float | None:
    """Cohen's: agreement beyond chance. None where chance alone would agree on all."""
    ones, others = Counter(one for one, _ in pairs), Counter(other for _, other in pairs)
    chance = sum(count * others[grade] for grade, count in ones.items()) / max(1, len(pairs)) ** 2
    return ((accuracy(pairs) or 0.0) - chance) / (1 - chance) if pairs and chance < 1 else None


def macro_f1(pairs: Pairs) -> float | None:
    """The mean F1 of each grade that occurs."""
    uses, agreed = Counter(grade for pair in pairs for grade in pair), Counter(a for a, b in pairs if a == b)
    return statistics.fmean(2 * agreed[grade] / count for grade, count in uses.items()) if pairs else None


def correlation(pairs: Pairs) -> float | None:
    """Pearson's. None if either side never varies."""
    sides = list(zip(*pairs, strict=True))
    return statistics.correlation(*sides) if sides and all(len(set(side)) > 1 for side in sides) else None
