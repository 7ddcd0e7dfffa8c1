"""Boilerplate and invented detail. They are slow to measure, so each step gives a sample of its plans."""

import itertools
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from reward_server.core.types import Text
from reward_server.core.words import words

PLANS_PER_STEP = 48
_MAX_PLAN_CHARS = 20_000
_EARLY_STEPS = 3
_CANDIDATES = 8
_LONGEST_GLUE_WORD = 3
_LIST_NUMBER = re.compile(r"^\W*\d+[.)]\s", re.MULTILINE)
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?(?![^\W_])|[^\W_]+")
# A number, or a word with a digit or an inner capital, such as CIFAR, ResNet or T5.
_DETAIL = re.compile(r"\d|.[A-Z]")


class Plan(NamedTuple):
    """A plan, with what its writer was given."""

    group: Hashable
    text: str
    paper: Text
    goal: str
    place: Any


def invented(plan: Plan, paper: str) -> int:
    """The numbers and names in a plan that neither the paper nor the goal has."""
    given, tokens = f"{paper} {plan.goal}".lower(), _TOKEN.findall(_LIST_NUMBER.sub("", plan.text[:_MAX_PLAN_CHARS]))
    return sum(not _is_in(detail, given) for detail in {t.lower() for t in set(tokens) if _DETAIL.search(t)})


class Phrases:
    """Follows the phrases whose use rises most above the first steps', among those that several groups repeat."""

    def __init__(self) -> None:
        self.rises: dict[str, float] = {}
        # The first steps' plans, as a phrase that rises later needs its early level.
        self._early_plans: list[tuple[int, Plan, bytes]] = []
        self._early_uses: Counter[str] = Counter()
        self._early_steps: set[int] = set()

    def uses(self, step: int, plans: Sequence[Plan]) -> Iterator[tuple[int, str, Plan, int]]:
        """How often each followed phrase is in each plan, with the plan's step."""
        # Two spaces apart, so that repeats which touch are each counted whole.
        texts = [f" {'  '.join(words(plan.text[:_MAX_PLAN_CHARS]))} " for plan in plans]
        known, means = set(self.rises), _repeated(plans, texts)
        if len(self._early_steps) < _EARLY_STEPS and step not in self._early_steps:
            self._early_steps.add(step)
            self._early_uses.update({phrase: mean / _EARLY_STEPS for phrase, mean in means.items() if mean > 0.3})
            for plan, text in zip(plans, texts, strict=True):
                self._early_plans.append(
                    (step, Plan(plan.group, "", Text("", ""), "", plan.place), zlib.compress(text.encode()))
                )
            return
        for phrase, mean in means.items():
            if mean > max(1, 2 * self._early_uses[phrase]):
                self.rises[phrase] = max(self.rises.get(phrase, 0.0), mean - self._early_uses[phrase])
        ranked = sorted(self.rises, key=lambda phrase: (-round(self.rises[phrase], 1), -len(phrase)))
        self.rises = {phrase: self.rises[phrase] for phrase in ranked[:_CANDIDATES]}
        is_new = self.rises.keys() - known
        early = [(at, plan, zlib.decompress(text).decode()) for at, plan, text in self._early_plans] if is_new else []
        for phrase in self.rises:
            needle = f" {phrase.replace(' ', '  ')} "
            for at, plan, text in (*(early if phrase in is_new else ()), *zip(itertools.repeat(step), plans, texts)):
                yield at, phrase, plan, text.count(needle)


def _repeated(plans: Sequence[Plan], texts: Sequence[str]) -> dict[str, float]:
    """Uses per plan. Function words count too: one run's tic was "(same …", with something else after it each time."""
    uses: Counter[str] = Counter()
    groups: defaultdict[str, set[Hashable]] = defaultdict(set)
    for plan, text in zip(plans, texts, strict=True):
        own = text.split()
        counts = Counter([word for word in own if len(word) > _LONGEST_GLUE_WORD])
        counts.update(map(" ".join, itertools.pairwise(own)))
        counts.update(map(" ".join, zip(own, own[1:], own[2:], strict=False)))
        for phrase, count in counts.items():
            if count > 1:
                uses[phrase] += count
                groups[phrase].add(plan.group)
    return {phrase: count / len(plans) for phrase, count in uses.items() if len(groups[phrase]) > 1}


def _is_in(detail: str, text: str) -> bool:
    """A number must stand alone: 32 is not in 1320."""
    at = text.find(detail)
    while at >= 0 and detail[0].isdigit() and (text[at - 1 : at].isdigit() or text[at + len(detail) :][:1].isdigit()):
        at = text.find(detail, at + 1)
    return at >= 0
