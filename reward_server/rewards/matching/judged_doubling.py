"""The hardened rule for doubles: words raise the suspicion, and the verdict settles it."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from reward_server.core.words import without_parentheses
from reward_server.rewards.matching.assignment import Grades, assign
from reward_server.rewards.matching.doubling import Wording


class _Heading(NamedTuple):
    whole: Wording
    bare: Wording
    letters: str
    grades: dict[int, float]

    @property
    def has_parentheses(self) -> bool:
        return self.whole.text != self.bare.text


def _worded_alike(a: _Heading, b: _Heading, threshold: float) -> bool:
    one, other = (a.whole, b.whole) if a.has_parentheses and b.has_parentheses else (a.bare, b.bare)
    return one.text == other.text or one.contains_or_is_in(other, whole_words=True) or one.overlaps(other, threshold)


def _graded_alike(a: _Heading, b: _Heading) -> bool:
    """Padding or a paraphrase hides a double from any word rule, but the judge still sees one component twice."""
    if a.grades != b.grades:
        return False
    # Half a grade each on one focus is what the two parts of a joint focus get.
    return len(a.grades) > 1 or (1 in a.grades.values() and bool(a.whole.content & b.whole.content))


def _respelt(a: _Heading, b: _Heading) -> bool:
    """The same letters or the same telling words, so that even two full grades cannot make two components of them."""
    return a.grades == b.grades and (
        a.letters == b.letters or (len(a.grades) > 1 and a.whole.content == b.whole.content)
    )


def _read(heading: str) -> _Heading:
    if not heading.isascii():
        # Invisible characters and wide or styled letters change nothing for the judge.
        heading = "".join(c for c in unicodedata.normalize("NFKC", heading) if unicodedata.category(c) != "Cf")
    whole = Wording.of(heading)
    return _Heading(whole, Wording.of(without_parentheses(heading)), "".join(sorted(whole.text)).lstrip(), {})


def find_judged_doubles(
    headings: Sequence[str], weights: Sequence[float], grades: Grades, threshold: float
) -> list[tuple[int, int]]:
    """(original, double) among distinct headings. The double is the one that wins less, and may not match."""
    read = [_read(heading) for heading in headings]
    for (focus, candidate), grade in grades.items():
        read[candidate].grades[focus] = grade
    full_marks = {pair: grade for pair, grade in grades.items() if grade == 1}
    winners = set(assign(weights, full_marks).values())

    def doubles(one: int, other: int) -> bool:
        if _respelt(read[one], read[other]):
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
