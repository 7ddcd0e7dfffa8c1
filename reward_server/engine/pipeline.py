"""Rows to results: read, prepare by group, grade with one judge throughout, and meet an outage whole."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from reward_server import rewards
from reward_server.common.tasks import paced
from reward_server.core import results
from reward_server.core.kind import Case, Outcome
from reward_server.core.messages import size_of
from reward_server.core.rows import Reading
from reward_server.core.types import Limits, Rollout, Unusable
from reward_server.engine.cohorts import Cohort, Cohorts
from reward_server.engine.grading import Grading, Outage
from reward_server.engine.job import Batch, Job
from reward_server.engine.peers import Peers
from reward_server.engine.workers import Workers
from reward_server.judges.judge import Judge
from reward_server.judges.options import JudgeOptions
from reward_server.judges.router import Router
from reward_server.rewards import KINDS
from reward_server.telemetry.alerts import Alert

log = logging.getLogger(__name__)

Entry = Case | Unusable

# A group with more text than this is parsed in a thread, so that other requests go on meanwhile.
_LONG_GROUP_CHARS = 60_000
# What a rollout costs to parse beside its text.
_ROLLOUT_CHARS = 300
_MAX_WARNINGS = 200


class Pipeline:
    """The server, the workbench and `Engine` all score through this."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._peers, self._cohorts, self.workers = Peers(), Cohorts(), Workers()
        self._warned: set[str] = set()

    async def score(self, rows: Iterable[Any], job: Job) -> Batch:
        """One outcome per row, in order. In an outage all are zeroed, so that no batch mixes real and missing."""
        entries, cohorts = await self._prepare(await self._read(rows, job), job)
        short = {case: cohort.short for cohort in cohorts if cohort.short for case in cohort.cases}
        try:
            # The pieces of a group end together, or some would get scores and others none.
            deadline = min([job.deadline, *(cohort.deadline for cohort in cohorts if not cohort.short)])
            return await self._score(entries, short, replace(job, deadline=deadline))
        except asyncio.CancelledError:
            for cohort in cohorts:
                self._cohorts.abandon(cohort, job)
            raise

    async def _score(self, entries: Sequence[Entry], short: Mapping[Case, str], job: Job) -> Batch:
        cases = [entry for entry in entries if isinstance(entry, Case)]
        wanted = [job.setup.judges[name] for name in self._judge_names(cases, job)]
        groups = {(job.origin, hash(case.rollout.group_key)) for case in cases}
        waited_out: Alert | None = None
        while True:
            judges = {options.name: self._router.choose(options, groups) for options in wanted}
            grading = Grading(job, judges, self._peers, self._router.around, self.workers, short)
            try:
                graded = iter(await grading.run(cases))
            except Outage as outage:
                waited_out = outage.alert
            else:
                # An outage that ends just before the deadline leaves no time to judge, and is still the cause.
                if not (waited_out and grading.late):
                    outcomes = (next(graded) if isinstance(e, Case) else results.invalid(e) for e in entries)
                    return await self._batch(outcomes, job, judges, late=grading.late)
            if not await self._can_go_on(wanted, job):
                return await self._batch((results.zeroed(e, waited_out) for e in entries), job, judges, waited_out)

    async def _read(self, rows: Iterable[Any], job: Job) -> list[Rollout | Unusable]:
        reading = Reading(job.setup.settings.limits)
        rollouts = [job.selection.read(row, reading) async for row in paced(rows)]
        self._warn_once(reading.warnings)
        return rollouts

    def _warn_once(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warned)[: _MAX_WARNINGS - len(self._warned)]:
            self._warned.add(warning)
            log.warning(warning)

    async def _prepare(self, rollouts: Sequence[Rollout | Unusable], job: Job) -> tuple[list[Entry], list[Cohort]]:
        entries: dict[int, Entry] = {}
        groups: defaultdict[Hashable, dict[int, Rollout]] = defaultdict(dict)
        for slot, rollout in enumerate(rollouts):
            if isinstance(rollout, Unusable):
                entries[slot] = rollout
            else:
                groups[rollout.profile.digest, rollout.split, rollout.group_key][slot] = rollout
        prepare, whole = partial(prepared, limits=job.setup.settings.limits), []
        async for group in paced(groups.values()):
            profile = next(iter(group.values())).profile
            if KINDS[profile.task].needs_whole_group(profile):
                whole.append(group)
            else:
                entries.update(zip(group, await prepare(list(group.values())), strict=True))
        cohorts = await asyncio.gather(*(self._cohorts.join(list(group.values()), job, prepare) for group in whole))
        for group, cohort in zip(whole, cohorts, strict=True):
            entries.update(zip(group, cohort.cases, strict=True))
        return [entries[slot] for slot in range(len(rollouts))], cohorts

    def _judge_names(self, cases: Sequence[Case], job: Job) -> list[str]:
        """A request with no usable row still hears of an outage."""
        profiles = {case.profile.digest: case.profile for case in cases}.values()
        names = [job.setup.judge_of(part) for profile in profiles for part in rewards.within(profile) if part.prompt]
        for name in names:
            job.setup.require_judge(name)
        return list(dict.fromkeys(names)) if cases else list(job.setup.judges)[:1]

    async def _can_go_on(self, wanted: Sequence[JudgeOptions], job: Job) -> bool:
        """Whether every judge that the request needs takes questions, now or after a wait."""
        while job.seconds_left() > 0:
            is_spent = wanted and self._router.around.budgets.is_spent(job.origin.run)
            if not (is_spent or any(self._router.choose(options).outage for options in wanted)):
                return True
            if not job.waits:
                break
            await self._router.around.changes.wait(job.seconds_left())
        return False

    async def _batch(
        self,
        outcomes: Iterable[Outcome],
        job: Job,
        judges: Mapping[str, Judge],
        outage: Alert | None = None,
        late: bool = False,
    ) -> Batch:
        blank = job.selection.blank_metrics
        by_profile: dict[str, Judge | None] = {}

        def finished(outcome: Outcome) -> Outcome:
            judge = None
            if case := outcome.case:
                if case.profile.digest not in by_profile:
                    asked = (judges[job.setup.judge_of(part)] for part in rewards.within(case.profile) if part.prompt)
                    by_profile[case.profile.digest] = next(asked, None)
                judge = by_profile[case.profile.digest]
            result = replace(
                outcome.result, metrics=blank | outcome.result.metrics, judge=judge.name if judge else None
            )
            return replace(outcome, result=result, judge_scope=judge.scope[:12] if judge else "")

        model = next((judge.model for judge in judges.values()), "none")
        return Batch([finished(outcome) async for outcome in paced(outcomes)], model, outage, late)


async def prepared(group: Sequence[Rollout], limits: Limits) -> list[Case]:
    """A group's cases, without holding the event loop."""
    chars = sum(_ROLLOUT_CHARS + len(rollout.response) + size_of(rollout.turns) for rollout in group)
    if chars * len(list(rewards.within(group[0].profile))) > _LONG_GROUP_CHARS:
        return await asyncio.to_thread(rewards.prepare, group, limits)
    return rewards.prepare(group, limits)
