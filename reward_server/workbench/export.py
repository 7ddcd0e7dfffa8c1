"""`export`: a journal as rows, as preference pairs, or as each group's best answer.

`worst` keeps only so many rows, or groups, with the lowest rewards.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator

from reward_server.core.tools import Fields
from reward_server.core.types import EARNED, TOO_LONG, Group, Message, Rollout
from reward_server.journal.files import TEXTS_FOLDER
from reward_server.journal.reader import Filter, Place, Record
from reward_server.oversight.index import Index
from reward_server.workbench.exported import messages_of, row_of, with_result
from reward_server.workbench.feedback import Problems


def rows(journal: Index, wanted: Filter, worst: int | None, problems: Problems) -> Iterator[Fields]:
    """Each rollout with its result."""
    records: Iterator[Record] | list[Record] = journal.records(wanted)
    if worst:
        # A reward that a fault gave says nothing of the answer.
        earned = (record for record in records if wanted.status or record.result.status in EARNED)
        records = heapq.nsmallest(worst, earned, key=lambda record: record.result.reward)
    for record in records:
        whole = _whole(journal, record, problems) if record.rollout else None
        yield with_result(row_of(whole) if whole else {}, record)


def pairs(journal: Index, wanted: Filter, worst: int | None, problems: Problems) -> Iterator[Fields]:
    """The best and the worst answer of each group whose rewards differ."""
    groups = [(max(own), min(own)) for own in _groups(journal, wanted, worst) if max(own)[0] - min(own)[0] > 1e-9]
    records = {record.place: record for record in journal.at(place for pair in groups for _, place in pair)}
    for (high, best_place), (low, worst_place) in groups:
        chosen, rejected = (_with_question(journal, records[place], problems) for place in (best_place, worst_place))
        if chosen and rejected:
            answers = {"chosen": _answer(chosen), "rejected": _answer(rejected)}
            yield {"prompt": _prompt(chosen), **answers, "chosen_reward": high, "rejected_reward": low}


def best(journal: Index, wanted: Filter, worst: int | None, problems: Problems) -> Iterator[Fields]:
    """Each group's best answer."""
    for record in journal.at([max(own)[1] for own in _groups(journal, wanted, worst)]):
        if whole := _with_question(journal, record, problems):
            yield {"messages": _prompt(whole) + _answer(whole), "reward": record.result.reward}


def _groups(journal: Index, wanted: Filter, worst: int | None) -> list[list[tuple[float, Place]]]:
    groups: defaultdict[Hashable, list[tuple[float, Place]]] = defaultdict(list)
    for record in journal.records(wanted):
        # The journal keeps only the start of a response that was too long.
        is_whole = record.result.reason != TOO_LONG
        if record.rollout and record.result.status in EARNED and is_whole:
            # Rewards of two profiles or judges cannot be compared.
            key = Group.of(record.origin, record.rollout), record.rollout.profile.digest, record.judge_scope
            groups[key].append((record.result.reward, record.place))
    return heapq.nsmallest(worst, groups.values(), key=min) if worst else list(groups.values())


def _whole(journal: Index, record: Record, problems: Problems) -> Rollout | None:
    assert record.rollout
    if not (whole := journal.reader.whole(record.rollout)):
        problems(f"{journal.where(record)}: its text is missing from {TEXTS_FOLDER}/.")
    return whole


def _with_question(journal: Index, record: Record, problems: Problems) -> Rollout | None:
    whole = _whole(journal, record, problems)
    if whole and not (whole.conversation.messages or whole.context.text or whole.goal):
        problems(f"{journal.where(record)}: it has no question to train on. Send `prompt` with each rollout.")
        return None
    return whole


def _prompt(rollout: Rollout) -> list[Fields]:
    asked = "\n\n".join(filter(None, (rollout.context.text, rollout.goal)))
    return messages_of(rollout.conversation.messages or [Message("user", asked)])


def _answer(rollout: Rollout) -> list[Fields]:
    return messages_of(rollout.turns or [Message("assistant", rollout.response)])
