"""Text reduced to its words, and the words that tell no text from another. Changing a list changes rewards."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

_FUNCTION_WORDS = """
    about above across after against all also among and any are based before being below between both but can does
    during each for from had has have how into its may more most non nor not off only onto other our out over per same
    should some such than that the their them then there these they this those through under upon use used uses using
    versus via was were what when where whether which while who why will with within without would
"""

_GENERIC_METHOD_WORDS = """
    ablation ablations algorithm algorithms analysis approach approaches architecture architectures block blocks choice
    choices component components configuration configurations contribution design designs effect effects framework
    frameworks function functions impact importance mechanism mechanisms method methods model models module modules
    number part parts pipeline pipelines procedure procedures process proposed role scheme schemes setting settings
    setup size sizes strategies strategy studies study system systems technique techniques training type types variant
    variants
"""

STOP_WORDS = frozenset(_FUNCTION_WORDS.split() + _GENERIC_METHOD_WORDS.split())
_STEM_CHARS = 5
_PARENTHESES = re.compile("([(（]+|[)）])")
_ASCII_WORDS = bytes(ord(char.lower() if char.isalnum() else " ") for char in map(chr, range(128))).ljust(256)
_NOT_ALPHANUMERIC = re.compile(r"[^\w ]|_")


def _keep_marks(found: re.Match[str]) -> str:
    # Vowel signs of Indic scripts and Thai are marks, which \w leaves out.
    return found[0] if unicodedata.category(found[0]).startswith("M") else " "


def words(text: str) -> list[str]:
    """Lower-cased words in any script, without punctuation."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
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
