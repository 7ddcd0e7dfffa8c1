"""The original rule for headings that say the same thing twice: by their words alone."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from reward_server.core.words import content_words, without_parentheses, words
from reward_server.rewards.matching.bullets import MAX_HEADING_CHARS, identity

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
