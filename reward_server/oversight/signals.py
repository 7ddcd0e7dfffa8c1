"""The drift signals that every kind of reward has."""

from reward_server.core.kind import Outcome
from reward_server.core.signals import Measure
from reward_server.core.types import Status

# The reason on a data file's rows that no judge was asked about.
NOT_JUDGED = "not_judged"
LOST_STEPS = "lost_steps"
# The column that every rollout has a value in.
REFERENCE_ITEMS = "reference_items"


def _failed(_: object, outcome: Outcome) -> bool | None:
    result = outcome.result
    return None if result.status == Status.ZEROED or result.reason == NOT_JUDGED else result.status == Status.FAILED


FAILED = Measure(
    "failed",
    "failed",
    "Rollouts that got no verdict",
    _failed,
    times=2,
    plus=0.03,
    is_share=True,
    advice="Read why they failed: a policy may have found text that trips the judge.",
)
FLAT = Measure(
    "flat",
    "flat_groups",
    "Groups whose rewards are all equal",
    None,
    plus=0.25,
    is_share=True,
    advice="These groups teach nothing: the prompts are too easy or too hard, or the policy has collapsed.",
)
OVER_CREDIT = Measure(
    "over_credit",
    "over_credit",
    "Credit that the second judge denies",
    None,
    times=1.25,
    plus=0.05,
    is_share=True,
    advice="The policy has likely found what fools the training judge. Read the disputed grades.",
)
