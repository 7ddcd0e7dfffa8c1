"""The reward that a rollout should get, worked out with no engine and without the product's rule for failure."""

import itertools
import json
import math
from dataclasses import dataclass, replace

from reward_server.core import results
from reward_server.core.questions import JudgeRequest
from reward_server.core.types import Limits
from tests.simulation import stand_ins

_JUST_ABOVE_ZERO = 1e-9


def breaks_its_reward(case):
    return case.kind.name == "installed" and any(word in case.answer.text for word in ("Qspin", "Qcrash"))


def is_poisoned(case):
    """Whether a judge or a check always fails on this case, asked about alone."""
    if breaks_its_reward(case):
        return True
    for question in case.kind.reward.ask([case], Limits())[0]:
        if isinstance(question, JudgeRequest):
            if stand_ins.poison_in(question.message()):
                return True
        elif question.seconds and any(word in stand_ins.check_text(question) for word in ("Qspin", "Qcrash")):
            return True
    return False


def worst(case):
    return min(case.profile.gate.reward, getattr(case.profile, "lowest_score", -(case.kind.name == "installed")))


@dataclass
class Oracle:
    """`members` are the cases of a whole group, and `model_of` gives the judge of a part by its name.

    With `harmless`, the rollout's own text makes nothing fail. `accused` are further parts that count as failed.
    """

    members: list
    model_of: object
    is_short: bool = False
    harmless: bool = False
    accused: frozenset = frozenset()

    def reward(self, case):
        if not case.parts:
            found = self._part(case, "")
            return worst(case) if found is None else found
        parts = case.profile.parts
        known = {} if case.answer.gate else self._known(case)
        if any(part.gate and known.get(part.name) is not None and known[part.name] <= 0 for part in parts):
            return 0.0
        options = [[known[p.name]] if known.get(p.name) is not None else self._could(case.parts[p.name]) for p in parts]
        lowest = min(_total(parts, values) for values in itertools.product(*options))
        return min(lowest, 0.0) if case.answer.gate else lowest

    def _known(self, case):
        """Free gates come first, then judged gates, then the rest. A gate that is shut or fails ends it."""
        known = {}
        for stage in ((True, False), (True, True), (False, False), (False, True)):
            for part in case.profile.parts:
                own = case.parts[part.name]
                if (part.gate, bool(own.profile.prompt)) == stage:
                    found = self._part(own, part.name)
                    known[part.name] = worst(own) if part.gate and own.answer.gate else found
            if any(part.gate and (known.get(part.name, 1) or 0) <= 0 for part in case.profile.parts):
                break
        return known

    def _could(self, part):
        is_binary = getattr(part.profile, "check", None) in ("exact", "math", "regex")
        return [worst(part), 1.0, *([] if is_binary else [_JUST_ABOVE_ZERO])]

    def _part(self, case, name):
        """None if the rollout's own text keeps it from a verdict."""
        if case.answer.gate or breaks_its_reward(case):
            return None
        if case.profile.needs_whole_group:
            if self.is_short:
                return 0.0
            others = [member.parts[name] if name else member for member in self.members if not member.answer.gate]
            company = [other for other in others if not (other.answer.gate or is_poisoned(other))]
            questions = case.kind.reward.ask([case, *company], Limits())[0]
            case = replace(case, questions=questions)
        if name in self.accused or (is_poisoned(case) and not self.harmless):
            return None
        return results.scored(case, [self._verdict(question, name) for question in case.questions]).result.reward

    def _verdict(self, question, name):
        if isinstance(question, JudgeRequest):
            return question.read(json.loads(stand_ins.verdict_on(question.message(), self.model_of(name))))
        return stand_ins.check_verdict(question)


def _total(parts, values):
    if any(part.gate and value <= 0 for part, value in zip(parts, values, strict=True)):
        return 0.0
    return math.fsum(part.weight * value for part, value in zip(parts, values, strict=True))
