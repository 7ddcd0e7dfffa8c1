"""The kinds of reward. A new one is a folder and a place in KINDS."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reward_server.core import results
from reward_server.core.kind import Case, Reward
from reward_server.core.profile import Profile
from reward_server.core.types import Limits, Rollout
from reward_server.rewards.ablation.kind import Matching
from reward_server.rewards.checks.kind import Checks
from reward_server.rewards.parts.kind import Parts
from reward_server.rewards.rank.kind import Rank
from reward_server.rewards.rubric.kind import Rubric

KINDS: dict[str, Reward] = {kind.task: kind for kind in (Matching(), Rubric(), Rank(), Checks(), Parts())}


class Example(NamedTuple):
    """A rollout that needs no setting."""

    prompt: str
    response: str
    label: dict[str, Any]


# For the OpenAPI page and the line that the server prints at its start.
EXAMPLE = Example(
    "Name the ablations.",
    "<Result>\n- Target Module: Beam width\n- Target Module: Copy gate\n</Result>",
    {"paper_context": "We add a copy gate.", "focuses": ["Beam width", "Copy gate", "Coverage loss"]},
)


def prepare(group: Sequence[Rollout], limits: Limits = Limits()) -> list[Case]:  # noqa: B008
    """A case for each rollout of a group, which shares a profile."""
    profile = group[0].profile
    return KINDS[profile.task].prepare(group, profile, limits)


def within(profile: Profile) -> Iterator[Profile]:
    """A profile, and those that it is made of."""
    yield profile
    yield from KINDS[profile.task].parts_of(profile).values()


def penalty_names() -> list[str]:
    """The metrics that are subtracted from a score."""
    return [*dict.fromkeys(name for kind in KINDS.values() for name in kind.penalties), "length_penalty"]


def metric_names() -> list[str]:
    """The metrics that every result has, of whatever kind, since trainers need the same keys in each."""
    own = [name for kind in KINDS.values() for name in (kind.score_name, *kind.penalties, *kind.counts) if name]
    return list(dict.fromkeys([results.METRICS[0], *own, *results.METRICS]))
