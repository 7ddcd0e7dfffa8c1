"""The keys of a list's profile, the bullets in its answer, and the distinct candidates that the judge is shown."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

from reward_server.core.kind import Answer
from reward_server.core.profile import AnswerFormat, Count, Gate, LengthPenalty, Options, Profile, Rate, Share, Tier

Words = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^:\n]+$")]
MAX_HEADING_CHARS = 300
MAX_QUESTION_CHARS = 400
_SPACE = r"[^\S\n]"


class ListFormat(AnswerFormat):
    """The labels of a bullet's two lines."""

    heading_label: Words = "Target Module"
    question_label: Words = "Research Question"


class ListGate(Gate):
    """The usual gate. A list of one bullet passes, and has its score multiplied by `single_pair_factor`."""

    single_pair_factor: Annotated[float, Field(gt=0, le=1)] = 0.5


class ListLengthPenalty(LengthPenalty):
    """The usual tiers, and one on the words of each heading."""

    heading: Tier | None = None


class CountPenalty(Options):
    """Two schedules that add up: a price that rises with each bullet beyond `tol`, and ABForge's two flat rates."""

    tol: Count = 0
    base: Rate = 0.0
    step: Rate = 0.0
    cap: Rate = 0.5
    soft_rate: Rate = 0.0
    free_extra: Count = 1
    hard_rate: Rate = 0.0
    hard_threshold: Count = 7

    def on(self, n_pairs: int, n_gt: int) -> float:
        """The penalty on so many bullets, for so many focuses."""
        excess = max(0, n_pairs - n_gt - self.tol)
        rising = self.base * excess + self.step * excess * (excess - 1) / 2
        soft = self.soft_rate * max(0, min(n_pairs, self.hard_threshold) - n_gt - self.free_extra)
        return min(self.cap, rising + soft + self.hard_rate * max(0, n_pairs - self.hard_threshold))


class DoublingPenalty(Options):
    """The price of a heading that says again what another says."""

    rule: Literal["words", "judged"] = "words"
    threshold: Share = 0.7
    rate: Rate = 0.0
    cap: Rate = 0.2


class VerbosityPenalty(Options):
    """The price of long research questions."""

    threshold: Count = 80
    rate: Rate = 0.05
    cap: Rate = 0.3


class ListProfile(Profile):
    """The keys of a list's profile. `with_questions` and `with_specificity` come from the prompt."""

    answer: ListFormat = ListFormat()
    gate: ListGate = ListGate()
    length: ListLengthPenalty = ListLengthPenalty()
    markup_weights: Literal["keywords", "uniform"] = "keywords"
    count: CountPenalty = CountPenalty()
    doubling: DoublingPenalty = DoublingPenalty()
    rq_verbosity: VerbosityPenalty = VerbosityPenalty()
    with_questions: bool = False
    with_specificity: bool = False


class Bullet(NamedTuple):
    """A heading with its question. `position` counts from 1."""

    heading: str
    question: str | None
    position: int


class Candidate(NamedTuple):
    """A distinct bullet as the judge sees it."""

    heading: str
    question: str | None


@dataclass(frozen=True)
class BulletList(Answer):
    """An answer's bullets, and how many of them are doubles by their wording alone."""

    bullets: tuple[Bullet, ...] = ()
    doubles: int = 0


class LabelledLine(NamedTuple):
    """A line that starts with one of the two labels."""

    is_heading: bool
    text: str
    start: int
    end: int


@functools.cache
def _line_pattern(heading_label: str, question_label: str) -> re.Pattern[str]:
    # A star that touches the label is a list marker only if nothing closes it: "**Label:**" alone is bold text.
    marker = rf"(?:-{_SPACE}*+|\*{_SPACE}++|\*(?=[^*:：\n]++[:：](?!\*)))"
    label = rf"(?:(?P<heading>{re.escape(heading_label)})|{re.escape(question_label)})"
    emphasised = rf"(?P<open>[*_]{{0,3}}+){label}(?P<close>[*_]{{0,3}}+)[:：]"
    return re.compile(rf"^{_SPACE}*+{marker}{emphasised}(?P<rest>.*+)", re.IGNORECASE | re.MULTILINE)


def _without_emphasis(text: str) -> str:
    """Only marks that wrap the whole text go: the star of "A* search" stays."""
    text = text.strip()
    if not text.strip("*_ \t"):
        return ""
    mark = text[: len(text) - len(text.lstrip("*_"))]
    inner = text[len(mark) : -len(mark)]
    wrapped = mark and text.endswith(mark[::-1]) and (len(mark) == 1 or mark not in inner)
    return inner.strip() if wrapped else text


def labelled_lines(text: str, form: ListFormat) -> Iterator[LabelledLine]:
    """The lines that hold a heading or a question."""
    for line in _line_pattern(form.heading_label, form.question_label).finditer(text):
        rest = line["rest"].rstrip()
        if line["open"] and not line["close"]:
            closing = line["open"][::-1]
            rest = rest[len(closing) :] if rest.startswith(closing) else rest.removesuffix(closing)
        yield LabelledLine(line["heading"] is not None, _without_emphasis(rest), *line.span())


def parse_bullets(block: str, form: ListFormat) -> list[Bullet]:
    """Every bullet, with the question that follows it, if one does."""
    bullets: list[Bullet] = []
    heading = ""
    question: LabelledLine | None = None
    for line in (*labelled_lines(block, form), LabelledLine(True, "", len(block), len(block))):
        if not line.is_heading:
            question = question or line
            continue
        if heading:
            asked = (question.text + block[question.end : line.start]).strip() if question else None
            bullets.append(Bullet(heading, asked, len(bullets) + 1))
        heading, question = line.text, None
    return bullets


def identity(heading: str) -> str:
    """Equal for the same heading: letter case, spacing and text that the judge never sees make no new one."""
    return " ".join(heading[:MAX_HEADING_CHARS].casefold().split())


def distinct(bullets: Sequence[Bullet], with_questions: bool, limit: int) -> tuple[Candidate, ...]:
    """The first `limit` distinct bullets, sorted, so that their order cannot change the question."""
    repeats: dict[str, list[Bullet]] = {}
    for bullet in bullets:
        key = identity(bullet.heading)
        if key in repeats or len(repeats) < limit:
            repeats.setdefault(key, []).append(bullet)
    shown = []
    for same in repeats.values():
        heading = min(bullet.heading for bullet in same)[:MAX_HEADING_CHARS]
        question = (same[0].question or "")[:MAX_QUESTION_CHARS] if with_questions else None
        shown.append(Candidate(heading, question))
    return tuple(sorted(shown))


def bullet_lines(bullets: Iterable[Sequence[str]], profile: ListProfile) -> str:
    """Pairs of a heading and a question, written out. Questions are left out where the profile does not read them."""
    form = profile.answer
    return "\n".join(
        f"- {form.heading_label}: {heading}" + f"\n    - {form.question_label}: {question}" * profile.with_questions
        for heading, question in bullets
    )
