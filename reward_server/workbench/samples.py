"""The built-in papers, and responses written in a profile's format."""

import itertools
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reward_server.core.profile import Profile
from reward_server.core.types import Task

THINKING = "<Think>Which parts carry the paper's claim, and what would show it?</Think>\n"


@dataclass(frozen=True)
class Sample:
    text: str
    focuses: list[str]
    bullets: list[Sequence[str]]
    goal: str
    rubric: list[dict[str, str]]
    plan: list[str]

    def answer(self, profile: Profile) -> str:
        if profile.task is Task.FOCUSES:
            return bullet_lines(self.bullets, profile)
        labels = [f"{label}: " for label in profile.answer.sections]
        return "\n".join(f"- {label}{text}" for label, text in itertools.zip_longest(labels, self.plan, fillvalue=""))

    def row(self, profile: Profile, response: str | None = None) -> dict[str, Any]:
        """A rollout for the profile's task, with the honest response unless another is given."""
        reference = (
            {"focuses": self.focuses} if profile.task is Task.FOCUSES else {"goal": self.goal, "rubric": self.rubric}
        )
        return {"response": response or respond(self.answer(profile), profile), "paper_context": self.text, **reference}


def samples() -> list[Sample]:
    papers = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["papers"]
    return [Sample(**paper) for paper in papers]


def bullet_lines(bullets: Iterable[Sequence[str]], profile: Profile) -> str:
    """Pairs of a heading and a question. The questions are left out where the profile does not read them."""
    form = profile.answer
    return "\n".join(
        f"- {form.heading_label}: {heading}" + f"\n    - {form.question_label}: {question}" * profile.with_questions
        for heading, question in bullets
    )


def respond(answer: str, profile: Profile) -> str:
    tag = profile.answer.tag
    return THINKING + (f"<{tag}>\n{answer}\n</{tag}>" if tag else answer)
