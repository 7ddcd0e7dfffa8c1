"""Whether an answer only repeats its question.

"Expand (x + 1)(x + 2)" holds an expression that equals its right answer, so equality alone would pay for a copy.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence

from reward_server.core.types import USER, Conversation
from reward_server.rewards.checks.last_value import FORMULA
from reward_server.rewards.checks.maths import is_same
from reward_server.rewards.checks.means import Means
from reward_server.rewards.checks.notation import sides_of, tidy

_TAIL_CHARS = 4000
_OPTIONS = re.compile(r"(?<![\w'])A[.):：．].{1,400}?(?<![\w'])B[.):：．]", re.DOTALL)
_RELATION = re.compile(r"[=<>,:]|\\(?:[lg]e|neq|in)(?![a-z])")
_PLAIN = re.compile(r"[-(\[¤$]?(?:[\d.]*+[%°]?|[a-zA-Z]|\\[a-z]++)(?:_\{?\w\}?|\(\w\))?[)\]]?")
_FRACTION = re.compile(r"-?(?:\\frac\{(\d{1,9})\}\{(\d{1,9})\}|(\d{1,9})/(\d{1,9}))")
_SIGN = re.compile(r"\\[a-zA-Z]++|[\d.]++|[a-zA-Z/^!|=<>+-]")
# With these, 1 - x has the signs of -x + 1, and 2 * x those of 2x.
_SAME_SIGNS = ((r"\\(?:frac|div)", "/"), (r"\\(?:cdot|times)", " "), (r"(?<=[\w)}]) ?-", "+-"))


def formulas_in(asked: Conversation) -> list[str]:
    """The question's compound expressions and relations. Its options are there to be copied."""
    text = "\n\n".join(message.text[-_TAIL_CHARS:] for message in asked.messages if message.role == USER)
    return list(_formulas_in(text[-_TAIL_CHARS:]))


# A group may come one request at a time.
@functools.lru_cache(1024)
def _formulas_in(question: str) -> tuple[str, ...]:
    stem = _OPTIONS.split(question, 1)[0]
    found = dict.fromkeys(match[0] for match in FORMULA.finditer(stem))
    return tuple(formula for formula in found if _is_compound(formula) and _is_compound(tidy(formula)))


def is_copy(reference: str, given: str, formulas: Sequence[str], means: Means) -> bool:
    """Whether it has all of a formula that equals the right answer, and is more like that than like the answer."""
    for formula in map(tidy, formulas):
        right, own = tidy(reference), tidy(given)
        # An equation is itself the task only where its answer is another one.
        cases = [(side, sides_of(right)[-1], sides_of(own)[-1]) for side in sides_of(formula)]
        for case in [*cases, (formula, right, own)] if len(cases) > 1 and "=" in right else cases:
            task, answer, written = map(_signs, case)
            is_nearer = task <= written and _distance(written, task) < _distance(written, answer)
            if is_nearer and _is_compound(case[0]) and is_same(reference, case[0], means):
                return True
    return False


def _is_compound(text: str) -> bool:
    """Whether it has more than names, numbers and fractions in their lowest terms."""
    return not all(_is_plain(part.replace(" ", "")) for part in _RELATION.split(text))


def _is_plain(part: str) -> bool:
    if fraction := _FRACTION.fullmatch(part):
        return math.gcd(*map(int, filter(None, fraction.groups()))) == 1
    return part.isalpha() or bool(_PLAIN.fullmatch(part))


def _signs(text: str) -> Counter[str]:
    """What it is made of, whatever the order and the brackets."""
    for pattern, replacement in _SAME_SIGNS:
        text = re.sub(pattern, replacement, text)
    return Counter(_SIGN.findall(text))


def _distance(one: Counter[str], other: Counter[str]) -> int:
    return ((one - other) + (other - one)).total()
