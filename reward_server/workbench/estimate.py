"""`estimate`: what a run will cost, from the questions that a file's rows would ask. It calls no judge."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core.fields import lower_keys
from reward_server.core.profile import Profile
from reward_server.core.questions import JudgeRequest, Poolable
from reward_server.core.rows import Reading
from reward_server.core.tools import respond
from reward_server.core.types import Group, Origin, Rollout
from reward_server.engine.config import Config
from reward_server.judges.ledger import Tokens
from reward_server.judges.options import JudgeKeys
from reward_server.rewards.transcript import wide_tokens
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import input_of
from reward_server.workbench.rows import read_rows

_MAX_ROWS = 5000
_MADE_UP_TOKENS = 400
# A verdict's frame, a reason and a grade per item, and a match per candidate.
_OUTPUT_TOKENS = 15, 30, 6


def estimate(config: Config, path: Path, rollouts: int | None, group_size: int) -> dict[str, Any]:
    """Rows with no response get a made-up one, and a group of one row counts as `group_size` like it."""
    problems, groups, made_up = Problems(), defaultdict[Hashable, list[Rollout]](list), 0
    for rollout, is_made_up in _rollouts(config, path, problems):
        groups[Group.of(Origin(), rollout)].append(rollout)
        made_up += is_made_up
    if not groups:
        raise UserError(f"{path} has no usable row. `score` shows why.")
    totals: dict[str, Counter[str]] = {"rollout": Counter(), "group": Counter()}
    count, unpriced = 0, False
    for group in groups.values():
        count += len(group)
        for judge, question, copies, peers in _questions(config, group, group_size):
            prices = config.judges.get(judge)
            unpriced = unpriced or not (prices and prices.priced)
            for pooling, total in totals.items():
                calls, tokens = _size(config, question, peers if pooling == "group" else 1)
                cost = tokens.cost(prices or JudgeKeys())
                figures = {"calls": calls, "input_tokens": tokens.input, "output_tokens": tokens.output, "cost": cost}
                total.update({name: copies * figure for name, figure in figures.items()})

    def scaled(total: Counter[str]) -> dict[str, Any]:
        scale = (rollouts or count) / count
        figures = {name: round(scale * total[name]) for name in ("calls", "input_tokens", "output_tokens")}
        return figures | {"cost": None if unpriced else scale * total["cost"]}

    pooling = next((judge.pooling for judge in config.judges.values()), "rollout")
    return scaled(totals[pooling]) | {
        "rollouts": rollouts or count,
        "pooling": pooling,
        "pooled": scaled(totals["group"]),
        "made_up_responses": made_up,
        "bad_rows": problems.count,
    }


def _rollouts(config: Config, path: Path, problems: Problems) -> Iterator[tuple[Rollout, bool]]:
    reading = Reading(config.settings.limits)
    for row in islice(read_rows(path), _MAX_ROWS):
        fields = lower_keys(row.fields)
        has_none = fields.get("response") is None and not any(name.startswith("infer_") for name in fields)
        filled = row._replace(fields=fields | {"response": ""}) if has_none else row
        rollout = input_of(filled, config.selection(), reading).rollout
        if not isinstance(rollout, Rollout):
            problems(rollout.detail)
        elif has_none:
            yield replace(rollout, response=_made_up(rollout.profile), prompt_opened_thinking=None), True
        else:
            yield rollout, False


def _made_up(profile: Profile) -> str:
    samples = rewards.KINDS[profile.kind].tools.samples(profile) if profile.answer.tag else []
    return str(samples[0]["response"]) if samples else respond("word" * _MADE_UP_TOKENS, profile)


def _questions(config: Config, group: list[Rollout], group_size: int) -> Iterator[tuple[str, JudgeRequest, float, int]]:
    """Each distinct question with its judge, how often it counts, and the size of its group."""
    profile, copies = group[0].profile, 1.0
    size = len(group) if len(group) > 1 else group_size
    if len(group) == 1 and profile.needs_whole_group:
        group = [replace(group[0], response=f"{group[0].response} {n}", turns=()) for n in range(size)]
        copies = 1 / size
    cases = [part for case in rewards.prepare(group, config.settings.limits) for part in (case, *case.parts.values())]
    asked = {q.digest: (case.profile, q) for case in cases for q in case.questions if isinstance(q, JudgeRequest)}
    return ((config.judge_of(own), question, copies, size) for own, question in asked.values())


def _size(config: Config, question: JudgeRequest, sharers: int) -> tuple[float, Tokens]:
    """The calls and tokens that fall to one question, if so many share the part before the candidates."""
    frame, per_item, per_candidate = _OUTPUT_TOKENS
    instructions = wide_tokens(config.prompts_by_label[question.prompt].instructions)
    whole, output = instructions + wide_tokens(question.message()), frame + per_item * question.size
    if not isinstance(question, Poolable):
        return 1, Tokens(whole, 0, output + per_candidate)
    shared = instructions + wide_tokens(question.pooled([]).message())
    read, written = whole - shared + shared // sharers, output // sharers + per_candidate * question.width
    return 1 / sharers, Tokens(read, 0, written)
