"""An HTTP reply from the judge, read into a completion or a fault."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from reward_server.core.faults import Fault, Kind
from reward_server.core.fields import well_formed
from reward_server.judges.client.provider_errors import classify
from reward_server.judges.client.usage import Tokens
from reward_server.judges.client.verdicts import only_object

# Gemini adds its own cause, as in "content_filter: PROHIBITED_CONTENT".
_FILTERED = ("content_filter", "refusal", "safety", "prohibited_content", "sensitive")
# OpenAI says this in a 400 when the thinking has used up the limit.
_NEEDS_TOKENS = "try again with higher max_"
_ABORTED = ("error", "aborted", "abort", "insufficient_system_resource")


class Completion(NamedTuple):
    """What the judge said. `cut_off` means that it reached the token limit."""

    content: str
    model: str
    cut_off: bool
    tokens: Tokens = Tokens()


def parse_body(raw: bytes) -> Any:
    """The JSON in a reply, or else its text."""
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return raw[:4000].decode(errors="replace").strip()


def read_completion(status: int, headers: Mapping[str, str], body: Any, sent: str = "") -> Completion:
    """Raises Fault. `sent` is the data, which an error may echo."""
    if not 200 <= status < 300:
        fault = classify(status, headers, body, sent)
        if _NEEDS_TOKENS in fault.provider_text.lower() and _NEEDS_TOKENS not in sent.lower():
            return Completion("", "", cut_off=True)
        raise fault
    choices = body.get("choices") if isinstance(body, dict) else None
    if not isinstance(choices, list) or not choices or not isinstance(choice := choices[0], dict) or body.get("error"):
        # Text that is no JSON may be a torn completion, whose words say nothing about the account.
        raise classify(200, headers, None if isinstance(body, str) else body, sent)
    if choice.get("error"):
        raise classify(200, headers, choice, sent)
    message = choice["message"] if isinstance(choice.get("message"), dict) else {}
    finish, content = str(choice.get("finish_reason")).lower(), message.get("content")
    if isinstance(content, list):
        content = "".join(
            part["text"]
            for part in content
            if isinstance(part, dict)
            and type(part.get("text")) is str
            and part.get("type") not in ("thinking", "reasoning")
        )
    content = content.strip() if isinstance(content, str) else ""
    if finish.startswith(_FILTERED) or (message.get("refusal") and not content):
        raise Fault(Kind.REFUSED)
    cut_off = finish in ("length", "max_tokens")
    thinking = message.get("reasoning_content") or message.get("reasoning")
    # A server's reasoning parser takes all for thinking where the model does not think.
    if finish == "stop" and not content and isinstance(thinking, str) and only_object(thinking):
        content = thinking.strip()
    if finish in _ABORTED or not (content or cut_off):
        raise Fault(Kind.INCOMPLETE)
    model = body.get("model")
    return Completion(well_formed(content), well_formed(model[:200]) if isinstance(model, str) else "", cut_off)
