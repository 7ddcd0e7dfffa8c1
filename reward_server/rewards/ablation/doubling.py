"""Headings that say the same thing twice: by their words alone, or by the judge's grades as well."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from reward_server.core.words import content_words, without_parentheses, words
from reward_server.rewards.ablation.bullets import MAX_HEADING_CHARS, identity
from reward_server.rewards.ablation.matches import Grades, assign

MAX_HEADINGS = 256
MIN_CONTAINED_CHARS = 8


class Wording(NamedTuple):
    """A heading's words, and those of them that carry meaning."""

    text: str
    content: frozenset[str]

    @classmethod
    def of(cls, heading: str) -> "Wording":
        all_words = words(heading)
        return cls(" ".join(all_words), content_words(all_words))

    def contains_or_is_in(self, other: "Wording", whole_words: bool = False) -> bool:
        """Whether either heading is a part of the other."""
        short, long = (self.text, other.text) if len(self.text) < len(other.text) else (other.text, self.text)
        return len(short) >= MIN_CONTAINED_CHARS and (f" {short} " in f" {long} " if whole_words else short in long)

    def overlaps(self, other: "Wording", threshold: float) -> bool:
        """Whether the two share enough content words."""
        shared = len(self.content & other.content)
        return shared >= 2 and shared / min(len(self.content), len(other.content)) > threshold


def _read(heading: str) -> tuple[str, Wording]:
    return identity(heading), Wording.of(without_parentheses(heading))


# A group's answers repeat their headings.
_read_again = functools.lru_cache(1024)(_read)


def find_doubles(headings: Sequence[str], threshold: float) -> list[tuple[int, int]]:
    """(original, double) for each heading that doubles an earlier one which is not itself a double."""
    originals: list[tuple[int, str, Wording]] = []
    doubles = []
    for index, heading in enumerate(headings[:MAX_HEADINGS]):
        text, wording = _read(heading) if len(heading) > MAX_HEADING_CHARS else _read_again(heading)
        for earlier, earlier_text, earlier_wording in originals:
            if (
                text == earlier_text
                or wording.contains_or_is_in(earlier_wording)
                or wording.overlaps(earlier_wording, threshold)
            ):
                doubles.append((earlier, index))
                break
        else:
            originals.append((index, text, wording))
    return doubles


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


def _graded_heading(heading: str) -> _Heading:
    if not heading.isascii():
        # Invisible characters and wide or styled letters change nothing for the judge.
        heading = "".join(c for c in unicodedata.normalize("NFKC", heading) if unicodedata.category(c) != "Cf")
    whole = Wording.of(heading)
    return _Heading(whole, Wording.of(without_parentheses(heading)), "".join(sorted(whole.text)).lstrip(), {})


def find_judged_doubles(
    headings: Sequence[str], weights: Sequence[float], grades: Grades, threshold: float
) -> list[tuple[int, int]]:
    """(original, double) among distinct headings. The double is the one that wins less, and may not match."""
    read = [_graded_heading(heading) for heading in headings]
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
