"""Whose fault it is that a call is still unanswered, for when a deadline comes before its timeout."""

import asyncio
import itertools
from collections import deque
from dataclasses import dataclass
from enum import IntEnum

_REMEMBERED, _RECENT = 2048, 100
_ANSWERED_SHARE = 0.9
# A call hangs once it has taken this many times the median, and longer than nineteen in twenty.
_MEDIANS, _SHORTEST_HANG_SECONDS = 3, 0.25


class Blame(IntEnum):
    """SUSPECT: the call hangs while later ones are answered. INPUT: nine in ten of the other recent ones were."""

    NONE = 0
    SUSPECT = 1
    INPUT = 2


@dataclass(slots=True, eq=False)
class Input:
    """What the attempts at one question share. Once it is to blame, its calls say nothing about the others'."""

    is_blamed: bool = False


@dataclass(slots=True, eq=False)
class Sent:
    """One call. A probe has no `question`."""

    question: Input | None
    sent_at: float
    ended_at: float | None = None
    is_answered: bool = False


class RecentCalls:
    """The last calls to one address, or of one check."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._calls: deque[Sent] = deque(maxlen=_REMEMBERED)

    def begin(self, question: Input | None = None) -> Sent:
        """Call this as a call is sent."""
        self._calls.append(sent := Sent(question, self._clock()))
        return sent

    def end(self, sent: Sent, is_answered: bool) -> None:
        """Call this however it ends."""
        sent.ended_at, sent.is_answered = self._clock(), is_answered

    def blame(self, sent: Sent) -> Blame:
        """For a call that is under way, or that was until its deadline."""
        answered = [call for call in self._calls if call.is_answered]
        usual = sorted(map(self._seconds, [call for call in answered if call.question][-_RECENT:] or answered))
        if sent.is_answered or not usual:
            return Blame.NONE
        hang = max(_MEDIANS * usual[len(usual) // 2], usual[len(usual) * 19 // 20], _SHORTEST_HANG_SECONDS)
        # Only a call that began after this one was overdue shows that the judge had not simply stopped.
        if not sent.sent_at + hang < min(answered[-1].sent_at, sent.sent_at + self._seconds(sent)):
            return Blame.NONE
        others = (call for call in reversed(self._calls) if call.question is not sent.question)
        others = (call for call in others if not (call.question and call.question.is_blamed))
        decided = (call for call in others if call.ended_at is not None or self._seconds(call) > hang)
        recent = [*itertools.islice(decided, _RECENT), *(call for call in decided if call.sent_at >= sent.sent_at)]
        is_rare = sum(call.is_answered for call in recent) >= _ANSWERED_SHARE * len(recent)
        return Blame.INPUT if is_rare else Blame.SUSPECT

    def _seconds(self, call: Sent) -> float:
        return (self._clock() if call.ended_at is None else call.ended_at) - call.sent_at
