"""The score in a judge's own words, by a pattern or by labels."""

import functools
import html
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from reward_server.core.schemas import QuotedVerdict, UnusableVerdict, in_full, read_number

_INVISIBLE = re.compile(r"[*\u00ad\u200b-\u200f\u2060\ufeff]+")
_NOT_SPELLING = re.compile(r"""[\s_`\\"'“”‘’]+""")
_WORD = re.compile("[A-Za-z0-9]+")
_SENTENCE_CHARS = 80
_OPENS = re.compile(r"""(?:^|[!:\n]|(?<!\d)\.|\. )[ *#"']{0,6}\Z""")
_STATES = re.compile(r"\b(?:is|are|as|be|so|says|therefore|[Yy]es),? \**\Z")
# A sentence on the response or the verdict, and not on the reference or on one step, up to its label.
_OF_THE_RESPONSE = re.compile(
    r"(?:(?:^|[.!:\n]|\b(?:so|thus|hence|therefore|overall|yes),?)[ *]*+"
    r"(?:it|this|I(?: would)? (?:rate|grade|mark|judge|classify|consider)|(?:the|my|their) "
    r"(?:(?!reference|expected|right|correct|gold|true)[\w'’]++ ){0,2}?"
    r"(?:response|answer|reply|solution|submission|output|text|content|verdict|grade|label|score|rating))\b"
    r"(?:(?!\b(?:but|and|while|whereas|only|that|says|claims|states)\b)(?:[^.,;:\n]|\.\d))*?"
    r"(?:,? and(?: so| thus| it)?)? (?:is|are|as|be|says)|\b(?:so|therefore|yes)),? \**\Z",
    re.IGNORECASE,
)
_FAULTED = re.compile(r"\b(?:response|answer|reply|solution|it) is wrong\b|\A\W*+(?:wrong\b|no[.,!])", re.IGNORECASE)
# What takes back the verdict before it.
_SECOND_THOUGHT = re.compile(
    r"[-–—.!,(\n][ *]*+(?:(?:but |oh |no )?(?:wait|sorry|oops|correction|on second thoughts?)\b"
    r"|actually\b[^.\n]{0,80}?(?:\b(?:no|not|wrong)|n't)\b)"
    r"|\b(?:the (?:response|answer|reply|solution)|it) is (?:actually )?wrong\b",
    re.IGNORECASE,
)
_ENDS_SENTENCE = re.compile(r"[ *]{0,6}+(?:[.!\n]|\Z)")
_CLOSES = re.compile(r"""[ *"']{0,6}(?:[-–—.!,:;(}\r\n]|\Z|(?:because|since|as|it|the)\b)""")
_DENIED = re.compile(r"(?:\bnot|n't) \**\Z", re.IGNORECASE)
_CROSS = "[❌❎✗✘✖🚫👎]"
_CROSSED_OUT = re.compile(rf"{_CROSS}[^.\n]*+\Z|~~\**+\Z")
# The "no" of "Correct - no errors" denies nothing.
_DENIED_AFTER = re.compile(
    rf"[^\w\n]{{0,8}}{_CROSS}|\W{{1,8}}+(?:no|nope|false|wrong|not (?:at all|quite|really|exactly))(?![ -]?\w)"
    r"|\W{1,8}+(?:(?:only )?part(?:ial)?ly\b|(?:almost|mostly|somewhat|maybe|unclear|unsure)(?![ -]?\w))",
    re.IGNORECASE,
)
_SUPPOSED = re.compile(r"\b(?:whether|if) [^.,:\n]*\Z", re.IGNORECASE)
_NO_FAULT = (
    r"no (?:\w++ )?(?:error|issue|mistake|problem|violation|contradiction|conflict|discrepanc|difference|concern)"
)
# The start of a number, or the name of a field.
_NO_VERDICT = re.compile(
    rf"""[./]\d|[*"']{{0,2}}:[ *"']{{0,4}}(?!{_NO_FAULT})(?:yes|no|true|false|\d+)\b""", re.IGNORECASE
)
# A field that is a verdict all the same, as in {"correct": true}. In "Correct: True" it may be the right answer.
_OPENS_FIELD = re.compile(r"""(?:(?:^|\n)[ *#]{0,6}+["']?|[{,] ?["'])\Z""")
_AFFIRMED = re.compile(r"""[*"']{0,2}:[ *"']{0,4}(?:(?i:yes)|true)(?![ -]?\w)""")
_ONE_WORD = re.compile(r"(?:(?![-−]\d)\W){0,4}([-−]?[\w.]+?)\W{0,4}")
_FIRST_ITEM = re.compile(r"^[ *#]{0,6}+1[.)]\*{0,2}+ ++\S", re.MULTILINE)
_ITEM_NUMBER = re.compile(r"^[ *#]{0,6}+\d{1,3}+[.)](?=\*{0,2}+ )", re.MULTILINE)
_SEVERAL = "it has several of the `labels`; give a `pattern` that finds the verdict"
_TAKEN_BACK = "it takes its verdict back; give a `pattern` that finds the verdict"
_QUOTED = "its last score also stands in the response, so it may be quoted"


class Scale(NamedTuple):
    """How a reply gives its score: as one of the `labels`, or else as a number within `ends`."""

    pattern: str
    labels: tuple[tuple[str, float], ...]
    ends: tuple[float, float] | None

    @property
    def scores(self) -> tuple[float, ...]:
        """Those that the labels give, or the ends of the scaled range."""
        return tuple(score for _, score in self.labels) or (0.0, 1.0)

    def read(self, reply: str, response: str) -> float:
        """The last score that the judge cannot have quoted from the response. Raises UnusableVerdict."""
        found = list(self._found(reply))
        # A trained judge may reply with one word, which many an honest response has too.
        word = _ONE_WORD.fullmatch(reply)
        if word and len(found) == 1 and found[0][0].strip(".").casefold() == word[1].casefold():
            response = ""
        spelt = _spelling(response) if found else ""
        words = set(_WORD.findall(_normal(response))) if found and not self.pattern else None

        def is_quoted(text: str) -> bool:
            """The label "A" does not stand in "Paris", nor in "a city"."""
            return text in words if words is not None and _WORD.fullmatch(text) else _spelling(text) in spelt

        own = [place for place, (text, _) in enumerate(found) if not is_quoted(text)]
        if not own:
            raise QuotedVerdict(_QUOTED) if found else UnusableVerdict(self._nothing_found)
        if (score := found[own[-1]][1]) is None:
            raise UnusableVerdict(f"its score is not {self._in_words}")
        # Or a policy could list all the low scores, and so have the judge's real one passed over.
        if any(later is not None and later < score for _, later in found[own[-1] :]):
            raise QuotedVerdict(_QUOTED)
        if not self.pattern and any(_is_plain(text) and one is not None and one < score for text, one in found):
            raise UnusableVerdict(_SEVERAL)
        return score

    def _found(self, reply: str) -> Iterator[tuple[str, float | None]]:
        """Each score's text, with its value if it has one."""
        if self.pattern:
            for match in re.finditer(self.pattern, reply):
                yield match[0], self._value(next(filter(None, match.groups()), match[0]).strip())
        elif (word := _ONE_WORD.fullmatch(reply)) and (score := self._value(word[1])) is not None:
            if not self._is_taken_back(reply, *word.span(1)):
                yield word[1], score
        else:
            yield from ((text, self._value(text)) for text in self._labels_in(reply))

    def _labels_in(self, reply: str) -> list[str]:
        """A plain word counts where it is a verdict, and not where it is prose, as in "the correct answer is 4"."""
        apart, stated = list[str](), list[str]()
        lowest, is_faulted = min(self.scores), _FAULTED.search(reply)
        # Where the last plain verdict above the lowest ends, and whether a later label goes against it.
        approved_at, is_contradicted = 0, False
        # The numbers of a list are no labels.
        reply = _ITEM_NUMBER.sub("", reply) if _FIRST_ITEM.search(reply) else reply
        for match in _any_of(self.labels).finditer(reply):
            text, before = match[0], reply[max(0, match.start() - _SENTENCE_CHARS) : match.start()]
            is_exact = text in dict(self.labels)
            n_found, is_lowest = len(apart) + len(stated), self._value(text) == lowest
            is_denied = bool(_DENIED.search(before))
            if len(text) > 1 and is_lowest != is_denied and _ENDS_SENTENCE.match(reply, match.end()):
                is_contradicted = True
            if is_denied:
                continue
            if self._is_taken_back(reply, *match.span()):
                # It also overrules the same label before it, which was then said of a step.
                for earlier in (apart, stated):
                    while earlier and self._value(earlier[-1]) == self._value(text):
                        earlier.pop()
            elif not _is_plain(text):
                apart += [text] * is_exact
            elif is_faulted and not is_lowest and reply[match.end() : match.end() + 3].lstrip("*").startswith(":"):
                # In "Wrong. Correct: Oslo" it brings in the right answer.
                continue
            elif _NO_VERDICT.match(reply, match.end()):
                apart += [text] * bool(_AFFIRMED.match(reply, match.end()) and _OPENS_FIELD.search(before))
            elif (is_exact and len(text) > 1 and text.isupper()) or (
                _OPENS.search(before) and _CLOSES.match(reply, match.end())
            ):
                apart.append(text)
            elif is_exact and _STATES.search(before) and _CLOSES.match(reply, match.end()):
                if apart and (self._value(text) or 0) < (self._value(apart[-1]) or 0):
                    raise UnusableVerdict(_SEVERAL)
                is_clear = is_lowest or (_OF_THE_RESPONSE.search(before) and not is_faulted)
                stated += [text] * bool(is_clear and not _SUPPOSED.search(before))
            if len(apart) + len(stated) > n_found:
                approved_at, is_contradicted = match.end() if _is_plain(text) and not is_lowest else 0, False
        if approved_at and (is_contradicted or _SECOND_THOUGHT.search(reply, approved_at)):
            raise UnusableVerdict(_TAKEN_BACK)
        return apart or stated

    def _is_taken_back(self, reply: str, start: int, end: int) -> bool:
        """Whether the best label has a cross or a "no" beside it. Beside a lower one, these only agree with it."""
        text, before = reply[start:end], reply[max(0, start - _SENTENCE_CHARS) : start]
        is_best = _is_plain(text) and self._value(text) == max(self.scores)
        return is_best and bool(_CROSSED_OUT.search(before) or _DENIED_AFTER.match(reply, end))

    def _value(self, text: str) -> float | None:
        if not self.ends:
            alike = (score for label, score in self.labels if label.casefold() == text.casefold())
            return dict(self.labels).get(text, next(alike, None))
        (lowest, highest), number = self.ends, read_number(text)
        return (number - lowest) / (highest - lowest) if number is not None and lowest <= number <= highest else None

    @property
    def _nothing_found(self) -> str:
        return "nothing in it matches `pattern`" if self.pattern else "it has none of the `labels`"

    @property
    def _in_words(self) -> str:
        return "a number from {} to {}".format(*map(in_full, self.ends)) if self.ends else "one of the `labels`"


@functools.lru_cache(64)
def _any_of(labels: tuple[tuple[str, float], ...]) -> re.Pattern[str]:
    """The longest comes first, and none is found inside a word, so "incorrect" is never "correct"."""

    def whole(label: str) -> str:
        before, after = (end.isascii() and end.isalnum() for end in (label[0], label[-1]))
        unsigned = "(?<![-−])" * label[0].isdigit()
        return unsigned + "(?<![A-Za-z0-9])" * before + re.escape(label) + "(?![A-Za-z0-9])" * after

    return re.compile("|".join(map(whole, sorted(dict(labels), key=len, reverse=True))), re.IGNORECASE)


def _is_plain(label: str) -> bool:
    return label.isascii() and label.replace(" ", "").isalnum()


def _spelling(text: str) -> str:
    """What is left of a text however a judge quotes it."""
    return _NOT_SPELLING.sub("", _normal(text).casefold())


def _normal(text: str) -> str:
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(text)))
