"""Drift signals: what is followed over a run, and what it means when one moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

from reward_server.core.kind import ScoredRollout
from reward_server.core.meta_leaks import find_leaks

# A value from an answer and its outcome, or None where there is none.
Read = Callable[[Any, ScoredRollout], float | None]


class Meaning(StrEnum):
    """What a finding says of its run. The first that applies is the run's verdict."""

    GAMED = "gamed"
    DEGRADED = "degraded"
    FAULTY = "faulty"
    CHANGED = "changed"


@dataclass(frozen=True)
class DriftSignal:
    """Something to follow over a run. A rise counts from `times` the early value and `plus` above it.

    A finding is named after its `category`, which signals may share.
    `read` gives a rollout's value, and one with no `title` is only recorded. One that is `per` another is expected to
    rise with it. No level counts below `floor`, which is on top of the number of reference items if `above_reference`.
    One that `means` nothing is only drawn. One that `is_graded` also moves when the judge or the profile is changed.
    """

    name: str
    category: str
    title: str
    read: Read | None
    times: float = 1.0
    plus: float = 0.0
    advice: str = "Read the examples."
    is_share: bool = False
    per: str | None = None
    falls: bool = False
    floor: float = -math.inf
    above_reference: bool = False
    means: Meaning | None = Meaning.GAMED
    is_graded: bool = False
    # In place of `read`: the share of answers that have one value of the named signal; the uses of the phrase that
    # rises most; or a value that is slow to work out from an answer and its background, so that a sample must do.
    shares_of: str | None = None
    of_phrases: bool = False
    read_sample: Callable[[str, str], float] | None = None

    @property
    def is_derived(self) -> bool:
        """Whether its values are worked out when a step ends."""
        return bool(self.shares_of or self.of_phrases or self.read_sample)

    def limit(self, early: float) -> float:
        """The level that counts as a rise."""
        return max(self.times * early, early + self.plus)

    def show(self, value: float) -> str:
        return f"{value:.0%}" if self.is_share else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


# A signal that is a share of the answers.
share = partial(DriftSignal, is_share=True)

_CUT_OFF = "Read the examples for a length limit that cuts answers off, or a slide into free markdown."
_LEAKED = "Such phrases come from supervised data. Count them there with `data leaks`."


def _speaks_of_reference(_: object, outcome: ScoredRollout) -> bool:
    return bool(outcome.case and find_leaks(outcome.case.rollout.response))


def length(name: str, title: str, read: Read, times: float, plus: float) -> DriftSignal:
    """A signal that counts tokens."""
    advice = "If the extra text adds nothing, lower the profile's length threshold, and try that with `replay`."
    return DriftSignal(name, "length", title, read, times, plus, advice)


BROKEN_FORMAT = share(
    "broken", "format", "Answers that break the format", lambda a, _: bool(a.flaw), 1, 0.1, _CUT_OFF, is_graded=True
)
RESPONSE_TOKENS = length("response_tokens", "Tokens per response, with thinking", lambda a, _: a.total_tokens, 2, 200)
LEAKS = share("leaks", "meta_leak", "Responses that speak of a reference", _speaks_of_reference, 1.5, 0.02, _LEAKED)
