"""A quick search of a long response for marks that are rare in it.

`re` races to a pattern's first character if that is fixed. Any other pattern it tries at every place, which takes ten
to two hundred times as long.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

_FIXED_START = re.compile(r"(?:\\(\W)|([^\\.^$*+?{\[(|]))(?![*?{])")


class Scanner:
    """Finds what `regex` finds, but tries it only near its cues.

    A *cue* is a pattern that starts with a fixed character. In each match of `regex`, which is never empty, one of
    the cues must start at most `lead` characters after the match does.
    """

    def __init__(self, regex: re.Pattern[str], cues: Iterable[str], lead: int = 0) -> None:
        self.regex, self._lead = regex, lead
        self._nearby = re.compile(rf"(?s:.{{0,{lead}}}?)(?={regex.pattern})", regex.flags)
        alike = groupby(sorted(cues, key=_first_char), _first_char)
        self._cues = [(first, re.compile("|".join(own))) for first, own in alike]

    @classmethod
    def of(cls, alternatives: Iterable[str]) -> "Scanner":
        """For patterns that each start with a fixed character, and so are their own cues."""
        cues = list(alternatives)
        return cls(re.compile("|".join(cues)), cues)

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        """The first match. It reads the whole range, so a loop over the matches needs `finditer`."""
        places = self._places(text, start, end)
        return next(self._matches(places, text, start, end), None) if places else None

    def finditer(self, text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[re.Match[str]]:
        return self._matches(self._places(text, start, end), text, start, end)

    def _places(self, text: str, start: int, end: int) -> list[int]:
        places = []
        for first, cue in self._cues:
            at = text.find(first, start, end)
            # One cue may start inside another.
            while at >= 0 and (found := cue.search(text, at, end)):
                places.append(found.start())
                at = found.start() + 1
        return places

    def _matches(self, places: list[int], text: str, start: int, end: int) -> Iterator[re.Match[str]]:
        for place in sorted(places):
            start = max(start, place - self._lead)
            while start <= place:
                if gap := self._nearby.match(text, start, end):
                    match = self.regex.match(text, gap.end(), end)
                    assert match
                    yield match
                    start = match.end()
                else:
                    start += self._lead + 1


def _first_char(cue: str) -> str:
    if not (fixed := _FIXED_START.match(cue)):
        raise ValueError(f"the cue {cue!r} does not start with a fixed character")
    return fixed[1] or fixed[2]
