"""The group: the rollouts of one prompt in one step, which GRPO compares with each other."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from reward_server.core.types import Origin, Rollout, digest


def prompt_name(rollout: Rollout) -> str:
    """Equal for the rollouts of one prompt in any step. Journals hold it, so its definition must not change."""
    return digest(ascii(rollout.group_key))[:16]


@dataclass(frozen=True, slots=True)
class Group:
    """Two rollouts are of one group if they share a lane, a run, a step, a split, a profile's name and a prompt.

    Its `id` is the same in every process.
    """

    id: str
    origin: Origin = field(compare=False)

    @classmethod
    def of(cls, origin: Origin, rollout: Rollout) -> "Group":
        """A rollout's group."""
        return cls(digest([origin.lane, origin.run, origin.step, cls.within_step(rollout)])[:24], origin)

    @staticmethod
    def within_step(rollout: Rollout) -> Hashable:
        """What tells the groups of one lane, run and step apart. It is quicker to make than an id."""
        return rollout.split, rollout.profile.name, rollout.group_key
