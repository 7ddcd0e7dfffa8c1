"""How the embedded judge matches bullets: by their wording. Raise its version in `judges/judge.py` if grades change."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

from reward_server.core.questions import Verdict
from reward_server.core.words import content_words, without_parentheses, words
from reward_server.rewards.ablation.bullets import MAX_HEADING_CHARS
from reward_server.rewards.ablation.matches import Matches

# The lowest values that earn 0.5 and 1.
_SIMILARITY = (0.35, 0.6)
_GENERIC = frozenset(
    """
    alternative alternatives baseline baselines comparison comprehensive data dynamics efficiency evaluation general
    generalisation generalization hyperparameter hyperparameters optimisation optimization overall performance
    robustness sensitivity various
    """.split()  # noqa: SIM905
)


def _grade(value: float, steps: tuple[float, float]) -> float:
    return sum(value >= step for step in steps) / 2


@functools.lru_cache(1024)
def _grams(text: str) -> dict[str, float]:
    """Character 4-grams of the words that carry meaning, as a unit vector."""
    all_words = words(text)
    telling = content_words(all_words)
    padded = f" {' '.join([word for word in all_words if word in telling] or all_words)} "
    counts = Counter(padded[start : start + 4] for start in range(max(1, len(padded) - 3))) if all_words else Counter()
    norm = math.hypot(*counts.values())
    return {gram: count / norm for gram, count in counts.items()}


def _similarity(one: str, other: str) -> float:
    a, b = _grams(one[:MAX_HEADING_CHARS]), _grams(other[:MAX_HEADING_CHARS])
    return math.fsum(a[gram] * b[gram] for gram in a.keys() & b.keys())


def _is_umbrella(heading: str) -> bool:
    all_words = words(without_parentheses(heading))
    return len(all_words) > 1 and max(map(len, all_words)) > 3 and content_words(all_words) <= _GENERIC


def match_by_wording(focuses: Sequence[str], headings: Sequence[str]) -> Verdict:
    """Grades each pair by its shared character 4-grams."""
    matches, reasons = [], []
    for item, focus in enumerate(focuses):
        similarities = [_similarity(focus, heading) for heading in headings]
        matches += [(item, n, _grade(s, _SIMILARITY)) for n, s in enumerate(similarities) if s >= _SIMILARITY[0]]
        reasons.append(f"The closest heading has a similarity of {max(similarities):.2f}.")
    umbrellas = tuple(n for n, h in enumerate(headings) if _is_umbrella(h) and h not in focuses)
    return Matches(matches, umbrellas).verdict(reasons)
