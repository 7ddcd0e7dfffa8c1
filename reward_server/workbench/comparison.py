"""`compare`: whether two ways of judging would teach the same, with no labels."""

import functools
import itertools
import math
import random
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from reward_server.common.errors import UserError
from reward_server.core import agreement
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import EARNED, Group, Rollout
from reward_server.engine.config import Config
from reward_server.oversight.opinions import are_comparable, disputes_of, grades_of
from reward_server.workbench.audit.sources import indexed, is_journal
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs, under_prompt
from reward_server.workbench.intervals import interval
from reward_server.workbench.judging import judging, score_all

_RESAMPLES, _DISPUTES, _EXCERPT_CHARS = 200, 5, 300


class Side(NamedTuple):
    """One way of judging. Its config has its judge for every profile."""

    config: Config
    prompt: str | None
    pooling: str | None


class _Compared(NamedTuple):
    grades: list[tuple[float, float]]
    rewards: list[tuple[float, float]]
    orders: list[tuple[float, float]]


async def compare(path: Path, sides: Sequence[Side], most_groups: int) -> dict[str, Any]:
    """How far two sides agree on a seeded sample of the groups."""
    problems = Problems()
    groups = _sample(path, sides[0].config, most_groups, problems)
    inputs = [given for group in groups for given in group]
    (first, one), (second, other) = [await _judged(side, inputs, sides) for side in sides]
    pairs = iter(zip(first, second, strict=True))
    by_group = [[pair for pair in itertools.islice(pairs, len(group)) if are_comparable(*pair)] for group in groups]
    if not (compared := [pair for group in by_group for pair in group]):
        why = ", ".join(f"{n} {status}" for status, n in Counter(o.result.status for o in first + second).items())
        raise UserError(f"No rollout of {path} was graded both ways ({why}). Give rows whose profile asks a judge.")
    summed = [_summed(group) for group in by_group if group]
    return {
        "n": len(compared),
        **_figures(summed),
        "intervals": _intervals(summed),
        "left_out": len(inputs) - len(compared),
        "judges": [one, other],
        "disputes": list(_worst(compared)),
        "bad_rows": problems.count,
    }


def _sample(path: Path, config: Config, most: int, problems: Problems) -> list[list[Input]]:
    groups: defaultdict[Hashable, list[Any]] = defaultdict(list)
    if journal := indexed(path, problems) if is_journal(path) else None:
        for entry in journal.entries("status IN (?, ?) ORDER BY place", *map(str, EARNED)):
            groups[entry.stream, entry.step, entry.group].append(entry.place)
    else:
        for given in read_inputs(path, config, problems):
            if isinstance(given.rollout, Rollout):
                groups[Group.of(given.origin, given.rollout)].append(given)
    chosen = random.Random(0).sample(list(groups.values()), min(most, len(groups)))
    if not journal:
        return chosen
    records = journal.at(place for group in chosen for place in group)
    whole = {r.place: Input(own, r.origin) for r in records if r.rollout and (own := journal.reader.whole(r.rollout))}
    return [[whole[place] for place in group if place in whole] for group in chosen]


async def _judged(side: Side, inputs: list[Input], sides: Sequence[Side]) -> tuple[list[ScoredRollout], dict[str, Any]]:
    config, inputs = side.config, under_prompt(side.config, inputs, side.prompt)
    if len({(one.config.sole_judge, one.prompt, one.pooling) for one in sides}) == 1:
        config = config.with_judge_keys(cache_namespace=uuid.uuid4().hex, cache_ttl=60)
    if side.pooling:
        config = config.with_judge_keys(pooling=side.pooling)
    # A fallback would be compared in its judge's name.
    config = config.with_judge_keys(fallback=None)
    profiles = (cast(Rollout, given.rollout).profile for given in inputs)
    if lacking := {one.prompt_label for one in profiles if one.prompt} - config.prompts_by_label.keys():
        raise UserError(f"The prompt {min(lacking)} is not known here. Set REWARD_PROMPTS_DIR, or pass --prompt.")
    async with judging(config) as runtime:
        outcomes = await score_all(runtime, inputs)
    judge = runtime.judge
    assert judge
    about = {"name": judge.name, "model": judge.model, "prompt": side.prompt, "pooling": judge.options.pooling}
    cost = judge.usage.spend if judge.options.priced else None
    return outcomes, about | {"calls": judge.usage.calls, "tokens": judge.usage.tokens, "cost": cost}


def _summed(group: Sequence[tuple[ScoredRollout, ScoredRollout]]) -> _Compared:
    grades = [
        (round(a.grade, 1), round(b.grade, 1))
        for first, second in group
        for a, b in zip(grades_of(first), grades_of(second), strict=True)
    ]
    rewards = [(first.result.reward, second.result.reward) for first, second in group]
    orders = [
        (float(np.sign(round(a[0] - b[0], 9))), float(np.sign(round(a[1] - b[1], 9))))
        for a, b in itertools.combinations(rewards[:64], 2)
    ]
    return _Compared(grades, rewards, orders)


def _figures(groups: Sequence[_Compared]) -> dict[str, float | None]:
    grades, rewards, orders = (list(itertools.chain(*column)) for column in zip(*groups, strict=True))
    return {
        "agreement": agreement.accuracy(grades),
        "kappa": agreement.kappa(grades),
        "reward_correlation": agreement.correlation(rewards),
        "order_agreement": agreement.accuracy(orders),
    }


def _intervals(groups: Sequence[_Compared]) -> dict[str, list[float] | None]:
    """Whole groups are drawn, as their rollouts are not independent."""
    # Every figure is given the same draws, so each draw is worked out once.
    figures = functools.cache(lambda drawn: _figures([groups[n] for n in drawn]))

    def statistic(name: str) -> Callable[[Sequence[int]], float]:
        return lambda drawn: math.nan if (figure := figures(tuple(drawn))[name]) is None else figure

    return {name: interval(range(len(groups)), statistic(name), _RESAMPLES) for name in _figures(groups)}


def _worst(compared: Sequence[tuple[ScoredRollout, ScoredRollout]]) -> Iterator[dict[str, Any]]:
    for first, second in sorted(compared, key=lambda p: -abs(p[0].result.reward - p[1].result.reward))[:_DISPUTES]:
        if first.case and (disputes := disputes_of(first, second)):
            yield {
                "id": first.result.id,
                "rewards": [first.result.reward, second.result.reward],
                "response": first.case.rollout.response[-_EXCERPT_CHARS:],
                "grades": [dispute.model_dump() for dispute in disputes],
            }
