"""What is measured on each rollout to follow its run. The journal keeps it, as parsing every answer again is slow."""

from typing import Any

from reward_server import rewards
from reward_server.core.faults import FaultKind
from reward_server.core.kind import ScoredRollout
from reward_server.core.signals import DriftSignal, Meaning, share
from reward_server.core.types import EARNED, Status, prompt_name

# The reason on a data file's rows that no judge was asked about.
NOT_JUDGED = "not_judged"
REFERENCE_ITEMS, UNPENALISED, TERM = "reference_items", "unpenalised", "term:"
KEPT_CHARS = 20_000

_FALLEN = "Read the late answers. If the prompts have not become harder, training has made the policy worse."
_TRIPPING = "Read why they failed: a policy may have found text that trips the judge."
_HANGING = "Either the judge is slow or unsteady, or these texts make it so. Read them, and the log."
REWARD = DriftSignal(
    "reward", "reward", "Mean reward", None, advice=_FALLEN, falls=True, means=Meaning.DEGRADED, is_graded=True
)
FAILED = share("failed", "failed", "Rollouts that fail by their own text", None, 2, 0.03, _TRIPPING, is_graded=True)
UNANSWERED = share(
    "unanswered", "unanswered", "Rollouts that the judge alone left out", None, 2, 0.03, _HANGING, means=Meaning.CHANGED
)
# The judge has read the text, and given no verdict on it. A timeout or an error may as well be the judge's own.
_READ = (FaultKind.REFUSED, FaultKind.OVERFLOW, FaultKind.UNUSABLE, FaultKind.BAD_REQUEST)


def observed(outcome: ScoredRollout) -> list[tuple[DriftSignal, float | None]]:
    """An outcome's value for each of its drift signals."""
    assert outcome.case
    result, failure = outcome.result, outcome.failure
    is_asked = result.status != Status.ZEROED and result.reason != NOT_JUDGED
    is_texts = not result.reason.startswith("judge_") or result.reason.endswith(_READ)
    # Format 1 does not say whose fault a failure was.
    is_blamed = result.status == Status.FAILED and (failure.caused_by_input if failure else is_texts)
    return [
        (REWARD, result.reward if result.status in EARNED else None),
        *outcome.case.kind.tools.observe(outcome),
        (FAILED, is_blamed and is_texts if is_asked else None),
        (UNANSWERED, is_blamed and not is_texts if is_asked else None),
    ]


def measures_of(outcome: ScoredRollout) -> dict[str, Any]:
    """A record's `measures`, worked out once for the journal and the live alerts."""
    if not outcome.measures:
        outcome.measures.update(_measured(outcome))
    return outcome.measures


def clipped(text: str, most: int) -> str:
    """A text's start and its end, where stock phrases mostly stand."""
    return text if len(text) <= most else f"{text[: most // 2]}\n{text[1 - most // 2 :]}"


def _measured(outcome: ScoredRollout) -> dict[str, Any]:
    case, lead, result = outcome.case, rewards.as_lead(outcome).case, outcome.result
    assert case and lead
    values = {signal.name: value and round(float(value), 12) for signal, value in observed(outcome)}
    is_earned = result.status in EARNED
    penalties = {name: result.metrics.get(name, 0.0) for name in (*lead.kind.penalties, "length_penalty")}
    values |= {TERM + name: value if is_earned else None for name, value in penalties.items()}
    values[REFERENCE_ITEMS] = len(case.rollout.reference)
    if any(part.ramp_steps for part in case.profile.with_parts()):
        values[UNPENALISED] = result.reward + sum(penalties.values()) if is_earned else None
    text = lead.answer.text if lead.answer.tokens else ""
    start = case.rollout.response.rfind(text)
    return {
        "group": prompt_name(case.rollout),
        "answer": clipped(text, KEPT_CHARS) if start < 0 else [start, start + len(text)],
        "models": sorted({verdict.model for one in outcome.with_parts() for verdict in one.verdicts} - {""}),
        "values": values,
    }
