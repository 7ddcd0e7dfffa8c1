"""Which of a question's options a text names. The right option is never looked at, so a hedge gains nothing."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from string import ascii_uppercase

from reward_server.rewards.checks.notation import FULL_WIDTH

Words = tuple[str, ...]

_DECORATION = re.compile(r"\\(?:text\w{0,6}|math\w{1,4}|boxed|left|right|q?quad)\b|\\[()\[\] ,;:!]|[{}$*`_~\\]")
_WORD = re.compile(r"\d++\.\d++|[^\W_\u3400-\u9fff]++|\S|\n")
_MINUS = str.maketrans("–−", "--")
_NOUNS = {"option", "options", "choice", "letter"}
_OPENERS = {*"([<\"“'‘:#>选项", *_NOUNS}
_CLOSERS = {*")]>\"”'’.。:-–—、"}
_JOINERS = {*",;/&|、或和\n()", "or", "and"}
_DOUBTS = {"maybe", "perhaps", "possibly", "probably", "likely", "actually", "alternatively", "otherwise"}
# After any other word a letter is a name or a unit, as in "vitamin C" and "5 A".
_LEADS = {
    *("or", "and", "but", "though", "although", "also", "either", "else", "then", "to", "vs", "be", "is", "as", "if"),
    *"或和者是",
    *_DOUBTS,
    *_NOUNS,
}
_DENIALS = {"not", "but", "except", "than", "neither", "nor", "never", "不"}
_REJECTIONS = {"wrong", "incorrect"}
_REJECTED = {("is", word) for word in _REJECTIONS}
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
        if label and "." in rest[: len(rest) - len(tail)] and _rejects_others(tail):
            return {label}
        if not label:
            label, tail = self._label_at_end(words)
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

    def _others(self, label: str, tail: Words) -> set[str]:
        """The options that the words beside a label name, apart from that option's own text."""
        inner = tail[1:-1] if (tail[:1], tail[-1:]) == (("(",), (")",)) else ()
        if by_text := self._with_text(tail[1:] if tail[:1] == (",",) else tail) or self._with_text(inner):
            return set() if label in by_text else by_text
        pairs = zip(_folded(tail), _folded(self._words[label]), strict=False)
        shared = next((n for n, (given, own) in enumerate(pairs) if given != own), len(self._words[label]))
        rest, found = tail[shared:], set[str]()
        for at in range(len(rest)):
            before = rest[at - 1].lower() if at else "" if not shared else tail[shared - 1].lower()
            is_led = before in _LEADS or before.upper() in self._labels or not (before.isalnum() or before in {*"°^"})
            if (
                is_led
                and (other := self._label_at(rest, at))
                and (not rest[at].islower() or before in _JOINERS - {"("})
            ):
                found.add(other)
        for is_joiner, piece in groupby(rest, lambda word: word.lower() in _JOINERS):
            said = () if is_joiner else tuple(piece)
            found |= self._with_text(said) or self._with_text(said[_skipped(said, _DOUBTS) :])
        return found


def _rejects_others(sentence: Words) -> bool:
    """As "B." may be an initial, the final answer "B. A is wrong" holds the next sentence too."""
    return _folded(sentence[:1]) != ("or",) and not _REJECTIONS.isdisjoint(sentence)


def _words(text: str) -> Words:
    words = _WORD.findall(_DECORATION.sub(" ", text.translate(FULL_WIDTH).translate(_MINUS)).strip())
    return tuple(words[:-1] if words[-1:] in (["."], ["。"]) else words)


def _folded(words: Words) -> Words:
    return tuple(word.casefold() for word in words)


def _skipped(words: Words, skip: set[str]) -> int:
    return next((n for n, word in enumerate(words) if word.lower() not in skip), len(words))
