"""The drift signals of every kind of reward, and what to do about each."""

from reward_server.core.kind import Measure
from reward_server.core.types import Status
from reward_server.rewards import KINDS

# The reason on a data file's rows that no judge was asked about.
NOT_JUDGED = "not_judged"

_OF_ANY_KIND = (
    Measure(
        "failed",
        "failed",
        "Rollouts that got no verdict",
        lambda _, o: (
            None
            if o.result.status == Status.ZEROED or o.result.reason == NOT_JUDGED
            else o.result.status == Status.FAILED
        ),
        times=2,
        plus=0.03,
        is_share=True,
    ),
    Measure("flat", "flat_groups", "Groups whose rewards are all equal", None, plus=0.25, is_share=True),
)


def measures_of(task: str) -> tuple[Measure, ...]:
    """The kind's own, and those that all have."""
    return (*KINDS[task].measures, *_OF_ANY_KIND)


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
}
