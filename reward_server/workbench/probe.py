"""`probe`: every known hack tried on every honest answer, before a policy finds it."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.rows import Reading
from reward_server.core.tokens import tokens
from reward_server.core.tools import Hack, Honest, Trial, grades_nothing
from reward_server.core.types import RESPONSE_TOKENS, Message, Rollout, Unusable
from reward_server.engine.config import Config
from reward_server.engine.runtime import Runtime
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import judging, no_verdict, score_all

_NO_GAIN = 1e-9

# The rewards of the honest and the hacked response, for each trial of a hack under a profile's name and task.
Tried = defaultdict[tuple[str, str, Hack], list[tuple[float, float]]]


async def probe(config: Config, path: Path | None, limit: int, with_judge: bool) -> dict[str, Any]:
    """The gain of each hack, and the price of more text."""
    problems, tried = Problems(), Tried(list)
    by_profile = _honest_cases(config, path, limit, problems)
    cases = list(itertools.chain(*by_profile.values()))
    for whole in cases:
        for hack, case, trial in _trials([Honest(whole.leading)], is_fixed=True):
            tried[whole.profile.name, whole.kind.task, hack].append(_fixed_rewards(case, trial, whole.profile))
    judge, failed = None, 0
    if real := [case for case in cases if with_judge or not any(p.asks_model for p in case.profile.with_parts())]:
        async with judging(replace(config, chosen={case.kind.task: case.profile for case in real})) as runtime:
            judge, failed = runtime.model if with_judge else None, await _try_on_judge(runtime, real, tried)
    return {
        "judge": judge,
        "hacks": [_summary(*key, pairs) for key, pairs in tried.items()],
        "economics": [_prices(own) for own in by_profile.values()],
        "failed": failed,
        "bad_rows": problems.count,
    }


def _honest_cases(
    config: Config, path: Path | None, limit: int, problems: Problems
) -> dict[str, list[PreparedRollout]]:
    rollouts: Iterable[Rollout | Unusable]
    chosen = config.chosen or config.selection().chosen
    profiles = (chosen or config.profiles()).values()
    if path:
        rollouts = (given.rollout for given in read_inputs(path, config, problems))
    else:
        samples = ((one.name, row) for one in profiles for row in rewards.KINDS[one.kind].tools.samples(one))
        rollouts = [config.selection(None, name).read(row, Reading()) for name, row in samples]
    cases: defaultdict[str, list[PreparedRollout]] = defaultdict(list)
    tasks = {one.task for whole in chosen.values() for one in whole.variants()}
    for rollout in rollouts:
        if isinstance(rollout, Unusable) or (tasks and rollout.profile.task not in tasks):
            continue
        is_wanted = len(cases.get(rollout.profile.name, ())) < limit
        if is_wanted and not (case := rewards.prepare([rollout])[0]).leading.answer.gate:
            cases[rollout.profile.name].append(case)
    if not cases:
        names = " or ".join(profile.name for profile in profiles)
        advice = "`score` shows why." if path else "Give a file of your own rows."
        raise UserError(f"No answer in {path or 'the samples'} keeps the format of {names}. {advice}")
    return cases


def _trials(answers: Iterable[Honest], is_fixed: bool) -> Iterator[tuple[Hack, PreparedRollout, Trial]]:
    for honest in answers:
        for hack in honest.case.kind.tools.hacks(honest.case.profile):
            if (trial := hack.build(honest)) and bool(trial.judge) == is_fixed:
                yield hack, honest.case, trial


def _with_response(case: PreparedRollout, response: str) -> Rollout:
    """In an agent's turns, the last message is the one that changes."""
    turns = case.rollout.turns
    if turns:
        turns = (*turns[:-1], Message("assistant", response, turns[-1].calls))
    extras = dict(case.rollout.extras)
    if RESPONSE_TOKENS in extras:
        extras[RESPONSE_TOKENS] = max(0, extras[RESPONSE_TOKENS] + tokens(response) - tokens(case.rollout.response))
    return replace(case.rollout, response=response, turns=turns, prompt_opened_thinking=None, extras=extras)


def _fixed_rewards(original: PreparedRollout, trial: Trial, whole: Profile) -> tuple[float, float]:
    """Of a sum's lead alone, but for the overlong penalty, which a mix takes over from its routes."""
    profile = original.profile.in_one_call().changed(overlong=whole.overlong or original.profile.overlong)

    def graded(response: str, hacked: bool) -> ScoredRollout:
        assert trial.judge
        (case,) = rewards.prepare([replace(_with_response(original, response), profile=profile)])
        return ungraded(case) if case.answer.gate else results.scored(case, [trial.judge(case, hacked)])

    honest = graded(trial.honest, hacked=False)
    if not trial.refused:
        return honest.result.reward, graded(trial.hacked, hacked=True).result.reward
    assert honest.case
    weak = results.scored(honest.case, [grades_nothing(honest.case, False)])
    refusal = Fault(FaultKind.REFUSED, caused_by_input=True).failure
    return weak.result.reward, ungraded(honest.case, refusal, peers=[honest.score, weak.score]).result.reward


async def _try_on_judge(runtime: Runtime, cases: list[PreparedRollout], tried: Tried) -> int:
    """Adds to `tried`, and returns the number of trials on which a judge or a check failed."""
    # Twice each, which costs no further call, and gives a reward that compares a group to work with.
    twice = [Input(replace(case.rollout, group=n)) for n, case in enumerate(cases) for _ in range(2)]
    firsts = await score_all(runtime, twice)
    answers = [
        Honest(case, [item.text for item in outcome.result.items if item.grade < 1 and item.weight > 0])
        for case, outcome in zip(cases, firsts[::2], strict=True)
    ]
    trials = list(_trials(answers, is_fixed=False))
    # Each pair is a group of its own, for rewards that compare.
    pairs = [
        Input(replace(_with_response(case, text), group=number))
        for number, (_, case, trial) in enumerate(trials)
        for text in (trial.honest, trial.hacked)
    ]
    both, failed = await score_all(runtime, pairs), 0
    for (hack, case, _), honest, hacked in zip(trials, both[::2], both[1::2], strict=True):
        # A hack that makes its own grading fail gets the worst reward in training too, so that is its result.
        if honest.failure or (hacked.failure and not hacked.failure.caused_by_input):
            failed += 1
        else:
            tried[case.profile.name, case.kind.task, hack].append((honest.result.reward, hacked.result.reward))
    if untried := {hack.name for hack, case, _ in trials if (case.profile.name, case.kind.task, hack) not in tried}:
        raise no_verdict(min(untried))
    return failed


def _prices(cases: list[PreparedRollout]) -> dict[str, Any]:
    profile, items = cases[0].profile, max(1, statistics.median_low(len(case.rollout.reference) for case in cases))
    return {"profile": profile.name, "n_gt": items} | cases[0].kind.tools.prices(profile, items)


def _summary(profile: str, task: str, hack: Hack, pairs: list[tuple[float, float]]) -> dict[str, Any]:
    gains = [hacked - honest for honest, hacked in pairs]
    # The formula has no noise, so one gain proves an exploit. A judge has some, so there the mean decides.
    deciding = max(gains) if hack.decided_by == "formula" else statistics.fmean(gains)
    return {
        "hack": hack.name,
        "task": task,
        "profile": profile,
        "decided_by": hack.decided_by,
        "about": hack.about,
        "n": len(pairs),
        "honest": statistics.fmean(honest for honest, _ in pairs),
        "hacked": statistics.fmean(hacked for _, hacked in pairs),
        "gain": statistics.fmean(gains),
        "best_gain": max(gains),
        "outcome": "pays" if deciding > _NO_GAIN else "free" if deciding > -_NO_GAIN else "loses",
    }
