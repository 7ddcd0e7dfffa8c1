"""`estimate`: what a run will cost, from the questions that a file's rows would ask. It calls no judge."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core.fields import lower_keys
from reward_server.core.profile import Api
from reward_server.core.questions import JudgeRequest, Poolable
from reward_server.core.rows import Reading
from reward_server.core.tools import respond
from reward_server.core.types import TOO_LONG, Group, Origin, Rollout, by_path
from reward_server.engine.config import Config
from reward_server.judges.backends.chat.backend import may_have_breakpoints
from reward_server.judges.ledger import COUNTED, Tokens
from reward_server.judges.options import JudgeOptions
from reward_server.judges.prefixes import in_common, is_long, prefix_of
from reward_server.rewards.transcript import wide_tokens
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import input_of
from reward_server.workbench.rows import read_rows

_MAX_ROWS = 5000
_MADE_UP_TOKENS, _FREE_TEXT_TOKENS = 400, 300
# A verdict's frame, a reason and a grade per item, and a match per candidate.
_OUTPUT_TOKENS = 15, 30, 6
# What each estimate changes in the judges' settings.
_WAYS: dict[str, dict[str, Any]] = {"as set": {}, "pooled": {"pooling": "group"}, "primed": {"prime_cache": True}}


class _Judged(NamedTuple):
    """A file's row as one judged profile, or one such part, sees it."""

    row: int
    rollout: Rollout
    is_made_up: bool


class _Asked(NamedTuple):
    """A question that counts `copies` times, in a group of `peers`. So many `sharers` start with its `prefix`."""

    judge: str
    question: JudgeRequest
    copies: float
    peers: int
    prefix: str
    sharers: int


def estimate(config: Config, path: Path, rollouts: int | None, group_size: int) -> dict[str, Any]:
    """Rows with no response get a made-up one, and a group of one row counts as `group_size` like it."""
    problems = Problems()
    rows = list(_rollouts(config, path, problems))
    if not rows:
        raise UserError(f"{path} has no usable row. `doctor` shows why, if you give it the file.")
    return cost_of(config, rows, rollouts, group_size) | {"bad_rows": problems.count}


def cost_of(config: Config, rows: list[tuple[Rollout, bool]], rollouts: int | None, group_size: int) -> dict[str, Any]:
    """The figures for so many rollouts like these. Each comes with whether it lacks a response."""
    (groups, gated), count = _groups(rows), len(rows)
    totals: dict[str, Counter[str]] = {way: Counter() for way in _WAYS}
    unpriced = False
    for group in groups:
        for asked in _questions(config, group, group_size):
            judge = config.judges.get(asked.judge) or JudgeOptions()
            unpriced = unpriced or not judge.priced
            for way, total in totals.items():
                calls, tokens = _size(config, asked, judge.model_copy(update=_WAYS[way]))
                figures = {f"{kind}_tokens": getattr(tokens, kind) for kind in COUNTED}
                figures |= {"calls": calls, "cost": tokens.cost(judge)}
                total.update({name: asked.copies * figure for name, figure in figures.items()})

    def scaled(total: Counter[str]) -> dict[str, Any]:
        scale, names = (rollouts or count) / count, ("calls", *(f"{kind}_tokens" for kind in COUNTED))
        figures = {name: round(scale * total[name]) for name in names}
        return figures | {"cost": None if unpriced else scale * total["cost"]}

    return scaled(totals["as set"]) | {
        "rollouts": rollouts or count,
        "pooling": next((judge.pooling for judge in config.judges.values()), "rollout"),
        "pooled": scaled(totals["pooled"]),
        "primed": scaled(totals["primed"]),
        "made_up_responses": len({one.row for group in groups for one in group if one.is_made_up}),
        "gated_responses": gated,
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
        else:
            yield rollout, has_none


def _groups(rows: list[tuple[Rollout, bool]]) -> tuple[list[list[_Judged]], int]:
    """The groups that a judge is asked about, and the number of rows whose own response is gated before it.

    A profile that gates all the responses gets made-up ones: they are not the policy's, or not for long.
    """
    seen: list[tuple[Hashable, _Judged, bool]] = []
    for row, (whole, has_none) in enumerate(rows):
        for name, own in by_path(whole, rewards.parts_of).items():
            if own.profile.asks_model:
                passes = not (has_none or rewards.parsed(own).answer.gate)
                seen.append(((Group.of(Origin(), whole), name), _Judged(row, own, has_none), passes))
    passed = {one.rollout.profile.digest for _, one, passes in seen if passes}
    groups, gated = defaultdict[Hashable, list[_Judged]](list), set[int]()
    for key, one, passes in seen:
        is_made_up = one.is_made_up or one.rollout.profile.digest not in passed
        groups[key].append(one._replace(is_made_up=is_made_up))
        gated.update(() if passes or is_made_up else [one.row])
    return list(groups.values()), len(gated)


def _made_up(rollout: Rollout, answer: str, may_be_sample: bool) -> Rollout:
    """The rollout with this answer, or else its kind's sample, in a form that passes the gate. Raises UserError."""
    profile, tag = rollout.profile, rollout.profile.answer.tag
    samples = [str(row["response"]) for row in rewards.KINDS[profile.kind].tools.samples(profile)[:1]]
    own = [respond(answer, profile), f"<{tag}>{answer}</{tag}>" if tag else answer]
    extras = {name: value for name, value in rollout.extras.items() if name != TOO_LONG}
    for response in samples + own if tag and may_be_sample else own + samples:
        made = replace(rollout, response=response, turns=(), prompt_opened_thinking=None, extras=extras)
        if not (gate := rewards.parsed(made).answer.gate):
            return made
    raise UserError(f"No answer could be made up that passes the gate of {profile.name}. {gate} Give rows with one.")


def _questions(config: Config, group: list[_Judged], group_size: int) -> Iterator[_Asked]:
    """Each distinct question of a group."""
    first, words, copies = group[0], "word" * _MADE_UP_TOKENS, 1.0
    profile, size = first.rollout.profile, len(group) if len(group) > 1 else group_size
    is_ranked = profile.needs_whole_group
    if is_ranked and len(group) == 1 and (first.is_made_up or not rewards.parsed(first.rollout).answer.gate):
        words = words if first.is_made_up else rewards.parsed(first.rollout).answer.text
        group, copies = [first._replace(is_made_up=True)] * size, 1 / size
    members = [
        _made_up(one.rollout, f"{words} {n}", not is_ranked) if one.is_made_up else one.rollout
        for n, one in enumerate(group)
    ]
    # Equal answers share a call, but those that were made up stand for answers that differ.
    asked = {
        (question.digest, one.row if one.is_made_up and not is_ranked else None): question
        for one, case in zip(group, rewards.prepare(members, config.settings.limits), strict=True)
        for question in case.questions
        if isinstance(question, JudgeRequest)
    }
    # A row that is alone stands for a whole group, whose answers differ.
    stands_for = size if len(group) == 1 and not is_ranked else 1
    prefixes = _prefixes(list(asked.values()), members[0] if stands_for > 1 else None)
    sharers = Counter(prefixes)
    for question, prefix in zip(asked.values(), prefixes, strict=True):
        yield _Asked(config.judge_of(profile), question, copies, size, prefix, stands_for * sharers[prefix])


def _prefixes(questions: list[JudgeRequest], alone: Rollout | None) -> list[str]:
    """What priming would send for each. Only another answer shows where that ends in a template."""
    prefixes = list(map(prefix_of, questions))
    if not questions or questions[0].reply_key:
        return prefixes
    asked = rewards.prepare([_made_up(alone, "Another answer.", False)])[0].questions if alone else ()
    others = [prefix_of(one) for one in asked if isinstance(one, JudgeRequest)]
    return [functools.reduce(in_common, [*prefixes, *others])] * len(questions)


def _size(config: Config, asked: _Asked, judge: JudgeOptions) -> tuple[float, Tokens]:
    """The calls and tokens that fall to one question."""
    (frame, per_item, per_candidate), question = _OUTPUT_TOKENS, asked.question
    prompt = config.prompts_by_label.get(question.prompt)
    instructions = wide_tokens(prompt.instructions) if prompt else 0
    whole, output = instructions + wide_tokens(question.message()), frame + per_item * question.size
    if not isinstance(question, Poolable):
        written = min(question.output_tokens, output + per_candidate if prompt else _FREE_TEXT_TOKENS)
    elif judge.pooling == "group":
        shared, peers = instructions + wide_tokens(question.pooled([]).message()), asked.peers
        return 1 / peers, Tokens(whole - shared + shared // peers, 0, output // peers + per_candidate * question.width)
    else:
        written = output + per_candidate * question.width
    if not (judge.prime_cache and judge.api == Api.CHAT and asked.sharers > 1 and is_long(asked.prefix)):
        return 1, Tokens(whole, 0, written)
    cached = instructions + wide_tokens(asked.prefix)
    priming = cached // asked.sharers
    is_write_billed = may_have_breakpoints(judge.model, min(judge.api_base, default=""))
    return 1 + 1 / asked.sharers, Tokens(whole + priming, cached, written, priming * is_write_billed)
