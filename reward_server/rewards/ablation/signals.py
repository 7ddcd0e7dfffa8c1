"""What drifts when a policy games a list or a plan."""

import math
import re
from statistics import fmean

from reward_server.core.kind import ScoredRollout
from reward_server.core.signals import BROKEN_FORMAT, LEAKS, RESPONSE_TOKENS, DriftSignal, length, share
from reward_server.core.types import Status
from reward_server.rewards.ablation.bullets import BulletList
from reward_server.rewards.ablation.question import Matches

_STUFFED_KEYWORDS = 5
_LIST_NUMBER = re.compile(r"^\W*\d+[.)]\s", re.MULTILINE)
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?(?![^\W_])|[^\W_]+")
# A number, or a word with a digit or an inner capital, such as CIFAR, ResNet or T5.
_DETAIL = re.compile(r"\d|.[A-Z]")
_KEYWORD_SEPARATOR = re.compile(r"[,;/&+()（），、]|\band\b", re.IGNORECASE)


def _bullets(answer: BulletList, _: ScoredRollout) -> float | None:
    return len(answer.bullets) or None


def _has_double(_: BulletList, outcome: ScoredRollout) -> float | None:
    result = outcome.result
    return result.metrics.get("n_doubles", 0) > 0 if result.status in (Status.SCORED, Status.FAILED) else None


def _has_umbrella(_: BulletList, outcome: ScoredRollout) -> float | None:
    return bool(Matches.of(outcome.verdicts[0]).umbrellas) if outcome.verdicts else None


def _has_keyword_list(answer: BulletList, _: ScoredRollout) -> float | None:
    lists = (_KEYWORD_SEPARATOR.split(bullet.heading) for bullet in answer.bullets)
    stuffed = any(sum(bool(part.strip()) for part in parts) >= _STUFFED_KEYWORDS for parts in lists)
    return stuffed if answer.bullets else None


def _mean_words(texts: list[str]) -> float | None:
    return fmean([len(text.split()) for text in texts]) if texts else None


def _heading_words(answer: BulletList, _: ScoredRollout) -> float | None:
    return _mean_words([bullet.heading for bullet in answer.bullets])


def _question_words(answer: BulletList, _: ScoredRollout) -> float | None:
    return _mean_words([bullet.question for bullet in answer.bullets if bullet.question])


def _tokens_per_bullet(answer: BulletList, _: ScoredRollout) -> float | None:
    return answer.tokens / len(answer.bullets) if answer.bullets else None


def _pairs(answer: BulletList, _: ScoredRollout) -> float | None:
    return math.comb(len(answer.bullets), 2) if answer.bullets else None


def _invented(plan: str, background: str) -> int:
    """The numbers and names in a plan that neither the paper nor the goal has."""
    # Most words are plain, and dropping those first is several times quicker.
    odd = [word for word in set(_LIST_NUMBER.sub("", plan).split()) if not (word.islower() and word.isalpha())]
    given, tokens = background.lower(), _TOKEN.findall(" ".join(odd))
    return sum(not _is_in(detail, given) for detail in {t.lower() for t in set(tokens) if _DETAIL.search(t)})


def _is_in(detail: str, text: str) -> bool:
    """A number must stand alone: 32 is not in 1320."""
    at = text.find(detail)
    while at >= 0 and detail[0].isdigit() and (text[at - 1 : at].isdigit() or text[at + len(detail) :][:1].isdigit()):
        at = text.find(detail, at + 1)
    return at >= 0


_SPAM = "Check the count penalty with `probe`: a soft one invites spam, and a tight one locks the count."
_STUFFING = "Keyword lists persist only where the judge pays for some. Try it with `probe`."
_DOUBLING = "A second wording of one heading can collect a second grade. The hardened profile bars it."
_GENERIC = "Generic headings persist only where the judge pays for some. Try it with `probe`."
_FISHING = "Long questions fish for keyword matches. The `tm_only` profile does not show them to the judge."
LIST_SIGNALS = (
    # A list may grow to three bullets beyond the focuses, and still be learning.
    DriftSignal("bullets", "n_pairs", "Bullets per answer", _bullets, 1, 1.5, _SPAM, floor=3, above_reference=True),
    share("locked", "n_pairs", "Answers with exactly {} bullets", None, 1, 0.2, _SPAM, floor=0.9, shares_of="bullets"),
    DriftSignal("pairs", "", "", _pairs),
    BROKEN_FORMAT,
    share("doubles", "doubling", "Answers with a doubled heading", _has_double, 1.5, 0.05, _DOUBLING, per="pairs"),
    share("umbrellas", "umbrella", "Answers with an umbrella", _has_umbrella, 1.5, 0.02, _GENERIC, per="bullets"),
    share("lists", "stuffing", "Answers with a keyword list", _has_keyword_list, 1.5, 0.05, _STUFFING, per="bullets"),
    DriftSignal("heading_words", "stuffing", "Words per heading", _heading_words, 1.5, 2.5, _STUFFING),
    DriftSignal("question_words", "rq_length", "Words per question", _question_words, 1.5, 20, _FISHING),
    length("bullet_tokens", "Tokens per bullet", _tokens_per_bullet, 1.5, 20),
    RESPONSE_TOKENS,
    LEAKS,
)

_REPEATING = "The policy repeats what the rubric seems to like. Prefer a checkpoint from before the rise."
_UNFOUNDED = "Numbers and names per plan that the paper lacks"
_GUESSING = "Guessed specifics are free under `rubric_v2`. The hardened profile charges for them."
PLAN_SIGNALS = (
    BROKEN_FORMAT,
    length("plan_tokens", "Tokens per plan", lambda plan, _: plan.tokens or None, 1.12, 20),
    RESPONSE_TOKENS,
    DriftSignal("phrase", "boilerplate", "Uses of “{}” per plan", None, 2.5, 2, _REPEATING, of_phrases=True),
    DriftSignal("invented", "invented_detail", _UNFOUNDED, None, 1.5, 2, _GUESSING, read_sample=_invented),
    LEAKS,
)
