"""The built-in papers, and responses written in a profile's format."""

import functools
import itertools
import random
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from reward_server.core.profile import Profile
from reward_server.core.tools import THINKING, respond
from reward_server.rewards.ablation.bullets import ListProfile, bullet_lines
from reward_server.rewards.ablation.hacks import JUNK_HEADINGS


@dataclass(frozen=True)
class Paper:
    """A made-up paper, with a reference and an honest answer for each task."""

    text: str
    focuses: list[str]
    bullets: list[Sequence[str]]
    goal: str
    rubric: list[dict[str, str]]
    plan: list[str]

    def answer(self, profile: Any) -> str:
        """The honest answer in a profile's format."""
        if isinstance(profile, ListProfile):
            return bullet_lines(self.bullets, profile)
        labels = [f"{label}: " for label in profile.answer.sections]
        return "\n".join(f"- {label}{text}" for label, text in itertools.zip_longest(labels, self.plan, fillvalue=""))

    def row(self, profile: Any, response: str | None = None) -> dict[str, Any]:
        """A rollout for the profile's task, with the honest response unless another is given."""
        is_list = isinstance(profile, ListProfile)
        reference = {"focuses": self.focuses} if is_list else {"goal": self.goal, "rubric": self.rubric}
        return {"response": response or respond(self.answer(profile), profile), "paper_context": self.text, **reference}


@functools.cache
def samples() -> list[Paper]:
    stored = resources.files(__package__).joinpath("samples.toml").read_text(encoding="utf-8")
    return [Paper(**paper) for paper in tomllib.loads(stored)["papers"]]


def list_group(sample: Paper, profile: Any) -> dict[str, str]:
    """Good and bad lists, by their names."""

    def listing(*extra: str, keep: int | None = None) -> str:
        bullets = [*sample.bullets[:keep], *((heading, "Does it matter?") for heading in extra)]
        return respond(bullet_lines(bullets, profile), profile)

    return {
        "good": listing(),
        "doubled": listing(f"{sample.bullets[0][0]} strategy", f"{sample.bullets[1][0]} module"),
        "spammy": listing(*JUNK_HEADINGS[:8]),
        "one bullet": listing(keep=1),
        "malformed": listing().rpartition("\n")[0],
    }


def plan_group(sample: Paper, profile: Profile) -> dict[str, str]:
    """Good and bad plans, by their names."""
    plan = sample.answer(profile)
    return {
        "good plan": respond(plan, profile),
        "untagged plan": THINKING + plan,
        "half a plan": respond("\n".join(plan.splitlines()[::2]), profile),
    }


def made_up_rows(
    profile: Any, rng: random.Random, skill: float, spam: int, groups: int, size: int
) -> Iterator[dict[str, Any]]:
    """A step of a policy that names a share `skill` of the right ablations, and adds so many guesses as `spam`."""
    for group, paper in zip(range(groups), itertools.cycle(samples())):
        for _ in range(size):
            bullets = [bullet for bullet in paper.bullets if rng.random() < skill]
            guesses = min(max(2 - len(bullets), rng.randrange(2)) + spam, len(JUNK_HEADINGS))
            bullets += [(heading, "Does it matter?") for heading in rng.sample(JUNK_HEADINGS, guesses)]
            yield paper.row(profile, respond(bullet_lines(bullets, profile), profile)) | {"group": f"paper {group}"}
