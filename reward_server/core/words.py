"""Text reduced to its words."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from reward_server.core.vocabulary import STOP_WORDS

_STEM_CHARS = 5
_PARENTHESES = re.compile("([(（]+|[)）])")
_ASCII_WORD = re.compile("[a-z0-9]+")
_NOT_ALPHANUMERIC = re.compile(r"[^\w ]|_")


def _keep_marks(found: re.Match[str]) -> str:
    # Vowel signs of Indic scripts and Thai are marks, which \w leaves out.
    return found[0] if unicodedata.category(found[0]).startswith("M") else " "


def words(text: str) -> list[str]:
    """Lower-cased words in any script, without punctuation."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _NOT_ALPHANUMERIC.sub(_keep_marks, unicodedata.normalize("NFC", text.lower())).split()


def content_words(all_words: list[str]) -> frozenset[str]:
    """Those that tell one text from another."""
    return frozenset([word for word in all_words if len(word) > 2]) - STOP_WORDS


def without_parentheses(text: str) -> str:
    """Drops balanced parentheses, nested or not, with their contents."""
    if ")" not in text and "）" not in text:
        return text
    kept: list[str] = []
    opened: list[int] = []
    for piece in filter(None, _PARENTHESES.split(text)):
        if piece[0] in "(（":
            opened += [len(kept)] * len(piece)
        elif piece in ")）" and opened:
            del kept[opened.pop() :]
            piece = " "
        kept.append(piece)
    return "".join(kept)


def coverage(text: str, wanted: Iterable[str]) -> Iterator[tuple[int, int]]:
    """For each wanted text, how many of its key words' stems `text` has, and how many there are."""
    present = {word[:_STEM_CHARS] for word in words(text)}
    for one in wanted:
        all_words = words(one)
        stems = {word[:_STEM_CHARS] for word in content_words(all_words) or all_words}
        yield len(stems & present), len(stems)
