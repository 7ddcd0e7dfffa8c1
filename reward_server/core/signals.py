"""The drift signals that several kinds of reward share."""

from reward_server.core.kind import Measure
from reward_server.core.meta_leaks import find_leaks

BROKEN_FORMAT = Measure(
    "broken", "format", "Answers that break the format", lambda answer, _: bool(answer.flaw), plus=0.1, is_share=True
)
RESPONSE_TOKENS = Measure(
    "response_tokens", "length", "Tokens per response, with thinking", lambda answer, _: answer.total_tokens, 2, 200
)
LEAKS = Measure(
    "leaks",
    "meta_leak",
    "Responses that speak of a reference",
    lambda _, outcome: bool(outcome.case and find_leaks(outcome.case.rollout.response)),
    times=1.5,
    plus=0.02,
    is_share=True,
)
