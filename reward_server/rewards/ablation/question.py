"""What the judge is asked about a list of bullets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, cast

from reward_server.core import questions
from reward_server.core.questions import GRADE, REASON, Match, Question, Schema, UnusableVerdict, Verdict, tagged
from reward_server.core.types import Text, digest
from reward_server.rewards.ablation.bullets import Candidate
from reward_server.rewards.ablation.embedded import match_by_wording


@lru_cache(256)
def _opening(*shared: Any) -> str:
    """The start of the JSON list that a question's digest is of. A group shares it, and it is most of the work."""
    return json.dumps(shared).removesuffix("]")


@dataclass(frozen=True)
class ListQuestion(Question):
    """Which of these distinct bullets match which focus?"""

    reply_key = "focuses"

    prompt: str
    paper: Text
    items: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    with_specificity: bool = False

    @cached_property
    def digest(self) -> str:
        # The empty values are part of released cache keys.
        opening = _opening(self.prompt, self.paper.digest, self.items)
        return digest(f'{opening}, {json.dumps(self.candidates)}, "", "", []]')

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def width(self) -> int:
        return len(self.candidates)

    @property
    def topic(self) -> Any:
        return self.prompt, self.paper.digest, self.items

    @property
    def output_tokens(self) -> int:
        per_bullet = 60 if self.with_specificity else 40
        return max(questions.MIN_OUTPUT_TOKENS, 300 + 120 * self.size + per_bullet * self.width)

    @property
    def policy_chars(self) -> int:
        return sum(questions.escaped_size(heading + (asked or "")) for heading, asked in self.candidates)

    def message(self, shortenings: int = 0) -> str:
        lines = [tagged("paper_context", questions.halved(self.paper.text, shortenings))]
        lines += [tagged("focus", text, f' id="{n}"') for n, text in enumerate(self.items, 1)]
        for n, (heading, asked) in enumerate(self.candidates, 1):
            asked = "" if asked is None else tagged("question", asked)
            lines.append(f'<bullet id="{n}">{tagged("target", heading)}{asked}</bullet>')
        return "\n".join(lines)

    def schema(self) -> Schema:
        bullet = questions.id_schema(self.width)
        matches = questions.list_schema(questions.record_schema(bullet=bullet, score=GRADE), self.width)
        focuses = questions.rows_schema(self.size, reason=REASON, matches=matches)
        more = (
            {"specificity": questions.rows_schema(self.width, "bullet", score=GRADE)} if self.with_specificity else {}
        )
        return questions.record_schema(focuses=focuses, umbrella=questions.list_schema(bullet, self.width), **more)

    def read(self, reply: dict[str, Any]) -> Verdict:
        rows = questions.read_rows(reply, "focuses", self.size)
        matches = [Match(item, *graded) for item, row in enumerate(rows) for graded in self._graded(row)]
        listed = questions.read_list(reply.get("umbrella"), "umbrella")
        umbrellas = sorted({questions.read_index(bullet, self.width, "an id in umbrella") for bullet in listed})
        rated = questions.read_rows(reply, "specificity", self.width, "bullet") if self.with_specificity else []
        factors = tuple(questions.read_grade(row.get("score")) for row in rated)
        return Verdict(tuple(matches), questions.read_reasons(rows), tuple(umbrellas), factors=factors)

    def guess(self) -> Verdict:
        return match_by_wording(self.items, [candidate.heading for candidate in self.candidates])

    def singles(self) -> list[Question]:
        return [replace(self, candidates=(candidate,)) for candidate in self.candidates]

    def pooled(self, singles: Sequence[Question]) -> Question:
        return replace(self, candidates=tuple(cast(ListQuestion, single).candidates[0] for single in singles))

    def __lt__(self, other: "ListQuestion") -> bool:
        """Pooled bullets are sorted too, so that the order of arrival cannot change a question."""
        return self.candidates < other.candidates

    def _graded(self, row: dict[str, Any]) -> list[tuple[int, float]]:
        if "matches" not in row:
            raise UnusableVerdict("each focus must have matches, even if the list is empty")
        grades: dict[int, float] = {}
        for match in questions.read_objects(row["matches"], "matches"):
            grade = questions.read_grade(match.get("score"))
            if grades.setdefault(questions.read_index(match.get("bullet"), self.width, "a bullet id"), grade) != grade:
                raise UnusableVerdict("a bullet has two different scores for one focus")
        return sorted((bullet, grade) for bullet, grade in grades.items() if grade)
