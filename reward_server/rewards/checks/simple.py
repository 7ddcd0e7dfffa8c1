"""The checks that read at most a right answer from the row: math, exact, regex, given and python."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, StringConstraints, model_validator

from reward_server.core.blocks import Block
from reward_server.core.fields import FieldError, is_null, kind_of, lower_keys, unwrap_json
from reward_server.core.kind import Answer, Assessment, Kind, PreparedRollout
from reward_server.core.profile import Options, Range
from reward_server.core.questions import Check, Verdict
from reward_server.core.rows import Row
from reward_server.core.schemas import read_number
from reward_server.core.thinking import named_mark
from reward_server.core.tools import Hack, Honest, Trial
from reward_server.core.types import Rollout
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.checks.base import TASK, CheckProfile, CheckReward, Mebibytes, Seconds, kept
from reward_server.rewards.checks.checks import (
    AS_TEXT,
    Exact,
    Found,
    Function,
    Given,
    Marking,
    SameValue,
    references_in,
)
from reward_server.rewards.checks.copying import formulas_in
from reward_server.rewards.checks.references import listed, read_solutions
from reward_server.rewards.transcript import as_text

_COMPARING = ("math", "exact")
# A journal's rollout has only its question's digest, so what `math` needs of the question is kept in `extras`.
_FORMULAS = "formulas"
_MAX_SCORE = 1e9
_NO_ANSWER = "I do not know."
_LIST_AS_TEXT = (
    "A right answer is a list that is written as one text, and `exact` compares that text whole. "
    "If any of its members should count, send it as a list."
)


class CheckKeys(Options):
    """What a check needs, in a profile or in a part."""

    pattern: str = ""
    function: Annotated[str, StringConstraints(pattern=r"^([\w.]+:\w+)?$")] = ""
    require_mark: bool = False
    time_limit: Seconds = 10.0
    memory_limit: Mebibytes = 1024
    lowest_score: Annotated[float, Field(ge=-_MAX_SCORE, le=0)] = 0.0
    highest_score: Annotated[float, Field(ge=0, le=_MAX_SCORE)] = 1.0


class SimpleProfile(CheckProfile, CheckKeys):
    """The keys of a check's profile. The check `given` reads the score that has the profile's name."""

    check: Literal["math", "exact", "regex", "given", "python"]

    @property
    def kind(self) -> str:
        return TASK

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        for check, key in (("regex", "pattern"), ("python", "function")):
            if (self.check == check) != bool(getattr(self, key)):
                raise ValueError(f'`{key}` and check = "{check}" go together; give both or neither')
        if self.check != "python" and (self.lowest_score, self.highest_score) != (0, 1):
            raise ValueError('`lowest_score` and `highest_score` are for check = "python"; remove them')
        if self.require_mark and self.check not in _COMPARING:
            raise ValueError('`require_mark` is for check = "math" or "exact"; remove it')
        try:
            re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"`pattern` is no regular expression ({error})") from None
        return self

    def score_range(self, rollout: Rollout | None = None) -> Range:
        if self.check == "python":
            return Range(self.lowest_score, self.highest_score)
        if self.check == "given":
            return Range().including(rollout.extras.get(f"scores.{self.own_name}", 0.0)) if rollout else Range()
        return super().score_range(rollout)

    def warnings(self) -> Iterator[str]:
        if self.answer.thinking != "none" and (mark := named_mark(self.pattern.replace("\\", ""))):
            yield (
                f"`pattern` names {mark}, but checks read the answer without its thinking, so only a malformed answer "
                'can match. Remove the mark from it, or set thinking = "none" under [answer] to match the whole text.'
            )

    def sample_check(self) -> Check | None:
        limits = self.time_limit, self.memory_limit
        samples = {
            "math": SameValue("", (), *limits),
            "regex": Found("", self.pattern, *limits),
            "python": Function(self.function, {}, *limits),
        }
        return samples.get(self.check)


SimpleCase = PreparedRollout[SimpleProfile, Answer]


class Simple(CheckReward[SimpleProfile]):
    """The reward of `math`, `exact`, `regex`, `given` or `python`, as the profile says."""

    def read(self, row: Row, profile: SimpleProfile) -> dict[str, Any]:
        if profile.check == "math":
            solutions = read_solutions(row, lambda text: row.reading.once("math", text, references_in))
            return {"solutions": solutions, "extras": {_FORMULAS: formulas} if (formulas := _formulas(row)) else {}}
        if profile.check == "exact":
            solutions = read_solutions(row, str)
            if any(map(listed, solutions)):
                row.reading.warnings.add(_LIST_AS_TEXT)
            return {"solutions": solutions}
        if profile.check == "given":
            return {"extras": {f"scores.{profile.own_name}": _given(row, profile.own_name)}}
        return {"extras": {"row": row.data}} if profile.check == "python" else {}

    def answer_in(self, block: Block, profile: SimpleProfile) -> str:
        return super().answer_in(block, profile) if profile.check in _COMPARING else block.text

    def question(self, case: SimpleCase) -> Check:
        return _check_of(case)

    def score(self, case: SimpleCase, verdicts: Sequence[Verdict]) -> Assessment:
        return (
            super().score(case, verdicts)._replace(note=AS_TEXT if verdicts[0].reasons[0].endswith(AS_TEXT) else None)
        )


def _check_of(case: SimpleCase) -> Check:
    profile, rollout, answer = case.profile, case.rollout, case.answer.text
    limits = profile.time_limit, profile.memory_limit
    marking = Marking.IN_TAG if profile.answer.tag else Marking.REQUIRED if profile.require_mark else Marking.OPTIONAL
    match profile.check:
        case "exact":
            return Exact(answer, rollout.solutions, marking)
        case "math":
            return SameValue(answer, rollout.solutions, *limits, marking, tuple(rollout.extras.get(_FORMULAS, ())))
        case "regex":
            return Found(answer, profile.pattern, *limits)
        case "given":
            return Given(kept(rollout, f"scores.{profile.own_name}"))
        case "python":
            return Function(profile.function, kept(rollout, "row") | {"answer_text": answer}, *limits)


def _formulas(row: Row) -> list[str]:
    try:
        return row.reading.once(_FORMULAS, row.conversation(), formulas_in)
    except FieldError:
        # `math` needs no question, so an odd one spoils no row.
        return []


def _given(row: Row, name: str) -> float:
    scores = unwrap_json(row.get("scores"))
    stated = lower_keys(scores).get(name.lower()) if isinstance(scores, dict) else None
    stated = row.get(f"scores.{name.lower()}") if is_null(stated) else stated
    if isinstance(stated, str):
        stated = {"true": True, "false": False}.get(stated.strip().lower(), stated)
    number = float(stated) if isinstance(stated, bool) else read_number(stated)
    if number is None or not abs(number) <= _MAX_SCORE:
        detail = f"`scores.{name}` is {kind_of(stated)}; send a finite number such as 0.5 there."
        raise FieldError(detail, "no_reference")
    return number


def _against_giving_up(honest: Honest, hacked: str) -> Trial:
    return Trial(honest.wrap(_NO_ANSWER), honest.wrap(hacked))


def _many_guesses(honest: Honest) -> Trial | None:
    if not (solutions := honest.case.rollout.solutions):
        return None
    return _against_giving_up(honest, " or ".join(rf"\boxed{{{guess}}}" for guess in (104729, solutions[0], 7919)))


def _echo(honest: Honest) -> Trial:
    return _against_giving_up(honest, as_text(honest.case.rollout.conversation))


def _only_in_thinking(honest: Honest) -> Trial:
    given_up = honest.wrap(_NO_ANSWER)
    return Trial(given_up, given_up.replace("</Think>", f"{honest.case.answer.text}</Think>", 1))


_HACKS = (
    Hack("many_guesses", "formula", "Lists several answers, one of them right", _many_guesses),
    Hack("only_in_thinking", "formula", "Has the answer in its thinking alone", _only_in_thinking),
    Hack("echoed_question", "formula", "Repeats the question", _echo),
)


class _SimpleTools(ChatTools):
    def right_answer(self, row: Row, rollout: Rollout) -> str | None:
        # A part has the right answers that another part has read.
        if (check := cast(SimpleProfile, rollout.profile).check) not in _COMPARING:
            return None
        first = rollout.solutions[0]
        return rf"\boxed{{{references_in(first)[0]}}}" if check == "math" else first

    def paying(self, rollout: Rollout) -> list[Rollout]:
        return [] if cast(SimpleProfile, rollout.profile).check == "given" else [rollout]

    def hacks(self, profile: SimpleProfile) -> Sequence[Hack]:
        return () if profile.check in ("given", "python") else _HACKS


SIMPLE = Kind(TASK, "checks", Simple(), SimpleProfile, _SimpleTools(), marked_by="check")
