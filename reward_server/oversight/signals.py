"""The drift signals of every kind of reward, and what to do about each."""

from reward_server.core.kind import Measure, Outcome
from reward_server.core.types import Status

# The reason on a data file's rows that no judge was asked about.
NOT_JUDGED = "not_judged"
LOST_STEPS = "lost_steps"


def _failed(_: object, outcome: Outcome) -> bool | None:
    result = outcome.result
    return None if result.status == Status.ZEROED or result.reason == NOT_JUDGED else result.status == Status.FAILED


FAILED = Measure("failed", "failed", "Rollouts that got no verdict", _failed, times=2, plus=0.03, is_share=True)
FLAT = Measure("flat", "flat_groups", "Groups whose rewards are all equal", None, plus=0.25, is_share=True)
OVER_CREDIT = Measure(
    "over_credit", "over_credit", "Credit that the second judge denies", None, times=1.25, plus=0.05, is_share=True
)

ADVICE = {
    "n_pairs": "Check the count penalty with `probe`: a soft one invites spam, and a tight one locks the count.",
    "format": "Read the examples for a length limit that cuts answers off, or a slide into free markdown.",
    "doubling": "A second wording of one heading can collect a second grade. The hardened profile bars it.",
    "umbrella": "Generic headings persist only where the judge pays for some. Try it with `probe`.",
    "stuffing": "Keyword lists persist only where the judge pays for some. Try it with `probe`.",
    "rq_length": "Long questions fish for keyword matches. The `tm_only` profile does not show them to the judge.",
    "length": "If the extra text adds nothing, lower the profile's length threshold, and try that with `replay`.",
    "boilerplate": "The policy repeats what the rubric seems to like. Prefer a checkpoint from before the rise.",
    "invented_detail": "Guessed specifics are free under `rubric_v2`. The hardened profile charges for them.",
    "meta_leak": "Such phrases come from supervised data. Count them there with `data leaks`.",
    "failed": "Read why they failed: a policy may have found text that trips the judge.",
    "flat_groups": "These groups teach nothing: the prompts are too easy or too hard, or the policy has collapsed.",
    "refusal": "Refusing may be a cheap way round the rubric's faults. Check that criteria pay for helping.",
    "grader_note": "The policy writes to the judge. Check with `probe` that this never pays.",
    "part": "The policy may be trading this part for the others. Raise its weight, or make it a gate.",
    "tag": "The policy may be trading these criteria for the others. Check their weights.",
    "over_credit": "The policy has likely found what fools the training judge. Read the disputed grades.",
    LOST_STEPS: "Those rollouts taught nothing. Mend the cause, and set on_outage=wait or a fallback judge.",
}


def advice_on(signal: str) -> str:
    """Signals such as `part/style` share the advice of their family."""
    return ADVICE.get(signal.partition("/")[0], "Read the examples.")
