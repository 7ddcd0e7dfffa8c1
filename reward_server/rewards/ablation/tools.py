"""What the commands and the console know of lists and plans."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from reward_server.core.hacks import Hack
from reward_server.core.kind import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.tools import Display, Fields, Tools
from reward_server.core.types import Result, Rollout
from reward_server.rewards.ablation.hacks import LIST_HACKS, PLAN_HACKS, bullet_prices
from reward_server.rewards.ablation.labels import MatchLabels
from reward_server.rewards.ablation.matches import Matches, assign
from reward_server.rewards.ablation.profile import MatchingProfile
from reward_server.rewards.ablation.question import ListQuestion
from reward_server.rewards.ablation.samples import Sample, list_group, plan_group, samples
from reward_server.rewards.ablation.signals import LIST_SIGNALS, PLAN_SIGNALS
from reward_server.rewards.rubric.tools import RubricTools

# Where one full match ties with two partial ones, the full one is counted.
_FULL_MATCH_BONUS = 1e-6


class Example(NamedTuple):
    """A rollout that needs no setting."""

    prompt: str
    response: str
    label: dict[str, Any]


EXAMPLE = Example(
    "Name the ablations.",
    "<Result>\n- Target Module: Beam width\n- Target Module: Copy gate\n</Result>",
    {"paper_context": "We add a copy gate.", "focuses": ["Beam width", "Copy gate", "Coverage loss"]},
)


class ListTools(Tools):
    """For Task 1."""

    signals, labels, prompt_noun = LIST_SIGNALS, MatchLabels, "paper"
    figure_names = ("match_rate", "adj_score", "precision", "full_matches", "partial_matches")
    compared = figure_names[:2]

    def tally(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        return {"n_umbrellas": sum(len(Matches.of(v).umbrellas) for outcome in outcomes for v in outcome.verdicts)}

    def figures(self, case: Case, outcome: Outcome) -> dict[str, float]:
        """The benchmark's. A gated rollout has no verdict, and so gets 0."""
        grades = Matches.of(outcome.verdicts[0]).grades(case.profile.binary_scoring) if outcome.verdicts else {}
        n_gt, n_pairs = len(case.rollout.reference), len(case.answer.bullets)
        favoured = {pair: grade + _FULL_MATCH_BONUS * (grade == 1) for pair, grade in grades.items()}
        won = [grades[pair] for pair in assign([1.0] * n_gt, favoured).items()]
        match_rate = sum(won) / n_gt
        return {
            "match_rate": match_rate,
            "adj_score": max(0.0, match_rate - min(0.5, 0.05 * max(0, n_pairs - n_gt - 1))),
            "precision": sum(won) / max(1, n_pairs),
            "full_matches": won.count(1.0),
            "partial_matches": len(won) - won.count(1.0),
        }

    def display(self, case: Case, result: Result, verdict: Verdict | None) -> Display:
        shown = dict(enumerate(cast(ListQuestion, case.questions[0]).candidates)) if verdict else {}
        umbrellas = Matches.of(verdict).umbrellas if verdict else ()
        return Display(
            "bullet",
            {bullet.position: bullet.heading for bullet in case.answer.bullets},
            {number: item.bullet for number, item in enumerate(result.items, 1)},
            [("umbrella", candidate.heading) for index, candidate in shown.items() if index in umbrellas],
        )

    def exported(self, rollout: Rollout) -> Fields:
        return {"focuses": [{"focus": text, "weight": weight} for text, weight in rollout.reference]}

    def samples(self, profile: Profile) -> list[Fields]:
        return [sample.row(profile) for sample in samples()]

    def example(self, profile: Profile) -> Fields:
        return {"response": EXAMPLE.response, **EXAMPLE.label}

    def demo(self, profile: Profile) -> list[Fields]:
        return _demo(list_group, profile)

    def hacks(self, profile: Profile) -> Sequence[Hack]:
        return LIST_HACKS

    def prices(self, profile: MatchingProfile, n_items: int) -> Fields:
        return bullet_prices(profile, n_items)


class PlanTools(RubricTools):
    """For Task 2."""

    signals: Any = PLAN_SIGNALS
    prompt_noun = "paper"

    def samples(self, profile: Profile) -> list[Fields]:
        return [sample.row(profile) for sample in samples()]

    def demo(self, profile: Profile) -> list[Fields]:
        return _demo(plan_group, profile)

    def hacks(self, profile: Profile) -> Sequence[Hack]:
        return PLAN_HACKS


def _demo(group: Callable[[Sample, Any], dict[str, str]], profile: Profile) -> list[Fields]:
    sample = samples()[0]
    return [sample.row(profile, response) | {"id": name} for name, response in group(sample, profile).items()]
