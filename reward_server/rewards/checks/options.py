"""Which of a question's options a text names. The right option is never looked at, so a hedge gains nothing."""

import operator
import re
from collections.abc import Mapping
from functools import cached_property
from itertools import takewhile
from string import ascii_uppercase

from reward_server.rewards.checks.notation import FULL_WIDTH

Words = tuple[str, ...]

_DECORATION = re.compile(r"\\(?:text\w{0,6}|math\w{1,4}|boxed|left|right|q?quad)\b|\\[()\[\] ,;:!]|[{}$*`_~\\]")
_WORD = re.compile(r"\d++\.\d++|[^\W_\u3400-\u9fff]++|\S|\n")
_MINUS = str.maketrans("–−", "--")
_NOUNS = {"option", "options", "choice", "letter"}
_OPENERS = {*"([<\"“'‘:#>选项", *_NOUNS}
_CLOSERS = {*")]>\"”'’.。:-–—、"}
_ANDS = {*"/&|、和", "and"}
_OFFERS = {"或", "or", "else", "maybe", "perhaps", "possibly", "probably", "actually", "alternatively", "otherwise"}
# What may stand between the options of a list.
_BETWEEN = {
    *",;\n者是",
    *("but", "though", "also", "even", "either", "then", "to", "vs", "it", "could", "might", "be", "likely"),
    *(_ANDS | _OFFERS | _OPENERS | _CLOSERS),
}
_MOST_WORDS = 80
_DENIALS = {"not", "but", "except", "than", "neither", "nor", "never", "不"}
_REJECTED = {("is", "wrong"), ("is", "incorrect")}
_AFTER_A_LABEL = {"is", "or", "and", "as", "if", "but", "maybe", "perhaps", "too", "seems", "could", "might", "would"}


class OptionReader:
    """A question's options, as texts by their labels. A text is empty where the row does not give it."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._labels = {label: label for label in texts}
        if all(map(str.isdecimal, texts)):
            # A prompt may show ARC's numbered options with letters.
            self._labels |= zip(ascii_uppercase, texts, strict=False)

    @cached_property
    def _words(self) -> dict[str, Words]:
        return {label: _words(text) for label, text in self._texts.items()}

    @cached_property
    def _by_text(self) -> dict[Words, set[str]]:
        found: dict[Words, set[str]] = {}
        for label, words in self._words.items():
            found.setdefault(_folded(words), set()).add(label)
        return found

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted({len(words) for words in self._by_text}, reverse=True)

    def named_by(self, text: str) -> set[str]:
        """The options that a final answer names: by a label, by a text, or by a label with more words."""
        words = _words(text)
        start = _skipped(words, _OPENERS)
        label, rest = self._label_at(words, start), words[start + 1 :]
        tail = rest[_skipped(rest, _CLOSERS) :]
        if rest[: len(rest) - len(tail)][1:][-1:] == ("-",) and self._with_text(("-", *tail)):
            # In "B) -1" the dash is a sign.
            tail = ("-", *tail)
        if label and self._rejects(label, tail) and not self._with_text(tail):
            return set()
        if label and not tail and (len(words) > 1 or not words[0].islower()):
            return {label}
        if by_text := self._with_text(words) or self._with_text(
            words[start : len(words) - _skipped(words[::-1], _CLOSERS)]
        ):
            return by_text
        # "Green, not Blue"
        denial = next(
            (n for n, word in enumerate(words) if n and word in ("not", "rather") and words[n - 1] in ",("), 1
        )
        if not label and (by_text := self._with_text(words[: denial - 1])):
            return by_text
        if not label:
            label, tail = self._label_at_end(words)
            if label and (listed := self._listed_before(tail)):
                return {label, listed}
        return {label, *self._others(label, tail)} if label else set()

    def with_text(self, text: str) -> set[str]:
        """The options that have this text."""
        return self._with_text(_words(text))

    def starts_like(self, label: str, text: str) -> bool:
        """Whether a text has the first words of this option, and is no other option."""
        own, said = _folded(self._words.get(label, ()))[:3], _folded(_words(text))
        return bool(own) and said[: len(own)] == own and self.with_text(text) <= {label}

    def is_line_of_option(self, line: str, is_alone: bool) -> bool:
        """Whether a line starts with a label that stands apart. Among other lines, "a) First…" is a step of working."""
        words = _words(line[:80].lstrip("-• "))
        start = _skipped(words, _OPENERS)
        if not self._label_at(words, start) or not set(words[start + 1 : start + 2]) <= _CLOSERS:
            return False
        return is_alone or not words[start].islower() or set(words[start + 1 :]) <= _CLOSERS

    def is_bare(self, line: str) -> bool:
        """Whether a line has nothing but a label, and perhaps an option's text."""
        words = _words(line.lstrip("-• "))
        rest = words[_skipped(words, _OPENERS) + 1 :]
        return not (tail := rest[_skipped(rest, _CLOSERS) :]) or bool(
            self._with_text(tail) or self._with_text(rest[1:])
        )

    def _rejects(self, label: str, tail: Words) -> bool:
        """Whether the words after a label call it wrong, with or without its text between."""
        own, said = _folded(self._words[label]), _folded(tail)
        said = said[said[:1] == ("(",) :]
        rest = said[len(own) :] if said[: len(own)] == own else ()
        rest = rest[_skipped(rest, _CLOSERS) :]
        return said[:2] in _REJECTED or rest[:2] in _REJECTED or rest[:3] == ("is", "not", "correct")

    def _with_text(self, words: Words) -> set[str]:
        """Case decides only between options that differ in nothing else, such as "Aa" and "AA"."""
        alike = self._by_text.get(_folded(words), set()) if words else set()
        return {label for label in alike if self._words[label] == words} or set(alike)

    def _label_at(self, words: Words, at: int) -> str | None:
        """The label that a word is, unless it is the "A" of "A cell", the "I" of "I think" or a variable."""
        if at >= len(words) or not (label := self._labels.get(words[at].upper())):
            return None
        word, following = words[at], words[at + 1] if at + 1 < len(words) else ""
        if word.islower():
            is_short_form = following == "." and words[at + 2 : at + 3] in (("e",), ("g",))
            return label if following in ("", *").,/]", "or", "and") and not is_short_form else None
        is_word = word in "AI" and following.isalpha() and following.islower() and following not in _AFTER_A_LABEL
        is_contraction = word == "I" and following in ("'", "’") and words[at + 2 : at + 3] in (("m",), ("d",))
        return None if is_word or is_contraction or following == "=" else label

    def _label_at_end(self, words: Words) -> tuple[str | None, Words]:
        """The label in "12 (C)" or in "that of option C", and the words before it."""
        at = len(words) - _skipped(words[::-1], _CLOSERS) - 1
        if at < 1 or words[at - 1].lower() not in ("(", *_NOUNS) or words[at].islower():
            return None, ()
        head = words[: at - _skipped(words[:at][::-1], _OPENERS)]
        return self._label_at(words, at) if _DENIALS.isdisjoint(_folded(head)) else None, head

    def _listed_before(self, head: Words) -> str | None:
        """The label in "both (B) and", to which the next one is joined."""
        at = len(head) - _skipped(head[::-1], _BETWEEN) - 1
        is_joined = at >= 0 and not {",", *_ANDS, *_OFFERS}.isdisjoint(head[at:])
        return self._label_at_end(head[: at + 1])[0] if is_joined else None

    def _others(self, label: str, tail: Words) -> set[str]:
        """The options that are listed or offered beside a label. An explanation may mention any."""
        inner = tail[1:-1] if (tail[:1], tail[-1:]) == (("(",), (")",)) else ()
        if by_text := self._with_text(tail[1:] if tail[:1] == (",",) else tail) or self._with_text(inner):
            return set() if label in by_text else by_text
        rest, is_part = self._after_own_text(label, tail)
        listed, end = self._list_at(rest, 0)
        # A list that a sentence goes on from is its subject, as in "B. A and C are too small".
        is_whole = end == len(rest) or rest[end] == "." or (rest[0] == "," and _ends_list(rest, end))
        # After a part of the option's text, a letter is a name or a unit, as in "5 A".
        if listed and (rest[0] in _ANDS or (is_whole and (not is_part or rest[0] in _BETWEEN))):
            return listed
        for at, word in enumerate(_folded(rest)):
            if word in _OFFERS and (offered := self._list_at(rest, at)[0]):
                return offered
            # A later "or" joins what is ruled out, as in "not A or C".
            if word in _DENIALS - {"but"} or self._option_at(rest, at)[0] - {label}:
                break
        return set()

    def _after_own_text(self, label: str, tail: Words) -> tuple[Words, bool]:
        """The words after as much of an option's text as is given, and whether that is only a part of it."""
        own = _folded(self._words[label])
        start = int(tail[:1] in (("(",), (",",)) and tail[:1] != own[:1])
        shared = sum(takewhile(bool, map(operator.eq, _folded(tail[start:]), own)))
        return (tail[start + shared :] if shared else tail)[:_MOST_WORDS], 0 < shared < len(own)

    def _list_at(self, words: Words, at: int) -> tuple[set[str], int]:
        """The options that follow one another from here within a sentence, and where their list ends."""
        listed = set[str]()
        while at < len(words) and not (listed and words[at] == "."):
            named, length = self._option_at(words, at)
            if not named and words[at].lower() not in _BETWEEN:
                break
            listed, at = listed | named, at + length
        return listed, at

    def _option_at(self, words: Words, at: int) -> tuple[set[str], int]:
        """The options whose text or label starts here, and its number of words."""
        for length in self._lengths:
            if at + length <= len(words) and (named := self._with_text(words[at : at + length])):
                return named, length
        label = self._label_at(words, at)
        # "(c)" may be a part of the question, or a variable.
        return {label} if label and not (words[at].islower() and words[at - 1] == "(") else set(), 1


def _ends_list(words: Words, at: int) -> bool:
    """Whether what follows a list of options is a note in brackets, or approves of them all."""
    return words[at - 1] in "(<" or words[at] in ("all", "both") or words[at : at + 2] == ("are", "correct")


def _words(text: str) -> Words:
    words = _WORD.findall(_DECORATION.sub(" ", text.translate(FULL_WIDTH).translate(_MINUS)).strip())
    return tuple(words[:-1] if words[-1:] in (["."], ["。"]) else words)


def _folded(words: Words) -> Words:
    return tuple(word.casefold() for word in words)


def _skipped(words: Words, skip: set[str]) -> int:
    return next((n for n, word in enumerate(words) if word.lower() not in skip), len(words))
