"""All that a judged reward of your own needs to import. docs/reference/own-reward.md shows how to install one.

class Politeness(JudgedReward):
    instructions = "Rate how politely the response answers the complaint, from 0 (rude) to 10."
    columns = ("complaint",)
    scale = (0, 10)
"""

from collections.abc import Mapping, Sequence
from typing import Any

__all__ = ["JudgedReward"]


class JudgedReward:
    """A reward that asks a judge for one grade on each response.

    The server caches the verdicts, keeps the journal, and deals with the judge's faults. Both methods must be quick,
    and must give the same for the same arguments. If one raises, that rollout gets the worst reward.
    """

    # What the judge is told to do. The server adds the form of the reply.
    instructions: str = ""
    # The columns that a row must have. `prompt` is the question as text, in whatever form the row has it.
    columns: Sequence[str] = ("prompt",)
    # The lowest and the highest grade that the judge may give, and the same for what `score` returns.
    scale: tuple[float, float] = (0, 1)
    score_range: tuple[float, float] = (0, 1)

    def ask(self, row: Mapping[str, Any], response: str) -> Mapping[str, Any]:
        """What the judge is shown, each value in a tag of its name. `response` is without the policy's thinking."""
        return {**row, "response": response}

    def score(self, grade: float, row: Mapping[str, Any], response: str) -> float:
        """The score for the judge's grade. By default that is the grade, moved from `scale` to `score_range`."""
        (lowest, highest), (worst, best) = self.scale, self.score_range
        return worst + (best - worst) * (grade - lowest) / (highest - lowest)
