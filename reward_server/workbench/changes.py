"""How rewards and GRPO advantages move between two scorings of the same rollouts."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reward_server.core.groups import Group
from reward_server.core.types import Result
from reward_server.journal.reader import Record
from reward_server.rewards import KINDS, penalty_names

_NO_CHANGE = 1e-9
# What verl adds to a group's standard deviation.
_STD_EPSILON = 1e-6
_WORST_CASES = 5
_EXCERPT_CHARS = 600


def advantages(rewards: NDArray[np.float64]) -> NDArray[np.float64]:
    """What GRPO makes of a group's rewards."""
    if rewards.min() == rewards.max():
        return np.zeros(len(rewards))
    return np.asarray((rewards - rewards.mean()) / (rewards.std(ddof=1) + _STD_EPSILON))


def _moved_terms(before: Result, after: Result) -> dict[str, float]:
    scores = [kind.score_name for kind in KINDS.values() if kind.score_name]
    terms = ["gated", *scores, "format_factor", *penalty_names(), *(f"part/{name}" for name in after.parts)]
    moves = {term: after.metrics.get(term, 0.0) - before.metrics.get(term, 0.0) for term in terms}
    # A gate that opens or shuts moves every other term with it, and a floor moves none.
    if moves["gated"]:
        return {"gate": after.reward - before.reward}
    moved = {term: move for term, move in moves.items() if abs(move) > _NO_CHANGE}
    cause = "gate" if after.metrics.get("gated") else "weights" if after.parts else "floor" if after.items else "score"
    return moved or {cause: after.reward - before.reward}


class Changes:
    """Collects pairs of results."""

    def __init__(self) -> None:
        self.count = 0
        self._groups: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        self._term_counts: Counter[str] = Counter()
        self._term_sums: defaultdict[str, float] = defaultdict(float)
        self._worst: list[tuple[float, int, dict[str, Any]]] = []

    def add(self, record: Record, step: int, after: Result) -> None:
        """Takes a record and its new result."""
        before, rollout = record.result, record.rollout
        assert rollout
        self.count += 1
        self._groups[Group.of(record.origin, rollout), step].append((before.reward, after.reward))
        if (size := abs(after.reward - before.reward)) <= _NO_CHANGE:
            return
        terms = _moved_terms(before, after)
        for term, move in terms.items():
            self._term_counts[term] += 1
            self._term_sums[term] += move
        case: dict[str, Any] = {"run": record.origin.run, "step": step, "group": before.group, "id": before.id}
        case |= {"before": before.reward, "after": after.reward}
        entry = size, -self.count, case | {"terms": terms, "response": rollout.response[-_EXCERPT_CHARS:]}
        (heapq.heappush if len(self._worst) < _WORST_CASES else heapq.heappushpop)(self._worst, entry)

    def summary(self) -> dict[str, Any]:
        """The report."""
        before, after = np.array([pair for group in self._groups.values() for pair in group]).T
        moves = (after - before)[np.abs(after - before) > _NO_CHANGE]
        return {
            "n": self.count,
            "changed": len(moves),
            "lowered": int((moves < 0).sum()),
            "mean_before": float(before.mean()),
            "mean_after": float(after.mean()),
            "mean_move": float(np.abs(moves).mean()) if len(moves) else 0.0,
            "terms": {
                term: {"rollouts": count, "mean_change": self._term_sums[term] / count}
                for term, count in self._term_counts.most_common()
            },
            "advantages": self._advantages(),
            "worst": [case for _, _, case in sorted(self._worst, reverse=True)],
        }

    def _advantages(self) -> dict[str, Any]:
        counts = dict.fromkeys(("groups", "rollouts", "sign_flips", "ties_broken", "ties_made"), 0)
        total = largest = 0.0
        for group in self._groups.values():
            if len(group) < 2:
                continue
            before, after = (advantages(rewards) for rewards in np.array(group).T)
            counts["groups"] += 1
            counts["rollouts"] += len(group)
            counts["sign_flips"] += int((before * after < -_NO_CHANGE).sum())
            counts["ties_broken"] += bool(after.any() and not before.any())
            counts["ties_made"] += bool(before.any() and not after.any())
            moves = np.abs(after - before)
            total, largest = total + float(moves.sum()), max(largest, float(moves.max()))
        return counts | {"mean_move": total / max(1, counts["rollouts"]), "largest_move": largest}
