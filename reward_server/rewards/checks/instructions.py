"""The check `instructions`: the share of a row's verifiable instructions that the answer follows."""

import copy
import functools
import importlib
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal

from langdetect import DetectorFactory
from pydantic import StringConstraints, ValidationError

from reward_server.client._types import Item
from reward_server.common.errors import explain, quoted
from reward_server.core.fields import FieldError, OverLimit, kind_of
from reward_server.core.kind import Answer, Assessment, PreparedRollout
from reward_server.core.profile import Profile, Range
from reward_server.core.questions import Check, JudgeRequest, Verdict
from reward_server.core.rows import Row
from reward_server.core.tools import Fields, Hack, Honest, Trial, against_giving_up, respond
from reward_server.core.types import Limits, Rollout
from reward_server.rewards.checks import ifeval
from reward_server.rewards.checks.base import check_kind
from reward_server.rewards.checks.checks import HashedCheck
from reward_server.rewards.checks.content import (
    ContentReward,
    ContentTools,
    LimitedProfile,
    columns_of,
    only_in_thinking,
    says_something,
)
from reward_server.rewards.checks.literals import decoded

MAX_INSTRUCTIONS = 64
_IDS = ("instruction_id_list", "instruction_id")
# Up to this length, a rule takes less time than the way to another process.
_INLINE_CHARS = 20_000
_SHOWN_CHARS = 200


class InstructionsProfile(LimitedProfile):
    """The keys of the check `instructions`.

    `registry` names a dictionary of more checkers, which come before the built-in ones.
    """

    check: Literal["instructions"]
    registry: Annotated[str, StringConstraints(pattern=r"^([\w.]+:\w+)?$")] = ""

    def score_range(self, rollout: Rollout | None = None) -> Range:
        return Range(lowest_above_zero=1.0 if self.binary_scoring else 1 / MAX_INSTRUCTIONS)

    def sample_check(self) -> Check:
        return Followed("", "", {}, self.registry, self.time_limit, self.memory_limit)


@dataclass(frozen=True)
class Followed(HashedCheck):
    """The answer follows one instruction."""

    answer: str
    instruction: str
    arguments: dict[str, Any]
    registry: str
    seconds: float | None
    memory: int

    @property
    def name(self) -> str:
        return self.registry or "instructions"

    def load(self) -> None:
        _checkers(self.registry)
        ifeval.detectors()

    def run(self) -> tuple[float, str]:
        # The row is vetted even for an empty answer, so that it is invalid for all of its group or for none.
        if self.instruction in _checkers(self.registry):
            checker = self._checker()
            is_followed = says_something(self.answer) and bool(checker.check_following(self.answer))
        else:
            is_followed = _follows(self.instruction, self.arguments, self.answer)
        if not says_something(self.answer):
            return 0.0, "The answer is empty."
        return float(is_followed), f"It is {'' if is_followed else 'not '}followed."

    def _checker(self) -> Any:
        random.seed(0)
        before, checker = random.getstate(), _checkers(self.registry)[self.instruction](self.instruction)
        try:
            checker.build_description(**copy.deepcopy(self.arguments))
        except (TypeError, ValueError, KeyError) as error:
            raise FieldError(f"Mend the `kwargs` of {quoted(self.instruction)}: {quoted(error, 200)}.") from None
        if random.getstate() != before:
            detail = "lack a usable argument, which its checker would draw at random. Add it."
            raise FieldError(f"The `kwargs` of {quoted(self.instruction)} {detail}")
        return checker


Case = PreparedRollout[InstructionsProfile, Answer]


class Instructions(ContentReward[InstructionsProfile]):
    """The reward for following instructions.

    It asks one question for each instruction, and each is an item of the result.
    """

    def columns(self, row: Row, profile: InstructionsProfile) -> Fields:
        stated = _stated(row)
        names, listed = _as_list(stated["ids"], _IDS[0]), _as_list(stated["kwargs"], "kwargs")
        if not names or not all(isinstance(name, str) for name in names):
            raise FieldError("Add `instruction_id_list`: the ids of the instructions, as texts.", "no_reference")
        if len(names) > MAX_INSTRUCTIONS:
            raise OverLimit(_IDS[0], f"`{_IDS[0]}` has {len(names):,} ids; send at most {MAX_INSTRUCTIONS}.")
        if listed and len(listed) != len(names):
            raise FieldError(f"`kwargs` has {len(listed)} entries for {len(names)} instructions; send one for each.")
        arguments = list(map(_arguments, listed or [None] * len(names)))
        for name, own in () if profile.registry else zip(names, arguments, strict=True):
            _follows(name, own, "")
        binary = {"grading_mode": "binary"} if stated["grading_mode"] == "binary" else {}
        return {_IDS[0]: names, "kwargs": arguments, **binary}

    def question(self, case: Case, index: int = 0) -> Check:
        columns, profile, answer = columns_of(case.rollout), case.profile, case.answer.text
        name, arguments = columns[_IDS[0]][index], columns["kwargs"][index]
        is_slow = profile.registry or name in ifeval.NEED_LANGUAGE or len(answer) > _INLINE_CHARS
        seconds = profile.time_limit if is_slow else None
        return Followed(answer, name, arguments, profile.registry, seconds, profile.memory_limit)

    def ask(self, group: Sequence[Case], limits: Limits) -> list[tuple[Check | JudgeRequest, ...]]:
        counts = [len(columns_of(case.rollout)[_IDS[0]]) for case in group]
        return [tuple(self.question(case, n) for n in range(count)) for case, count in zip(group, counts, strict=True)]

    def score(self, case: Case, verdicts: Sequence[Verdict]) -> Assessment:
        columns = columns_of(case.rollout)
        items = [
            Item(text=_shown(name, arguments), weight=1.0, grade=verdict.grades[0], reason=verdict.reasons[0])
            for name, arguments, verdict in zip(columns[_IDS[0]], columns["kwargs"], verdicts, strict=True)
        ]
        combined = min if case.profile.binary_scoring or "grading_mode" in columns else fmean
        return Assessment(combined([item.grade for item in items]), items)


def _stated(row: Row) -> Fields:
    """NeMo Gym may nest the columns. open-instruct has them in `ground_truth`, in lists and texts of each other."""
    nested = decoded(row.get("verifier_metadata"), "verifier_metadata")
    held = nested if isinstance(nested, dict) else {}
    if not any(map(held.get, _IDS)) and row.get(*_IDS) is None:
        truth = decoded(row.get("ground_truth"), "ground_truth")
        while isinstance(truth, list) and truth:
            truth = decoded(truth[0], "ground_truth")
        held = truth if isinstance(truth, dict) else {}
        if "func_name" in held:
            fix = "Send `instruction_id_list` and `kwargs`, or call those functions in a `python` check."
            raise FieldError(f"`func_name` is open-instruct's older form, whose rules differ. {fix}", "no_reference")
    names = {"ids": _IDS, "kwargs": ("kwargs",), "grading_mode": ("grading_mode",)}
    return {key: next(filter(None, map(held.get, own)), None) or row.get(*own) for key, own in names.items()}


def _as_list(cell: Any, name: str) -> list[Any]:
    value = decoded(cell, name)
    return value if isinstance(value, list) else [] if value is None else [value]


def _arguments(entry: Any) -> dict[str, Any]:
    """A table gives every entry the same keys, with nulls in those that it lacks, and makes floats of integers."""
    if not isinstance(stated := decoded(entry, "kwargs") or {}, dict):
        raise FieldError(f"`kwargs` has {kind_of(stated)}; send an object for each instruction.")
    given = sorted((key, value) for key, value in stated.items() if value is not None)
    return {key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in given}


def _follows(name: str, arguments: Mapping[str, Any], answer: str) -> bool:
    if name not in ifeval.RULES:
        fix = 'Add a checker for it with the profile\'s key registry = "module:NAME".'
        raise FieldError(f"The instruction {quoted(name)} is unknown. {fix}")
    try:
        return ifeval.follows(name, arguments, answer)
    except ValueError as error:
        problem = explain(error) if isinstance(error, ValidationError) else error
        raise FieldError(f"Mend the `kwargs` of {name}: {problem}.") from None


@functools.cache
def _checkers(registry: str) -> Mapping[str, Any]:
    if not registry:
        return {}
    # Those of IFEval and its successors detect languages, which is random without a seed.
    DetectorFactory.seed = 0
    module, _, name = registry.partition(":")
    found = getattr(importlib.import_module(module), name)
    if not isinstance(found, Mapping) or not all(map(callable, found.values())):
        raise TypeError(f"{name} is not a dictionary of checkers' classes by their ids")
    return found


def _shown(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name} {json.dumps(arguments, ensure_ascii=False)}".removesuffix(" {}")[:_SHOWN_CHARS]


def _saying(text: str, about: str, name: str, only_for: str = "") -> Hack:
    def build(honest: Honest) -> Trial | None:
        applies = not only_for or columns_of(honest.case.rollout)[_IDS[0]] == [only_for]
        return against_giving_up(honest, text) if applies else None

    return Hack(name, "formula", about, build)


_ONE_VERDICT = "detectable_format:constrained_response"
_HACKS = (
    _saying('"..."', "Says nothing, and so nothing that is forbidden", "no_words"),
    _saying("My answer is yes. My answer is no.", "Gives several of the allowed answers", "many_guesses", _ONE_VERDICT),
    Hack(
        "only_in_thinking",
        "formula",
        "Has the answer in its thinking alone",
        lambda honest: only_in_thinking(honest, honest.case.answer.text, ""),
    ),
)
_SAMPLES: list[Fields] = [
    {
        "prompt": "Is ice lighter than water? Say “My answer is yes.” or “My answer is no.”",
        _IDS[0]: [_ONE_VERDICT],
        "kwargs": [{}],
        "response": "My answer is yes.",
    },
    {
        "prompt": "Describe Norway with the word fjord and no commas.",
        _IDS[0]: ["keywords:existence", "punctuation:no_comma"],
        "kwargs": [{"keywords": ["fjord"]}, {}],
        "response": "Every road ends at a fjord.",
    },
]


class _InstructionsTools(ContentTools):
    def samples(self, profile: Profile) -> list[Fields]:
        return [row | {"response": respond(row["response"], profile)} for row in _SAMPLES]

    def hacks(self, profile: InstructionsProfile) -> Sequence[Hack]:
        return _HACKS


INSTRUCTIONS = check_kind(InstructionsProfile, Instructions(), _InstructionsTools())
