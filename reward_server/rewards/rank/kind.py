"""Ranking as a kind of reward."""

import statistics
from collections.abc import Sequence
from typing import Any, cast

from reward_server.core.kind import Assessment, Case, Kind, Reward
from reward_server.core.profile import Profile
from reward_server.core.questions import Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.types import Item, Limits, Rollout, digest
from reward_server.rewards import transcript
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.rank.question import RankQuestion
from reward_server.rewards.transcript import Transcript


class RankProfile(Profile):
    """`guidance` tells the judge what matters, and `both_orders` averages with the reverse order."""

    guidance: str = ""
    both_orders: bool = False

    @property
    def needs_whole_group(self) -> bool:
        return True


RankCase = Case[RankProfile, Transcript]


class Rank(Reward[RankProfile, Transcript]):
    """A group's answers scored side by side, in one call."""

    def read(self, row: Row, profile: RankProfile) -> dict[str, Any]:
        return transcript.read_chat(row, needs_question=True)

    def parse(self, rollout: Rollout, profile: RankProfile) -> Transcript:
        return transcript.transcript_of(rollout, profile)

    def ask(self, group: Sequence[RankCase], limits: Limits) -> list[tuple[Question, ...]]:
        rollout, profile = group[0].rollout, group[0].profile
        # By a hash: neither the request's order nor an answer's first letter may decide its place.
        distinct = sorted(
            {case.answer.steps for case in group}, key=lambda own: digest((rollout.conversation.digest, own))
        )
        orders = (distinct, distinct[::-1]) if profile.both_orders else (distinct,)
        shared = profile.prompt_label, profile.guidance.strip(), rollout.context, rollout.conversation
        return [tuple(RankQuestion(*shared, tuple(order)) for order in orders)] * len(group)

    def score(self, case: RankCase, verdicts: Sequence[Verdict]) -> Assessment:
        places = [cast(RankQuestion, question).answers.index(case.answer.steps) for question in case.questions]
        score = statistics.fmean(v.grades[place] for v, place in zip(verdicts, places, strict=True))
        item = Item(text="Beside its group", weight=1.0, grade=score, reason=verdicts[0].reasons[places[0]])
        return Assessment(score, [item], note=transcript.SHORTENED if any(v.shortened for v in verdicts) else None)


RANK = Kind("rank", "rankings", Rank(), RankProfile, ChatTools(), prompt_keys={}, formats=transcript.FORMATS)
