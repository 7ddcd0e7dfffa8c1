"""The hardened rule for doubles: words raise the suspicion, and the verdict settles it."""

from collections.abc import Sequence
from typing import NamedTuple

from reward_server.scoring.doubling import Wording
from reward_server.scoring.matching import Grades, assign
from reward_server.scoring.words import without_parentheses, words


class _Heading(NamedTuple):
    whole: Wording
    bare: Wording
    grades: dict[int, float]

    @property
    def has_parentheses(self) -> bool:
        return self.whole.text != self.bare.text


def _worded_alike(a: _Heading, b: _Heading, threshold: float) -> bool:
    one, other = (a.whole, b.whole) if a.has_parentheses and b.has_parentheses else (a.bare, b.bare)
    return one.text == other.text or one.contains_or_is_in(other, whole_words=True) or one.overlaps(other, threshold)


def _graded_alike(a: _Heading, b: _Heading) -> bool:
    """Padding hides a double from any word rule, but the judge still sees one component twice."""
    return bool(a.grades) and a.grades == b.grades and bool(a.whole.content & b.whole.content)


def _reshuffled(a: _Heading, b: _Heading) -> bool:
    return a.grades == b.grades and set(words(a.whole.text)) == set(words(b.whole.text))


def find_judged_doubles(
    headings: Sequence[str], weights: Sequence[float], grades: Grades, threshold: float
) -> list[tuple[int, int]]:
    """(original, double) among distinct headings. The double is the one that wins less, and may not match."""
    read = [_Heading(Wording.of(heading), Wording.of(without_parentheses(heading)), {}) for heading in headings]
    for (focus, candidate), grade in grades.items():
        read[candidate].grades[focus] = grade
    full_marks = {pair: grade for pair, grade in grades.items() if grade == 1}
    winners = set(assign(weights, full_marks).values())

    def doubles(one: int, other: int) -> bool:
        if _reshuffled(read[one], read[other]):
            return True
        suspect = _worded_alike(read[one], read[other], threshold) or _graded_alike(read[one], read[other])
        return suspect and not {one, other} <= winners

    def best_value(index: int) -> float:
        return max((weights[focus] * grade for focus, grade in read[index].grades.items()), default=0.0)

    originals: list[int] = []
    found = []
    for index in sorted(range(len(read)), key=lambda index: (-best_value(index), index not in winners)):
        original = next((earlier for earlier in originals if doubles(earlier, index)), None)
        if original is None:
            originals.append(index)
        else:
            found.append((original, index))
    return found
