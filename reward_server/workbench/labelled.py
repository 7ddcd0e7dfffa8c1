"""The forms of labels that `calibrate` takes, and how far outcomes agree with each."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reward_server import rewards
from reward_server.core import agreement, results
from reward_server.core.fields import FieldError
from reward_server.core.kind import ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.samples import by_sample
from reward_server.core.tools import Labels
from reward_server.core.types import EARNED
from reward_server.workbench.inputs import Input
from reward_server.workbench.intervals import of_pairs

_COLUMNS = ("label", "acceptable", "correct")
_AS_TEXT = {"true": 1.0, "yes": 1.0, "1": 1.0, "1.0": 1.0, "0.5": 0.5, "false": 0.0, "no": 0.0, "0": 0.0, "0.0": 0.0}
_SHOWN_CHARS = 200


class Label(NamedTuple):
    """A row's place in its file, and its labels."""

    where: str
    value: Any


class Miss(NamedTuple):
    """A row whose reward is `gap` away from what its labels give, with the item that differs most."""

    gap: float
    where: str
    reward: float
    labelled: float
    item: str
    reason: str


class Tally(ABC):
    """Collects outcomes. Each pair in `rewards` has the outcome's reward first."""

    def __init__(self) -> None:
        self.left_out, self.cached = Counter[str](), 0
        self.rewards: list[tuple[float, float]] = []
        self.misses: list[Miss] = []

    @abstractmethod
    def add(self, given: Input, outcome: ScoredRollout) -> None:
        """Takes an outcome. The input's source is its Label."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The agreement so far."""

    @abstractmethod
    def shares(self) -> dict[str, list[tuple[float, float]]]:
        """The figures that are shares, each as a part and a whole for every row."""

    def intervals(self) -> dict[str, list[float] | None]:
        """Whole rows are drawn, as a row's items are not independent."""
        found = {
            name: of_pairs(own, lambda rows: rows[:, 0].sum() / rows[:, 1].sum()) for name, own in self.shares().items()
        }
        if self.figures().get("reward_correlation") is not None:
            found["reward_correlation"] = of_pairs(self.rewards, _correlation)
        return found

    def hint(self, profile: Profile) -> str:
        """What to say when no row got a verdict."""
        return ""

    def _count(self, outcome: ScoredRollout, miss: Miss) -> None:
        self.rewards.append((miss.reward, miss.labelled))
        self.cached += int(outcome.result.metrics["cached"])
        if miss.gap > 0:
            self.misses.append(miss._replace(item=miss.item[:_SHOWN_CHARS], reason=miss.reason[:_SHOWN_CHARS]))


class Items(Tally):
    """Rows whose items are labelled, in the form that their kind of reward has."""

    def __init__(self, form: type[Labels]) -> None:
        super().__init__()
        self._labels = form()

    def add(self, given: Input, outcome: ScoredRollout) -> None:
        if not (outcome.case and outcome.verdicts):
            self.left_out[outcome.result.status] += 1
            return
        rollout, result = outcome.case.rollout, outcome.result
        verdict = self._labels.merged([Verdict.joined(own) for own in by_sample(outcome.case, outcome.verdicts)])
        (case,) = rewards.prepare([replace(rollout, profile=rollout.profile.in_one_call())])
        truth = results.scored(case, [self._labels.compare(given.source.value, case, verdict)]).result
        pairs = zip(result.items, truth.items, strict=True)
        item, _ = max(pairs, key=lambda pair: abs(pair[0].weight * (pair[0].grade - pair[1].grade)))
        gap = abs(result.reward - truth.reward)
        self._count(outcome, Miss(gap, given.source.where, result.reward, truth.reward, item.text, item.reason))

    def figures(self) -> dict[str, Any]:
        return self._labels.figures() | {"reward_correlation": agreement.correlation(self.rewards)}

    def shares(self) -> dict[str, list[tuple[float, float]]]:
        return self._labels.shares()

    def hint(self, profile: Profile) -> str:
        return self._labels.hint(profile)


class Answers(Tally):
    """Rows whose whole answer is labelled. They are set against the score, which has no penalty in it."""

    def add(self, given: Input, outcome: ScoredRollout) -> None:
        if not (outcome.case and outcome.result.status in EARNED):
            self.left_out[outcome.result.status] += 1
            return
        (where, label), case = given.source, outcome.case
        scores = case.profile.score_range(case.rollout)
        share = outcome.score / scores.highest if scores.highest else 1 - outcome.score / (scores.lowest or 1)
        share = min(1.0, max(0.0, share))
        self._count(outcome, Miss(abs(share - label), where, share, label, case.answer.text, _reason(outcome)))

    def figures(self) -> dict[str, Any]:
        return agreement.of_grades(self._rows()) | {"reward_correlation": agreement.correlation(self.rewards)}

    def shares(self) -> dict[str, list[tuple[float, float]]]:
        return agreement.shares_of_grades(self._rows())

    def _rows(self) -> list[agreement.Pairs]:
        """A score above a half counts as right."""
        return [[(0.5 if math.isclose(share, 0.5) else float(share > 0.5), label)] for share, label in self.rewards]


class Preferences(Tally):
    """Rows of `chosen` and `rejected`, each scored as a group of two."""

    _chosen: ScoredRollout | None = None

    def add(self, given: Input, outcome: ScoredRollout) -> None:
        if not (chosen := self._chosen):
            self._chosen = outcome
            return
        self._chosen = None
        if lost := [one.result.status for one in (chosen, outcome) if one.result.status not in EARNED]:
            self.left_out[lost[0]] += 1
            return
        better, worse, text = chosen.result.reward, outcome.result.reward, outcome.case and outcome.case.answer.text
        self._count(outcome, Miss(worse - better, given.source.where, better, worse, text or "", _reason(outcome)))

    def figures(self) -> dict[str, Any]:
        agreed, count = [part for part, _ in self.shares()["accuracy"]], max(1, len(self.rewards))
        return {"accuracy": sum(agreed) / count, "ties": agreed.count(0.5) / count}

    def shares(self) -> dict[str, list[tuple[float, float]]]:
        return {"accuracy": [((better > worse) + (better == worse) / 2, 1) for better, worse in self.rewards]}


def has_label(row: Row) -> bool:
    """Whether a row has a label for its whole answer."""
    return row.stated(*_COLUMNS) is not None


def read_label(row: Row) -> float:
    """The grade that a row gives its whole answer. Raises FieldError."""
    if (label := _AS_TEXT.get(str(row.stated(*_COLUMNS)).strip().lower())) is None:
        raise FieldError("give `label` as true or false, or as 1, 0.5 or 0; or give `chosen` and `rejected`")
    return label


def _reason(outcome: ScoredRollout) -> str:
    return outcome.result.items[-1].reason if outcome.result.items else outcome.result.detail or ""


def _correlation(rows: NDArray[np.float64]) -> float:
    return float(np.asarray(np.corrcoef(rows.T))[0, 1])
