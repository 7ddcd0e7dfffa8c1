"""The call that tests whether the judge works. It has a usual size, as a tiny one can succeed on an empty account."""

from reward_server.core.types import Task
from reward_server.judges.client.completions import Completion
from reward_server.judges.client.endpoint import Endpoint
from reward_server.judges.client.exchange import MIN_OUTPUT_TOKENS
from reward_server.judges.faults import JudgeFault, Kind

_SENTENCE = "This text gives the call the length of a paper, and there is nothing in it to grade. "
_USUAL_CHARS = 21_000
_REQUEST = 'This is a health check. Reply with the json object {"focuses": [], "umbrella": []} and nothing else.'


async def probe(endpoint: Endpoint) -> Completion:
    """Raises JudgeFault unless the judge completes the call."""
    chars = _USUAL_CHARS
    while True:
        filler = f"<paper_context>{_SENTENCE * (chars // len(_SENTENCE))}</paper_context>"
        messages = [{"role": "system", "content": _REQUEST}, {"role": "user", "content": filler}]
        try:
            return await endpoint.complete(Task.FOCUSES, messages, MIN_OUTPUT_TOKENS)
        except JudgeFault as fault:
            if fault.kind is Kind.OVERFLOW and chars:
                chars //= 4
            elif fault.kind is not Kind.ADAPTED:
                raise
