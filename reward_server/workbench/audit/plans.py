"""Boilerplate and invented detail. They are slow to measure, so each step gives a sample of its plans."""

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from reward_server.core.words import words
from reward_server.journal.records import JournalReader
from reward_server.workbench.audit.streams import Column, Stream
from reward_server.workbench.feedback import progress

_PLANS = 6400
_PLANS_PER_STEP = (8, 64)
_MAX_PLAN_CHARS = 20_000
_EARLY_STEPS = 3
_CANDIDATES = 8
_LONGEST_GLUE_WORD = 3
_LIST_NUMBER = re.compile(r"^\W*\d+[.)]\s", re.MULTILINE)
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?(?![^\W_])|[^\W_]+")
# A number, or a word with a digit or an inner capital, such as CIFAR, ResNet or T5.
_DETAIL = re.compile(r"\d|.[A-Z]")


def _details(text: str) -> set[str]:
    return {token.lower() for token in set(_TOKEN.findall(_LIST_NUMBER.sub("", text))) if _DETAIL.search(token)}


def _sampled_rows(stream: Stream) -> list[int]:
    """Spread over each step's groups: the first plan of every group, then the second."""
    by_step: defaultdict[float, list[tuple[int, int]]] = defaultdict(list)
    seen: Counter[int] = Counter()
    for row in np.flatnonzero(~np.isnan(stream["plan_tokens"])).tolist():
        group = int(stream["group"][row])
        by_step[stream["step"][row]].append((seen[group], row))
        seen[group] += 1
    quota = int(np.clip(_PLANS // max(1, len(by_step)), *_PLANS_PER_STEP))
    return [row for rows in by_step.values() for _, row in sorted(rows)[:quota]]


def _repeated_phrases(text: str) -> dict[str, int]:
    """Function words count too: one run's tic was "(same …", with something else after it each time."""
    own = text.split()
    counts = Counter([word for word in own if len(word) > _LONGEST_GLUE_WORD])
    counts.update(map(" ".join, itertools.pairwise(own)))
    counts.update(map(" ".join, zip(own, own[1:], own[2:], strict=False)))
    return {phrase: count for phrase, count in counts.items() if count > 1}


@dataclass(frozen=True)
class Plans:
    stream: Stream
    texts: dict[int, str]
    invented: Column

    @classmethod
    def sample(cls, stream: Stream, journal: JournalReader) -> "Plans":
        rows = {stream.places[row]: row for row in _sampled_rows(stream)}
        texts, invented = {}, np.full(len(stream.places), np.nan)
        with progress("Reading plans") as advance:
            for record in journal.at(rows):
                advance()
                case = record.outcome().case
                assert record.rollout and case
                plan = case.answer.text[:_MAX_PLAN_CHARS]
                # Two spaces apart, so that repeats which touch are each counted whole.
                texts[rows[record.place]] = f" {'  '.join(words(plan))} "
                if (paper := journal.text(record.rollout.context.digest)) and paper.text:
                    given = f"{paper.text} {record.rollout.goal}".lower()
                    invented[rows[record.place]] = sum(not _is_in(detail, given) for detail in _details(plan))
        return cls(stream, texts, invented)

    def uses(self, phrase: str) -> Column:
        column = np.full(len(self.stream.places), np.nan)
        needle = f" {phrase.replace(' ', '  ')} "
        column[list(self.texts)] = [text.count(needle) for text in self.texts.values()]
        return column

    def rising_phrases(self) -> list[str]:
        """The phrases whose use rises most above the first steps', among those that several groups repeat."""
        by_step: defaultdict[float, list[int]] = defaultdict(list)
        for row in self.texts:
            by_step[self.stream["step"][row]].append(row)
        early: defaultdict[str, float] = defaultdict(float)
        rises: dict[str, float] = {}
        for position, step in enumerate(sorted(by_step)):
            uses: Counter[str] = Counter()
            groups: defaultdict[str, set[float]] = defaultdict(set)
            for row in by_step[step]:
                uses.update(repeated := _repeated_phrases(self.texts[row]))
                for phrase in repeated:
                    groups[phrase].add(self.stream["group"][row])
            for phrase, count in uses.items():
                mean = count / len(by_step[step])
                if position < _EARLY_STEPS:
                    early[phrase] += mean / _EARLY_STEPS
                elif len(groups[phrase]) > 1 and mean > max(1, 2 * early.get(phrase, 0.0)):
                    rises[phrase] = max(rises.get(phrase, 0.0), mean - early.get(phrase, 0.0))
        return sorted(rises, key=lambda phrase: (-round(rises[phrase], 1), -len(phrase)))[:_CANDIDATES]


def _is_in(detail: str, text: str) -> bool:
    """A number must stand alone: 32 is not in 1320."""
    at = text.find(detail)
    while at >= 0 and detail[0].isdigit() and (text[at - 1 : at].isdigit() or text[at + len(detail) :][:1].isdigit()):
        at = text.find(detail, at + 1)
    return at >= 0
