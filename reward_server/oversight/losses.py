"""The steps that a run lost, to its judge or to invalid rows, and whether it is losing them now."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from reward_server.core.signals import Meaning
from reward_server.core.types import Status
from reward_server.journal.measures import FAILED
from reward_server.oversight.findings import Finding, unit_of
from reward_server.oversight.history import History
from reward_server.oversight.observations import INVALID
from reward_server.oversight.runs import TRAIN, Run
from reward_server.oversight.steps import CAUSE, LOST, SIZE, STATUS

LOST_STEPS = "lost_steps"
_LOST_SHARE = 0.1
_RECENT_STEPS, _TIMES = 10, 3
_JUDGE = "Those rollouts taught nothing. Mend the cause, and set on_outage=wait or a fallback judge."
OWN_TEXTS = "The judge would not grade these texts. Read them: the cause may lie with the policy, or with the prompts."
_ROWS = "Those rows got 0, whatever the policy wrote. Mend the data set: `doctor` says what each row lacks."


def _summed(histories: Iterable[History], column: str) -> Counter[int]:
    total: Counter[int] = Counter()
    for history in histories:
        total.update(history.counts(column))
    return total


def _lost(lost: Mapping[int, int], sizes: Mapping[int, int], zeroed: Iterable[int] = ()) -> list[int]:
    return sorted({*zeroed, *(step for step, count in lost.items() if count > max(1, _LOST_SHARE * sizes[step]))})


def losses_of(run: Run) -> Iterator[Finding]:
    """A finding for each history that lost steps."""
    histories = [history for history in run.histories.values() if history.names(SIZE)]
    for is_windowed in {history.key.windowed for history in histories if history.names(LOST)}:
        own = [history for history in histories if history.key.windowed == is_windowed]
        # A run that is only evaluated has nothing else to lose.
        trained = [history for history in own if history.key.split == TRAIN or history.key.task == INVALID]
        trained = trained if any(history.key.split == TRAIN for history in own) else own
        recent = sorted(sizes := _summed(trained, SIZE))[-_RECENT_STEPS:]
        whole = [step for step in _lost(_summed(trained, LOST), sizes) if step in recent]
        is_losing = recent[-1] in whole or len(_spans([recent.index(step) for step in whole])) >= _TIMES
        for history in own:
            if finding := _loss(history, own, recent if history in trained else [], whole if is_losing else []):
                yield finding


def _loss(history: History, others: list[History], recent: list[int], losing: list[int]) -> Finding | None:
    key, counts = history.key, history.counts(LOST)
    # Invalid rows are a share of those that came with them.
    peers = [one for one in others if one.key.lane == key.lane and key.source in ("", one.key.source)]
    sizes = _summed(peers if key.task == INVALID else [history], SIZE)
    if not (lost := _lost(counts, sizes, history.counts(STATUS + Status.ZEROED))):
        return None
    steps, unit = sorted(sizes), unit_of(key)
    # A small source counts once it has lost several steps in a row.
    is_now = bool(set(losing) & set(lost)) or (steps[-1] in recent[-_TIMES:] and steps[-_TIMES:] == lost[-_TIMES:])
    whole = [step for step in lost if 2 * counts.get(step, 0) >= sizes[step]]
    parts = {"lost": whole, "lost a part of the rollouts": sorted(set(lost) - set(whole))}
    said = [f"{len(own)} {unit}{'s' * (len(own) > 1)} {how} ({_ranges(own)})" for how, own in parts.items() if own]
    by_cause = {name.removeprefix(CAUSE): history.counts(name) for name in history.names(CAUSE)}
    causes = +Counter({cause: sum(own.get(step, 0) for step in lost) for cause, own in by_cause.items()})
    share = causes.total() / sizes.total()
    # Refusals can count as lost before their rise is sure.
    failed = history.series(FAILED.name)
    is_own = bool(len(failed.steps)) and failed.means[-1] > _LOST_SHARE
    return Finding(
        key=key,
        signal=LOST_STEPS,
        means=Meaning.FAULTY,
        step=lost[0],
        last_clean_step=None,
        recovered=None if is_now else min((step for step in steps if step > lost[-1]), default=None),
        before=0.0,
        after=share,
        severity=share / _LOST_SHARE,
        detail=f"{'; '.join(said)}. Cause: {', '.join(cause.replace('_', ' ') for cause, _ in causes.most_common(3))}.",
        advice=_ROWS if history.statuses[Status.INVALID] else OWN_TEXTS if is_own else _JUDGE,
        more=history.identity() | {"steps": lost, "causes": dict(causes)},
        is_lasting=is_now,
        peak_steps=(lost[-1], lost[-1]),
    )


def _spans(steps: list[int]) -> list[list[int]]:
    return [[step for _, step in run] for _, run in itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])]


def _ranges(steps: list[int]) -> str:
    named = [f"{span[0]}–{span[-1]}" if len(span) > 1 else str(span[0]) for span in _spans(steps)]
    return ", ".join(named[:8]) + "…" * (len(named) > 8)
