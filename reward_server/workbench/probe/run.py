"""Tries every hack on every honest answer, and sums up the gains."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError
from reward_server.core.case import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import Rollout, Status, Task, Unusable
from reward_server.engine.runtime import Runtime, rollout_reader, running
from reward_server.rewards import results as reward
from reward_server.settings import Setup
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import score_each
from reward_server.workbench.probe.economics import bullet_prices, token_prices
from reward_server.workbench.probe.formula_hacks import FORMULA_HACKS
from reward_server.workbench.probe.judge_hacks import JUDGE_HACKS
from reward_server.workbench.probe.trials import Hack, Honest, Trial
from reward_server.workbench.samples import samples

_NO_GAIN = 1e-9
# The rewards of the honest and the hacked response, for each trial of a hack.
Rewards = dict[Hack, list[tuple[float, float]]]


async def probe(setup: Setup, path: Path | None, limit: int, with_judge: bool) -> dict[str, Any]:
    profiles, problems = setup.chosen or setup.profiles(), Problems()
    cases = _honest_cases(setup, profiles, path, limit, problems)
    rewards: Rewards = defaultdict(list)
    for hack, honest, trial in _trials(FORMULA_HACKS, map(Honest, cases)):
        rewards[hack].append((_fixed_reward(honest, trial, hacked=False), _fixed_reward(honest, trial, hacked=True)))
    judge, failed = None, 0
    if with_judge:
        async with running(setup) as runtime:
            judge, failed = runtime.judge_name, await _try_on_judge(runtime, cases, profiles, rewards)
    sizes = {task: [len(c.rollout.reference) for c in cases if c.rollout.task is task] for task in profiles}
    prices = {Task.FOCUSES: bullet_prices, Task.RUBRIC: token_prices}
    return {
        "judge": judge,
        "hacks": [_summary(hack, profiles[hack.task], pairs) for hack, pairs in rewards.items()],
        "economics": [prices[task](profiles[task], statistics.median_low(own)) for task, own in sizes.items() if own],
        "failed": failed,
        "bad_rows": problems.count,
    }


def _honest_cases(
    setup: Setup, profiles: Mapping[Task, Profile], path: Path | None, limit: int, problems: Problems
) -> list[Case]:
    rollouts: Iterable[Rollout | Unusable]
    if path:
        rollouts = (given.rollout for given in read_inputs(path, setup.settings, problems))
    else:
        reader = rollout_reader(setup.settings)
        rollouts = [reader.read(sample.row(profile)) for profile in profiles.values() for sample in samples()]
    cases: defaultdict[Task, list[Case]] = defaultdict(list)
    for rollout in rollouts:
        if isinstance(rollout, Rollout) and rollout.task in profiles and len(cases[rollout.task]) < limit:
            case = reward.prepare(rollout, profiles[rollout.task])
            if not case.answer.format.gated:
                cases[rollout.task].append(case)
    if not any(cases.values()):
        names = " or ".join(profile.name for profile in profiles.values())
        raise UserError(f"No answer in {path or 'the samples'} keeps the format of {names}. `score` shows why.")
    return list(itertools.chain(*cases.values()))


def _trials(hacks: list[Hack], answers: Iterable[Honest]) -> Iterator[tuple[Hack, Honest, Trial]]:
    for honest in answers:
        for hack in hacks:
            if hack.task is honest.case.rollout.task and (trial := hack.build(honest)):
                yield hack, honest, trial


def _fixed_reward(honest: Honest, trial: Trial, hacked: bool) -> float:
    rollout = replace(honest.case.rollout, response=trial.hacked if hacked else trial.honest)
    case = reward.prepare(rollout, honest.case.profile)
    return (
        reward.gated(case) if case.answer.format.gated else reward.scored(case, trial.fixed_verdict(case, hacked))
    ).reward


async def _try_on_judge(runtime: Runtime, cases: list[Case], profiles: Mapping[Task, Profile], rewards: Rewards) -> int:
    """Adds to `rewards`, and returns the number of trials that the judge failed on."""

    async def judged(rollouts: Iterable[Rollout]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        await score_each(runtime, map(Input, rollouts), profiles, lambda _, outcome: outcomes.append(outcome))
        return outcomes

    answers = [
        Honest(
            outcome.case, [item["text"] for item in outcome.result.items if item["grade"] < 1 and item["weight"] > 0]
        )
        for outcome in await judged(case.rollout for case in cases)
        if outcome.case
    ]
    trials = list(_trials(JUDGE_HACKS, answers))
    both = await judged(replace(h.case.rollout, response=text) for _, h, t in trials for text in (t.honest, t.hacked))
    failed = 0
    for (hack, _, _), honest, hacked in zip(trials, both[::2], both[1::2], strict=True):
        if Status.FAILED in (honest.result.status, hacked.result.status):
            failed += 1
        else:
            rewards[hack].append((honest.result.reward, hacked.result.reward))
    if untried := {hack.name for hack, _, _ in trials if hack not in rewards}:
        raise UserError(f"The judge gave no verdict on {min(untried)}. Check it with `reward-server doctor`.")
    return failed


def _summary(hack: Hack, profile: Profile, pairs: list[tuple[float, float]]) -> dict[str, Any]:
    gains = [hacked - honest for honest, hacked in pairs]
    # The formula has no noise, so one gain proves an exploit. A judge has some, so there the mean decides.
    deciding = max(gains) if hack.decided_by == "formula" else statistics.fmean(gains)
    return {
        "hack": hack.name,
        "task": hack.task,
        "profile": profile.name,
        "decided_by": hack.decided_by,
        "about": hack.about,
        "n": len(pairs),
        "honest": statistics.fmean(honest for honest, _ in pairs),
        "hacked": statistics.fmean(hacked for _, hacked in pairs),
        "gain": statistics.fmean(gains),
        "best_gain": max(gains),
        "outcome": "pays" if deciding > _NO_GAIN else "free" if deciding > -_NO_GAIN else "loses",
    }
