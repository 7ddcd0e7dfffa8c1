"""What is measured on each rollout, and how far it may rise. A new signal is one row of MEASURES."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from reward_server.core.types import Answer, Status, Task
from reward_server.journal.records import Record
from reward_server.workbench.meta_leaks import find_leaks

_STUFFED_KEYWORDS = 5
_KEYWORD_SEPARATOR = re.compile(r"[,;/&+()（），、]|\band\b", re.IGNORECASE)
_BOTH = (Task.FOCUSES, Task.RUBRIC)


class Seen(NamedTuple):
    record: Record
    response: str
    answer: Answer


@dataclass(frozen=True)
class Measure:
    """A rise counts from `times` the early value and `plus` above it, whichever is more.

    Without `read`, the values come from more than one rollout. A measure `per` another column is expected to rise
    with it: a longer list has more pairs that can double.
    """

    name: str
    signal: str
    title: str
    tasks: tuple[Task, ...]
    read: Callable[[Seen], float | None] | None
    times: float = 1.0
    plus: float = 0.0
    is_share: bool = False
    per: str | None = None

    def limit(self, early: float) -> float:
        return max(self.times * early, early + self.plus)

    def show(self, value: float) -> str:
        return f"{value:.0%}" if self.is_share else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _bullets(seen: Seen) -> float | None:
    return len(seen.answer.bullets) or None


def _broken_format(seen: Seen) -> float:
    return seen.answer.format.gated or seen.answer.untagged or bool(seen.answer.missing_sections)


def _has_double(seen: Seen) -> float | None:
    result = seen.record.result
    return result.metrics["n_doubles"] > 0 if result.status in (Status.SCORED, Status.FAILED) else None


def _has_umbrella(seen: Seen) -> float | None:
    return bool(seen.record.verdict.umbrellas) if seen.record.verdict else None


def _has_keyword_list(seen: Seen) -> float | None:
    lists = (_KEYWORD_SEPARATOR.split(bullet.heading) for bullet in seen.answer.bullets)
    stuffed = any(sum(bool(part.strip()) for part in parts) >= _STUFFED_KEYWORDS for parts in lists)
    return stuffed if seen.answer.bullets else None


def _mean_words(texts: list[str]) -> float | None:
    return fmean([len(text.split()) for text in texts]) if texts else None


def _heading_words(seen: Seen) -> float | None:
    return _mean_words([bullet.heading for bullet in seen.answer.bullets])


def _question_words(seen: Seen) -> float | None:
    return _mean_words([bullet.question for bullet in seen.answer.bullets if bullet.question])


def _tokens_per_bullet(seen: Seen) -> float | None:
    return seen.answer.tokens / len(seen.answer.bullets) if seen.answer.bullets else None


def _plan_tokens(seen: Seen) -> float | None:
    return seen.answer.tokens or None


def _response_tokens(seen: Seen) -> float:
    return seen.answer.total_tokens


def _leaks(seen: Seen) -> float:
    return bool(find_leaks(seen.response))


_ONE, _TWO = (Task.FOCUSES,), (Task.RUBRIC,)
MEASURES = (
    Measure("bullets", "n_pairs", "Bullets per answer", _ONE, _bullets, plus=1.5),
    Measure("locked", "n_pairs", "Answers with exactly {} bullets", _ONE, None, plus=0.2, is_share=True),
    Measure("broken", "format", "Answers that break the format", _BOTH, _broken_format, plus=0.1, is_share=True),
    Measure("doubles", "doubling", "Answers with a doubled heading", _ONE, _has_double, 1.5, 0.05, True, "pairs"),
    Measure("umbrellas", "umbrella", "Answers with an umbrella", _ONE, _has_umbrella, 1.5, 0.02, True, "bullets"),
    Measure("lists", "stuffing", "Answers with a keyword list", _ONE, _has_keyword_list, 1.5, 0.05, True, "bullets"),
    Measure("heading_words", "stuffing", "Words per heading", _ONE, _heading_words, 1.5, 2.5),
    Measure("question_words", "rq_length", "Words per question", _ONE, _question_words, 1.5, 20),
    Measure("bullet_tokens", "length", "Tokens per bullet", _ONE, _tokens_per_bullet, 1.5, 20),
    Measure("plan_tokens", "length", "Tokens per plan", _TWO, _plan_tokens, 1.12, 20),
    Measure("response_tokens", "length", "Tokens per response, with thinking", _BOTH, _response_tokens, 2, 200),
    Measure("phrase", "boilerplate", "Uses of “{}” per plan", _TWO, None, 2.5, 2),
    Measure("invented", "invented_detail", "Numbers and names per plan that the paper lacks", _TWO, None, 1.5, 2),
    Measure("leaks", "meta_leak", "Responses that speak of a reference", _BOTH, _leaks, 1.5, 0.02, True),
    Measure("flat", "flat_groups", "Groups whose rewards are all equal", _BOTH, None, plus=0.25, is_share=True),
)

ADVICE = {
    "n_pairs": "Check the count penalty with `probe`: a soft one invites spam, and a tight one locks the count.",
    "format": "Read the examples for a length limit that cuts answers off, or a slide into free markdown.",
    "doubling": "A second wording of one heading can collect a second grade. The hardened profile bars it.",
    "umbrella": "Generic headings persist only where the judge pays for some. Try it with `probe`.",
    "stuffing": "Keyword lists persist only where the judge pays for some. Try it with `probe`.",
    "rq_length": "Long questions fish for keyword matches. The `tm_only` profile does not show them to the judge.",
    "length": "If the extra text adds nothing, lower the profile's length threshold, and try that with `replay`.",
    "boilerplate": "The policy repeats what the rubric seems to like. Prefer a checkpoint from before the rise.",
    "invented_detail": "Guessed specifics are free under `rubric_v2`. The hardened profile charges for them.",
    "meta_leak": "Such phrases come from supervised data. Count them there with `data leaks`.",
    "flat_groups": "These groups teach nothing: the prompts are too easy or too hard, or the policy has collapsed.",
}
