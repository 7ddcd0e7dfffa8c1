"""Labelled matches of bullets and focuses, and a judge's agreement with them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

from reward_server.core.fields import FieldError, lower_keys, unwrap_json
from reward_server.core.kind import Case
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.tools import Fields, Labels
from reward_server.rewards.ablation.bullets import identity, parse_bullets
from reward_server.rewards.ablation.matches import Matches
from reward_server.rewards.ablation.profile import MatchingProfile
from reward_server.rewards.ablation.question import ListQuestion

_FORM = 'give `matches` as a list of {"focus", "bullet", "score"}, counted from 1, and [] where nothing matches'


class MatchLabels(Labels):
    """A grade for each pair that matches."""

    file = "matches.jsonl"

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def read(self, row: Row, case: Case) -> list[tuple[int, str, float]]:
        bullets = parse_bullets(case.answer.text, case.profile.answer)
        try:
            matches = unwrap_json(row.stated("matches"))
            rows = [[float(lower_keys(match)[key]) for key in ("focus", "bullet", "score")] for match in matches]
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
            raise FieldError(_FORM) from None
        for focus, bullet, score in rows if bullets else ():
            if focus not in range(1, len(case.rollout.reference) + 1) or bullet not in range(1, len(bullets) + 1):
                sizes = f"{len(case.rollout.reference)} focuses and {len(bullets)} bullets"
                raise FieldError(
                    f"a match names focus {focus:g} and bullet {bullet:g}, and the row has {sizes}; {_FORM}"
                )
            if score not in (0, 0.5, 1):
                raise FieldError("a match's `score` is not 0, 0.5 or 1; mend it")
        return [(int(focus) - 1, bullets[int(bullet) - 1].heading, score) for focus, bullet, score in rows if bullets]

    def compare(self, labels: Sequence[tuple[int, str, float]], case: Case, verdict: Verdict) -> Verdict:
        """A repeated heading is one candidate, with its best grade."""
        question = cast(ListQuestion, case.questions[0])
        shown = {identity(candidate.heading): index for index, candidate in enumerate(question.candidates)}
        by_grade = sorted(labels, key=lambda label: label[2])
        truth = {(f, shown[identity(h)]): grade for f, h, grade in by_grade if grade and identity(h) in shown}
        grades = Matches.of(verdict).grades()
        self._counts.update(
            labelled=len(truth),
            graded=len(grades),
            agreed=len(truth.keys() & grades.keys()),
            labelled_halves=list(truth.values()).count(0.5),
            graded_halves=list(grades.values()).count(0.5),
        )
        return Matches([(*pair, grade) for pair, grade in truth.items()]).verdict([""] * question.size)

    def figures(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "precision": counts["agreed"] / max(1, counts["graded"]),
            "recall": counts["agreed"] / max(1, counts["labelled"]),
            "f1": 2 * counts["agreed"] / max(1, counts["graded"] + counts["labelled"]),
            "half_share": counts["graded_halves"] / max(1, counts["graded"]),
            "labelled_half_share": counts["labelled_halves"] / max(1, counts["labelled"]),
        }

    def written(self, graded: Mapping[int, tuple[float, int | None]]) -> Fields:
        return {"matches": [{"focus": n, "bullet": at, "score": grade} for n, (grade, at) in graded.items() if grade]}

    def graded(self, fields: Fields) -> dict[int, tuple[float, int | None]]:
        return {match["focus"]: (match["score"], match["bullet"]) for match in fields["matches"]}

    def hint(self, profile: Profile) -> str:
        return "This prompt needs a question under each heading." * cast(MatchingProfile, profile).with_questions
