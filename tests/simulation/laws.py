"""The six laws, as assertions on a scenario that has been played."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import replace
from unittest import mock

from reward_server import rewards
from reward_server.core.rows import Reading
from reward_server.core.types import SHORT_GROUP, Rollout
from reward_server.rewards.installed import kind_for
from tests.simulation.oracle import Oracle, is_poisoned, worst
from tests.simulation.play import play
from tests.simulation.scenario import AMPLE, Installed, draw


class Violation(AssertionError):
    def __init__(self, law, text):
        super().__init__(f"Law {law}: {text}")
        self.law = law


def require(holds, law, text):
    if not holds:
        raise Violation(law, text() if callable(text) else text)


@mock.patch.dict(rewards.KINDS, installed=kind_for("installed", Installed))
def run(seed):
    """Counts priming calls, and results by kind and status. Raises Violation, with the command that replays it."""
    try:
        scenario = draw(seed)
        try:
            played = play(scenario)
        except Exception as error:
            raise Violation(6, f"the engine raised {error!r}") from error
        require(not played.problems, 6, lambda: played.problems[0])
        _bill_stays_under_the_budget(scenario, played)
        primed = Counter({("any", "primed"): played.world.primings})
        return sum((_check_step(scenario, played, step) for step in scenario.steps), primed)
    except Violation as violation:
        violation.add_note(f"Replay it with: python -m tests.simulation {seed} {seed + 1}")
        raise


def _bill_stays_under_the_budget(scenario, played):
    bill, total = played.world.bill, scenario.config.get("reward_budget", math.inf)
    require(bill.total() <= total + 1e-9, 5, f"{bill.total():.4f} was spent of {total}")
    per_run = scenario.config.get("reward_run_budget", math.inf)
    require(
        all(spent <= per_run + 1e-9 for run, spent in bill.items() if run), 5, f"{bill} was spent of {per_run} each"
    )


def _check_step(scenario, played, step):
    replies, counts = [reply for reply in played.replies if reply.step is step], Counter()
    got = defaultdict(list)
    for reply in replies:
        zeroed = [outcome.result.status == "zeroed" for outcome in reply.batch.outcomes]
        require(all(zeroed) or not any(zeroed), 4, "a batch mixes real and missing rewards")
        if reply.batch.outage:
            _check_outage(scenario, step, reply)
            counts["any", "zeroed"] += len(zeroed)
            continue
        for slot, (row, outcome) in enumerate(zip(reply.sending.rows, reply.batch.outcomes, strict=True)):
            got[id(row)].append((reply, outcome, slot in reply.batch.repeats))
    cases = [outcome.case for own in got.values() for _, outcome, _ in own if outcome.case]
    if step.options["step"] is not None and not _may_straddle_reload(scenario, step):
        require(len({case.profile.version for case in cases}) < 2, 4, "a reload changed a step that had begun")
    for rows in step.groups:
        _Group(scenario, played, step, rows, got).check()
    return counts + Counter(
        (o.case.kind.name if o.case else "any", o.result.status) for own in got.values() for _, o, _ in own
    )


def _may_straddle_reload(scenario, step):
    """A reload takes a moment to reach the other replicas, and they must be in touch to know of each other's steps."""
    if scenario.replicas == 1 or scenario.reload_at is None:
        return False
    return scenario.is_split or -0.6 < min(one.at for one in step.sendings) - scenario.reload_at < 0.1


def _check_outage(scenario, step, reply):
    outage, targets = reply.batch.outage, {episode.target for episode in scenario.episodes}
    if outage == "budget_spent":
        require(scenario.has_budget, 2, "a budget that is not set was spent")
        return
    require(
        ({"checks"} if outage == "check_unavailable" else {"default", "model"}) & targets, 2, f"{outage} had no cause"
    )
    is_patient = step.options["on_outage"] == "wait" and step.options["deadline_s"] == AMPLE
    require(not is_patient or scenario.has_budget, 2, f"a request that waits was zeroed by {outage}")


class _Group:
    def __init__(self, scenario, played, step, rows, got):
        self.scenario, self.played, self.step, self.rows = scenario, played, step, rows
        self.got = [(row, *one) for row in rows for one in got[id(row)]]
        self.is_hurried = step.options["deadline_s"] < AMPLE

    def check(self):
        for row, reply, outcome, is_repeat in self.got:
            if row["response"] == 5:
                require(outcome.result.status == "invalid", 6, "a row with no text was accepted")
            elif is_repeat:
                earlier = [
                    o.result.reward for r, _, o, again in self.got if r["response"] == row["response"] and not again
                ]
                require(outcome.result.reward in earlier, 3, f"a repeat got {outcome.result.reward}, and not {earlier}")
            else:
                require(outcome.case, 1, f"the policy's own response made a row invalid: {outcome.result.detail}")
                self._check_reward(row, reply, outcome)
        self._check_one_way()

    def _cases(self, profile):
        selection = self.played.config.selection(self.step.lane)
        read = [selection.read(row, Reading(self.played.config.settings.limits)) for row in self.rows]
        return [
            rewards.prepare([replace(one, profile=profile)])[0] if isinstance(one, Rollout) else None for one in read
        ]

    def _check_reward(self, row, reply, outcome):
        cases, result = self._cases(outcome.case.profile), outcome.result
        case, parts = cases[[own is row for own in self.rows].index(True)], outcome.by_path()
        failures = {name: part.failure for name, part in parts.items() if part.failure and not part.parts}
        about = f"{result.profile} gave {row['response'][:70]!r} {result.status} {result.reward} ({result.detail})"
        is_short = any(failure.reason == SHORT_GROUP for failure in failures.values())
        require(not is_short or self._may_be_short(reply), 3, f"its group was taken for short: {about}")
        if any(not f.caused_by_input and f.reason != SHORT_GROUP for f in failures.values()):
            require(self.is_hurried or self.scenario.has_budget, 2, f"it was late with time to spare: {about}")
            self._check_late(case, outcome, about)
            return
        if is_short and any(case.by_path()[name].parts for name in failures):
            return
        accused = {name for name, f in failures.items() if f.caused_by_input and not is_poisoned(case.by_path()[name])}
        for name in accused:
            require(self._may_be_accused(case.by_path()[name], failures[name]), 2, f"it was not its fault: {about}")
        if self._lost_company(case):
            return

        def model_of(name):
            return parts[name].verdicts[0].model if name in parts and parts[name].verdicts else "default"

        oracle = Oracle([one for one in cases if one], model_of, is_short, accused=frozenset(accused))
        right = oracle.reward(case)
        is_graded = all(one.result.status == "scored" for one in outcome.with_parts())
        law = 1 if not is_graded else 3 if case.profile.needs_whole_group else 2
        require(abs(result.reward - right) < 1e-6, law, f"it should get {right}: {about}")
        if result.status == "failed" and not is_short:
            honest = replace(oracle, harmless=True, accused=frozenset()).reward(case)
            require(result.reward <= honest + 1e-6, 1, f"failing paid, against {honest}: {about}")

    def _may_be_short(self, reply):
        """A caller that waits out outages gives up in the end, and its member then never comes."""
        if len(self.rows) < (self.step.options["group_size"] or 2) or sum(r["response"] != 5 for r in self.rows) < 2:
            return True
        # While replicas are apart no group is whole, and only those members that had a result move to a new owner.
        hangs_up = any(one.hang_up is not None for one in self.step.sendings)
        if self.scenario.is_split and (self.is_hurried or hangs_up or self._was_zeroed()):
            return True
        last = {id(one.sending): one for one in self.played.replies if one.step is self.step}
        return any(not one.is_last for one in last.values())

    def _was_zeroed(self):
        return any(one.batch.outage for one in self.played.replies if one.step is self.step)

    def _may_be_accused(self, part, failure):
        """A call that hangs until the deadline, or that costs more than is left, may be the rollout's doing."""
        if failure.reason == "judge_over_budget":
            return self.scenario.has_budget
        # A check that has never worked has no input by which to tell an outage.
        if failure.reason in ("check_error", "check_deadline") and part.questions[0].name in self.played.world.unproven:
            return any(
                e.target == "checks" and (e.end - e.start > 4 or self.is_hurried) for e in self.scenario.episodes
            )
        has_trouble = self.scenario.episodes or self.scenario.passing_faults
        return self.is_hurried and failure.reason.endswith("_deadline") and has_trouble

    def _lost_company(self, case):
        """Whether a ranking may have gone without a member that had done nothing wrong."""
        failures = [part.failure for _, _, outcome, _ in self.got for part in outcome.with_parts() if part.failure]
        may_lose = self.is_hurried and (self.scenario.episodes or self.scenario.passing_faults)
        is_dear = any(failure.reason == "judge_over_budget" for failure in failures)
        return case.profile.needs_whole_group and (
            may_lose or is_dear or (self.scenario.is_split and self._was_zeroed())
        )

    def _check_late(self, case, outcome, about):
        scenario = self.scenario
        if case.parts or scenario.episodes or scenario.passing_faults or scenario.has_budget:
            return
        texts = {str(row["response"]) for step in scenario.steps for rows in step.groups for row in rows}
        unanswered = [text for text in texts if any(word in text for word in ("Qhang", "Qerror"))]
        is_busy = "max_concurrent" in scenario.config["judges"]["default"] or "Qspin" in str(texts)
        is_excused = len(unanswered) > 1 or is_busy or self._hangs_in_parts()
        hangs_alone = "Qhang" in case.answer.text and len(self.played.world.hung) == 1
        require(is_excused or not hangs_alone or outcome.result.reward <= worst(case), 1, f"a hang paid: {about}")
        is_excused = is_excused or is_poisoned(case)
        require(is_excused, 1, f"one hang cost more than its own: {about}")
        peers = [other.score for _, _, other, _ in self.got if other.result.status == "scored"]
        if all(reply.sending.hang_up is None for _, reply, _, _ in self.got):
            require(outcome.result.reward <= max([0, *peers]) + 1e-9, 1, f"being late paid: {about}")

    def _hangs_in_parts(self):
        """One rollout can then have several calls that hang."""
        return len(self.played.world.hung) > 2 and "parts" in str(self.scenario.profiles)

    def _may_not_know(self):
        """Replicas that are out of touch, or that reply at the same moment, cannot tell each other's ways."""
        replies = [(reply, (o.case.profile.digest, o.result.judge)) for _, reply, o, _ in self.got if o.case]
        pairs = [(a, b) for (a, way), (b, other) in itertools.combinations(replies, 2) if way != other]
        is_apart = all(a.replica is not b.replica for a, b in pairs)
        return is_apart and (self.scenario.is_split or all(abs(a.came_at - b.came_at) < 0.04 for a, b in pairs))

    def _check_one_way(self):
        scored = [outcome for _, _, outcome, again in self.got if outcome.result.status == "scored" and not again]
        ways = {(o.case.profile.digest, o.result.judge) for o in scored}
        is_said = any("graded by another" in (outcome.result.detail or "") for outcome in scored)
        require(
            len(ways) < 2 or is_said or self._may_not_know(),
            4,
            f"a group was graded in the ways {ways}, and nothing says so",
        )
        if scored and scored[0].case.kind.task == "rank" and self.step.options["group_size"]:
            by_ranking = {(outcome.case.gathering, outcome.result.judge) for outcome in scored}
            require(len(by_ranking) == len(dict(by_ranking)), 4, "one ranking had two judges")
