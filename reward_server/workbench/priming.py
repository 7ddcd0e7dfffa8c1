"""Whether priming pays on a judge: one small group is asked with it, and another like it without."""

import asyncio
import time
import uuid
from dataclasses import replace
from typing import NamedTuple, cast

from reward_server import rewards
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.questions import Poolable, RequestContext
from reward_server.core.types import Origin, Rollout, Text
from reward_server.engine.config import Config
from reward_server.judges.judge import all_ended, result_of
from reward_server.judges.ledger import Tokens
from reward_server.workbench.judging import judging

_GROUP = 3
# A smaller saving may be chance, and is not worth the wait.
_PAYING_SHARE = 0.9
# DeepSeek says that its cache takes seconds to build.
_PAUSE_SECONDS = 5.0
_LEAST_HIT_TOKENS = 1024
# Long enough that a deadline never ends the wait for a priming call.
_DEADLINE_SECONDS = 86_400
_NO_REPORT = (
    "The judge reported no cached tokens, so priming only adds calls. Unset JUDGE_PRIME_CACHE, unless the judge is "
    "vLLM without --enable-prompt-tokens-details or SGLang without --enable-cache-report."
)


class _Trial(NamedTuple):
    """`cost` is at the judge's prices if they have one for cached input, and else the input that was not cached."""

    cost: float
    cached_tokens: int
    seconds: float
    was_primed: bool


async def measure(config: Config, rollout: Rollout) -> tuple[bool, str]:
    """Whether it pays, and the figures in words. The config has one judge. Raises Fault if that does not answer."""
    (options,) = config.judges.values()
    # The first trial also caches the instructions, which must not pass for a gain from priming.
    if not (primed := await _trial(config, rollout)).was_primed:
        return False, "The priming call failed, and the log says why. Unset JUDGE_PRIME_CACHE."
    plain = await _trial(config, rollout, prime_cache=False)
    paid = "the uncached input" if options.price_cached_input is None else "the bill"

    def figures(trial: _Trial) -> str:
        return (
            f"{_GROUP} calls on one long text had {trial.cost / plain.cost:.2f} times {paid} with priming, "
            f"and took {trial.seconds:.1f} s against {plain.seconds:.1f} s."
        )

    if not plain.cost:
        return False, f"Without priming, {paid} was already 0. Check the judge's prices, and that it reports usage."
    if primed.cost < _PAYING_SHARE * plain.cost:
        return True, f"It pays: {figures(primed)}"
    if options.prime_pause < _PAUSE_SECONDS and primed.cached_tokens < plain.cached_tokens + _LEAST_HIT_TOKENS:
        paused = await _trial(config, rollout, prime_pause=_PAUSE_SECONDS)
        if paused.cost < _PAYING_SHARE * plain.cost:
            return False, f"It pays only after a pause: {figures(paused)} Set JUDGE_PRIME_PAUSE={_PAUSE_SECONDS:g}."
    advice = "Unset JUDGE_PRIME_CACHE." if primed.cached_tokens else _NO_REPORT
    return False, f"It does not pay: {figures(primed)} {advice}"


async def _trial(config: Config, rollout: Rollout, **keys: object) -> _Trial:
    # No cache can know a text that starts anew.
    (case,) = rewards.prepare([replace(rollout, context=Text.of(f"{uuid.uuid4().hex} {rollout.context.text}"))])
    questions = cast(Poolable, case.questions[0]).singles()[:_GROUP]
    async with judging(config.with_judge_keys(**keys), False) as runtime:
        (judge,), started = runtime.router.judges.values(), time.monotonic()
        due = asyncio.get_running_loop().time() + _DEADLINE_SECONDS
        pending = await judge.ask(questions, context := RequestContext(Origin(), config.prompts_by_label, due))
        await asyncio.wait([all_ended(pending)])
        seconds, usage = time.monotonic() - started, judge.usage
    for result in (result_of(one, context) for one in pending):
        # An unusable verdict was read and billed like any other.
        if isinstance(result, Fault) and result.kind is not FaultKind.UNUSABLE:
            raise result
    tokens = Tokens(**usage.tokens)
    cost = tokens.read - tokens.cached_input if judge.options.price_cached_input is None else usage.spend
    (primings,) = runtime.metrics.of_judge(judge.name).calls("priming").collect()
    return _Trial(cost, tokens.cached_input, seconds, primings.samples[0].value > 0)
