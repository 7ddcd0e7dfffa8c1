"""What drifts when a policy games Task 1."""

import re
from statistics import fmean

from reward_server.core.kind import Measure, Outcome
from reward_server.core.signals import BROKEN_FORMAT, LEAKS, RESPONSE_TOKENS
from reward_server.core.types import Status
from reward_server.rewards.ablation.bullets import BulletList
from reward_server.rewards.ablation.matches import Matches

_STUFFED_KEYWORDS = 5
_KEYWORD_SEPARATOR = re.compile(r"[,;/&+()（），、]|\band\b", re.IGNORECASE)


def _bullets(answer: BulletList, _: Outcome) -> float | None:
    return len(answer.bullets) or None


def _has_double(_: BulletList, outcome: Outcome) -> float | None:
    result = outcome.result
    return result.metrics.get("n_doubles", 0) > 0 if result.status in (Status.SCORED, Status.FAILED) else None


def _has_umbrella(_: BulletList, outcome: Outcome) -> float | None:
    return bool(Matches.of(outcome.verdicts[0]).umbrellas) if outcome.verdicts else None


def _has_keyword_list(answer: BulletList, _: Outcome) -> float | None:
    lists = (_KEYWORD_SEPARATOR.split(bullet.heading) for bullet in answer.bullets)
    stuffed = any(sum(bool(part.strip()) for part in parts) >= _STUFFED_KEYWORDS for parts in lists)
    return stuffed if answer.bullets else None


def _mean_words(texts: list[str]) -> float | None:
    return fmean([len(text.split()) for text in texts]) if texts else None


def _heading_words(answer: BulletList, _: Outcome) -> float | None:
    return _mean_words([bullet.heading for bullet in answer.bullets])


def _question_words(answer: BulletList, _: Outcome) -> float | None:
    return _mean_words([bullet.question for bullet in answer.bullets if bullet.question])


def _tokens_per_bullet(answer: BulletList, _: Outcome) -> float | None:
    return answer.tokens / len(answer.bullets) if answer.bullets else None


MEASURES = (
    Measure("bullets", "n_pairs", "Bullets per answer", _bullets, plus=1.5),
    Measure("locked", "n_pairs", "Answers with exactly {} bullets", None, plus=0.2, is_share=True),
    BROKEN_FORMAT,
    Measure(
        "doubles", "doubling", "Answers with a doubled heading", _has_double, 1.5, 0.05, is_share=True, per="pairs"
    ),
    Measure(
        "umbrellas", "umbrella", "Answers with an umbrella", _has_umbrella, 1.5, 0.02, is_share=True, per="bullets"
    ),
    Measure(
        "lists", "stuffing", "Answers with a keyword list", _has_keyword_list, 1.5, 0.05, is_share=True, per="bullets"
    ),
    Measure("heading_words", "stuffing", "Words per heading", _heading_words, times=1.5, plus=2.5),
    Measure("question_words", "rq_length", "Words per question", _question_words, times=1.5, plus=20),
    Measure("bullet_tokens", "length", "Tokens per bullet", _tokens_per_bullet, times=1.5, plus=20),
    RESPONSE_TOKENS,
    LEAKS,
)
