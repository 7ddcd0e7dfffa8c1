"""Has another judge grade a sample of groups again, after their replies have gone."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.types import Origin, Rollout, Status, digest, prompt_name
from reward_server.engine.config import Config
from reward_server.engine.grading import Overloaded, Shared
from reward_server.engine.job import Job
from reward_server.engine.pipeline import Pipeline
from reward_server.journal.lines import verdicts_of
from reward_server.oversight.opinions import Opinion, are_comparable

MAX_BACKLOG = 4096
_DEADLINE_SECONDS = 600.0
_HEAD_START_SECONDS = 0.05


def is_sampled(origin: Origin, rollout: Rollout, share: float) -> bool:
    """Every replica, and every piece of a group, comes to the same answer."""
    return int(digest(ascii((origin.run, origin.step, prompt_name(rollout))))[:8], 16) < share * 16**8


def _as_asked(outcome: ScoredRollout) -> PreparedRollout:
    """Its case with the questions that were asked in the end, which in a ranking hold the whole group."""
    assert outcome.case
    asked = {name: _as_asked(part) for name, part in outcome.parts.items() if part.case}
    return replace(outcome.case, parts={**outcome.case.parts, **asked})


class SecondOpinion:
    """Grades a sample again in the background. `take` hears of each rollout that both judges graded."""

    def __init__(self, pipeline: Pipeline, shared: Shared, take: Callable[[Opinion], None]) -> None:
        self._pipeline, self._background, self._take = pipeline, shared.background, take
        self._count = shared.router.services.metrics.second_opinions.labels
        self._backlog = 0

    def offer(self, config: Config, origin: Origin, outcomes: Sequence[ScoredRollout], scored_at: float) -> None:
        """Takes its share of a batch's groups, to grade in the background."""
        if not (table := config.settings.second_opinion) or table.judge not in config.judges:
            return
        chosen: dict[object, bool] = {}
        sample = []
        for outcome in outcomes:
            if (case := outcome.case) and outcome.result.judge and outcome.result.status == Status.SCORED:
                if (key := case.rollout.group_key) not in chosen:
                    labels = {part.prompt_label for part in case.profile.with_parts() if part.prompt}
                    is_current = labels <= config.prompts_by_label.keys()
                    chosen[key] = is_current and is_sampled(origin, case.rollout, table.share)
                if chosen[key]:
                    sample.append(outcome)
        if self._backlog + len(sample) > MAX_BACKLOG:
            self._count("dropped").inc(len(sample))
        elif sample:
            self._backlog += len(sample)
            deadline = asyncio.get_running_loop().time() + _DEADLINE_SECONDS
            job = Job(replace(config, sole_judge=table.judge), config.selection(), origin, deadline)
            self._background.start(self._grade(sample, job, scored_at))

    async def _grade(self, sample: Sequence[ScoredRollout], job: Job, scored_at: float) -> None:
        graded = 0
        try:
            await asyncio.sleep(_HEAD_START_SECONDS)
            with contextlib.suppress(Overloaded):
                checked = {name: verdict for outcome in sample for name, verdict in verdicts_of(outcome).items()}
                batch = await self._pipeline.grade_again(list(map(_as_asked, sample)), checked, job)
                for first, second in zip(sample, batch.outcomes, strict=True):
                    if first.result.judge != second.result.judge and are_comparable(first, second):
                        graded += 1
                        self._take(Opinion.of(job.origin, first, second, scored_at))
        finally:
            self._backlog -= len(sample)
            self._count("graded").inc(graded)
            self._count("dropped").inc(len(sample) - graded)
