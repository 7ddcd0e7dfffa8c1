"""The built-in papers, and responses written in a profile's format."""

import itertools
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reward_server.core.hacks import respond
from reward_server.core.profile import Profile
from reward_server.rewards.ablation.bullets import bullet_lines
from reward_server.rewards.ablation.profile import MatchingProfile


@dataclass(frozen=True)
class Sample:
    """A made-up paper, with a reference and an honest answer for each task."""

    text: str
    focuses: list[str]
    bullets: list[Sequence[str]]
    goal: str
    rubric: list[dict[str, str]]
    plan: list[str]

    def answer(self, profile: Profile) -> str:
        """The honest answer in a profile's format."""
        if isinstance(profile, MatchingProfile):
            return bullet_lines(self.bullets, profile)
        labels = [f"{label}: " for label in profile.answer.sections]
        return "\n".join(f"- {label}{text}" for label, text in itertools.zip_longest(labels, self.plan, fillvalue=""))

    def row(self, profile: Profile, response: str | None = None) -> dict[str, Any]:
        """A rollout for the profile's task, with the honest response unless another is given."""
        reference = (
            {"focuses": self.focuses}
            if isinstance(profile, MatchingProfile)
            else {"goal": self.goal, "rubric": self.rubric}
        )
        return {"response": response or respond(self.answer(profile), profile), "paper_context": self.text, **reference}


def samples() -> list[Sample]:
    """All of them."""
    return [Sample(**paper) for paper in _stored()["papers"]]


def sample_rows(profile: Profile) -> list[dict[str, Any]]:
    """Honest rollouts for a profile."""
    if isinstance(profile, MatchingProfile) or getattr(profile, "question", None) == "ignored":
        return [sample.row(profile) for sample in samples()]
    return [chat | {"response": respond(chat["response"], profile)} for chat in _stored()["chats"]]


def _stored() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
