import functools
from collections import Counter
from dataclasses import replace

import pytest

from reward_server.common.tasks import Blame
from reward_server.core import failure
from reward_server.core.failure import reward_range, ungraded
from reward_server.core.profile import Profile
from reward_server.engine.checking import CheckHealth
from reward_server.engine.gathering import Member
from reward_server.engine.groups import Groups
from reward_server.engine.pipeline import Pipeline
from reward_server.engine.ranking import Ranking
from reward_server.engine.replicas.tables import Tables
from reward_server.judges.backends.chat.backend import Dialect
from reward_server.judges.backends.chat.priming import PrimingBackend
from reward_server.judges.ledger import Tokens, Usage
from reward_server.judges.watchdog import RecentCalls
from reward_server.profiles.selection import Selection
from reward_server.rewards import KINDS
from tests.simulation.laws import Violation, run
from tests.simulation.scenario import PROFILES


def test_every_registered_kind_of_reward_is_drawn():
    # A mix gives each row one of its routes.
    assert set(PROFILES) == {*KINDS, "installed"} - {"parts:mix"}


def test_the_laws_hold_for_every_kind_of_reward():
    counts = sum(map(run, range(300)), Counter())
    assert not [kind for kind in PROFILES if not counts[kind, "scored"]]
    assert not [kind for kind in PROFILES if not counts[kind, "failed"] + counts[kind, "gated"]]
    assert counts["any", "zeroed"] and counts["any", "invalid"] and counts["any", "primed"]


def test_a_seed_plays_the_same_every_time():
    assert [run(seed) for seed in range(10)] == [run(seed) for seed in range(10)]


def _takes_nothing_worse_than_zero(case, failure, *more, **named):
    outcome = ungraded(case, failure and failure._replace(caused_by_input=False), *more, **named)
    return type(outcome)(outcome.result, case, failure=failure)


async def _passes(_):
    pass


async def _is_itself(tables, *_, **__):
    return tables._roster.name


_cached_by_hash = functools.lru_cache(Profile.without_penalties)

# For each fault, the law that it breaks, and what to replace to put it in.
FAULTS = {
    "a refused answer is not given the worst": (1, failure, "ungraded", _takes_nothing_worse_than_zero),
    "an oversize response is invalid": (1, Selection, "_within_limits", Selection._rollout),
    "a failed penalty part takes nothing away": (
        1,
        failure,
        "reward_range",
        lambda *a: replace(reward_range(*a), highest=0),
    ),
    "a hang until the deadline earns the mean": (1, RecentCalls, "blame", lambda *_: Blame.NONE),
    "one refused member ties its group": (2, Ranking, "_by_size", lambda _: []),
    "a check's outage is blamed on rollouts": (2, CheckHealth, "_probe", _passes),
    "a retry finds its group gone": (3, Groups, "_came_before", lambda *_: None),
    "a duplicate takes a member's place": (3, Member, "identity", property(lambda member: member)),
    "each replica gathers its own part of a group": (3, Tables, "owner", _is_itself),
    "a group with two judges does not say so": (4, Pipeline, "_note_way", lambda *_: None),
    "the output limit is not reserved": (5, Dialect, "output_limit", lambda *_: 0),
    "a priming call is not reserved": (5, PrimingBackend, "most_to_prime", lambda *_: Tokens()),
    "a call that timed out is free": (5, Usage, "presume", lambda *_: None),
    "parts crash the lane without penalties": (
        6,
        Selection,
        "adjusted",
        lambda self, profile: profile if self.penalties else _cached_by_hash(profile),
    ),
}
# Where the search is known to find a rare one. If the scenarios change, it only takes longer.
FIRST_SEEDS = {
    "parts crash the lane without penalties": 12,
    "each replica gathers its own part of a group": 20,
    "a group with two judges does not say so": 22,
    "a failed penalty part takes nothing away": 33,
    "a hang until the deadline earns the mean": 60,
    "the output limit is not reserved": 89,
    "a priming call is not reserved": 192,
    "a check's outage is blamed on rollouts": 202,
    "a call that timed out is free": 222,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_finds_a_fault_that_is_put_back(fault, monkeypatch):
    law, *replaced = FAULTS[fault]
    monkeypatch.setattr(*replaced)
    with pytest.raises(Violation) as found:
        for seed in (FIRST_SEEDS.get(fault, 0), *range(600)):
            run(seed)
    assert found.value.law == law and f"tests.simulation {seed} " in found.value.__notes__[0]
