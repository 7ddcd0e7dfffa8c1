"""Phrases that betray a teacher model's view of the reference answer."""

import re

_OF_A_SYSTEM = "loop|signal|mechanism|module|connection|network|control|controller|path|pathway|gain|model|term|channel"
# "The ground truth answer" is not here, as papers on question answering call their labels that.
_AN_ANSWER = "plan|ablation|rubric|focus|candidate|experiment|design|proposal|reference"
_SPEAKS = (
    "says|said|mentions|mentioned|lists|specifies|suggests|expects|wants|requires|proposes|asks|focuses|emphasizes"
)
_TRUTH = r"ground[\s-]truth"
_ALONE = r"(?:\s+answer)?(?=\s*[,.;:]|\s+(?:the|it|we|i|there)\b)"
# Each pattern is tried only where its key word occurs, as a plain search is many times quicker.
_PATTERNS = {
    "target plan": ("target", r"\btarget[\s_]plans?\b"),
    "my draft": ("draft", r"\bmy\s+drafts?\b"),
    "my initial draft": ("draft", r"\bmy\s+initial\s+drafts?\b"),
    "improvement notes": ("notes", r"\bimprovement[\s_]notes\b"),
    "the feedback": ("feedback", rf"\bthe\s+feedback\b(?!-|\s+(?:{_OF_A_SYSTEM})s?\b)"),
    # In a paper the ground truth is usually labels, so only wordings that treat it as the answer count.
    "ground truth": (
        "truth",
        rf"\b{_TRUTH}(?:'s)?\s+(?:(?:answer|also|only|clearly)\s+)?(?:(?:{_AN_ANSWER})s?|focuses|{_SPEAKS})\b"
        rf"|\b(?:according\s+to|(?:mentioned|listed|stated|specified|described)\s+in)\s+the\s+{_TRUTH}{_ALONE}"
        rf"|\b(?:my|this)\s+(?:plan|answer|draft|proposal)\b[^.\n]{{0,60}}\bthe\s+{_TRUTH}{_ALONE}",
    ),
}
_COMPILED = [(name, word, re.compile(pattern)) for name, (word, pattern) in _PATTERNS.items()]
_CONTEXT_CHARS = 120


def find_leaks(text: str) -> list[str]:
    """The phrases in a text that speak of a reference."""
    lowered = text.lower()
    return [name for name, word, pattern in _COMPILED if _found_near(lowered, word, pattern)]


def _found_near(text: str, word: str, pattern: re.Pattern[str]) -> bool:
    at = text.find(word)
    while at >= 0:
        found = pattern.search(text, max(0, at - _CONTEXT_CHARS), at + 2 * _CONTEXT_CHARS)
        # A match that reaches the window's far half is seen again, uncut, from its own key word.
        if found and found.end() <= at + _CONTEXT_CHARS:
            return True
        at = text.find(word, at + 1)
    return False
