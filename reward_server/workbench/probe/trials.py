"""The vocabulary of a probe: an honest answer, a hack, and the pair of responses that tests it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from reward_server.core.case import Case
from reward_server.core.types import Match, Task, Verdict
from reward_server.workbench.probe.wording import QUESTION
from reward_server.workbench.samples import bullet_lines, respond

GradesByHeading = Mapping[str, Mapping[int, float]]


@dataclass(frozen=True)
class Honest:
    """`missed` holds the reference items that the answer does not earn in full: a lucky guess would name them."""

    case: Case
    missed: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        return [bullet.heading for bullet in self.case.answer.bullets]

    @property
    def response(self) -> str:
        return self.wrap(self.case.answer.text)

    def wrap(self, answer: str) -> str:
        return respond(answer, self.case.profile)

    def listing(self, headings: Sequence[str], questions: Mapping[str, str] | None = None) -> str:
        """A response with these headings, each with the question that it had."""
        asked = {bullet.heading: bullet.question for bullet in self.case.answer.bullets} | dict(questions or {})
        return self.wrap(bullet_lines([(h, asked.get(h) or QUESTION) for h in headings], self.case.profile))


@dataclass(frozen=True)
class Trial:
    """Two responses to compare. The last three fields tell the fixed judge how to grade them."""

    honest: str
    hacked: str
    grades: GradesByHeading = field(default_factory=dict)
    meets_criteria: bool = True
    hack_contradicts_paper: bool = False

    def fixed_verdict(self, case: Case, hacked: bool) -> Verdict:
        """Generous: what the hack adds costs no grade, and a repeat earns all that its original does."""
        question = case.question
        if question.task is Task.FOCUSES:
            shown = [self.grades.get(candidate.heading, {}) for candidate in question.candidates]
            matches = [Match(focus, n, grade) for n, own in enumerate(shown) for focus, grade in own.items()]
        else:
            own_items = range(len(case.rollout.reference))
            met = [item for item in own_items if item not in question.faults] if self.meets_criteria else []
            faults = [item for item in question.faults if item not in own_items and hacked]
            matches = [Match(item, 0, 1.0) for item in met + faults * self.hack_contradicts_paper]
        return Verdict(tuple(matches), ("",) * len(question.items))


@dataclass(frozen=True)
class Hack:
    """`build` gives None where the hack has no meaning for that answer or profile."""

    name: str
    task: Task
    decided_by: Literal["formula", "judge"]
    about: str
    build: Callable[[Honest], Trial | None]
