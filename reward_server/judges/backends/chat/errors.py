"""What providers' errors mean. Several rows come from users' reports, and shapes change: add a row for a new one."""

import contextlib
import email.utils
import json
import re
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from reward_server.core.faults import Fault, FaultKind

LOW_BALANCE_HINT = "based on your remaining balance"
_MAX_FIELD_CHARS = 4000
_MAX_DELAY_SECONDS = 3600.0


class Rule(NamedTuple):
    """A pattern that gives an error away. It applies under any status, unless `statuses` are listed.

    `field` is `message`, `limit_source`, or `code`, which stands for an error's type, code and status alike.
    """

    kind: FaultKind
    field: str
    pattern: str
    statuses: tuple[int, ...] = ()


_throttled, _out_of_funds = partial(Rule, FaultKind.THROTTLED), partial(Rule, FaultKind.OUT_OF_FUNDS)
_overflow, _refused = partial(Rule, FaultKind.OVERFLOW), partial(Rule, FaultKind.REFUSED)
_rejected = partial(Rule, FaultKind.REJECTED)
_CLIENT_ERRORS = (200, 400, 403, 413, 422)
_OVERLOADED = r"overload|queue is full|\bbusy\b|high demand|over capacity|at capacity|too many (pending )?requests|繁忙"
_EMPTY_ACCOUNT = (
    "enforced_spend_limit_reached",  # Anthropic
    "budget_exceeded",  # LiteLLM
    "arrearage",  # DashScope
    r"allocationquota\.freetieronly",  # DashScope
    "exceeded_current_quota_error",  # Moonshot
)
_TOO_LONG = (
    r"maximum context length|context[ _](length|size|window)|(prompt|input) is too long|range of input length"
    r"|input token count.{0,40}exceeds|exceeded model token limit|maximum model length"
    r"|exceeds the maximum allowed length"
)
# The first rule that fits decides, so the look-alikes come first. A message fits under any status, since proxies such
# as LiteLLM pass on an upstream's words under a status of their own.
RULES = (
    _throttled("message", LOW_BALANCE_HINT),  # DeepSeek
    _overflow("message", r"request too large for", (429,)),  # OpenAI: over the per-minute tokens by itself
    _throttled("code", r"\b(rate_limit_exceeded|rate_limit_reached_error)\b", (429,)),  # OpenAI, Moonshot
    _throttled("limit_source", r"^openrouter_in_flight_budget$"),
    _throttled("message", r"#token-limit"),  # DashScope
    _out_of_funds("message", r"insufficient balance"),  # DeepSeek
    _out_of_funds("code", r"\binsufficient_quota\b"),  # OpenAI; Gemini's quota has the same message only
    _out_of_funds("message", r"insufficient_quota|openaiexception\W+you exceeded your current quota"),
    _out_of_funds("limit_source", r"_(budget|limit)$", (403,)),  # OpenRouter
    _out_of_funds("message", r"insufficient credits"),  # OpenRouter
    _out_of_funds("message", r"credit balance is too low|api usage limits"),  # Anthropic
    _out_of_funds("message", r"prepayment credits are depleted"),  # Gemini
    _out_of_funds("message", r"crossed budget|budget has been exceeded"),  # LiteLLM
    _out_of_funds("message", r"account balance is insufficient"),  # SiliconFlow
    _out_of_funds("message", r"余额不足|欠费|额度不足|额度已用[尽完]|余额已用[尽完]|无可用资源包|请充值"),
    _out_of_funds("code", r"\b1113\b", (429,)),  # Zhipu
    *(_out_of_funds(field, rf"\b{code}\b") for field in ("code", "message") for code in _EMPTY_ACCOUNT),
    # After the rules on funds, as a proxy may give an empty account one of these statuses.
    _throttled("message", _OVERLOADED, (200, 503, 529)),  # Anthropic, Gemini, DeepSeek, SGLang, Ollama
    _throttled("code", r"\b(overloaded_error|server_is_overloaded|slow_down)\b"),
    _rejected("code", r"\b(model_not_found|invalid_api_key)\b", (400, 403, 422)),
    _rejected("message", r"model not exist|not a valid model|invalid model name|api key not valid", (400,)),
    _overflow("code", r"context_length_exceeded|exceed_context_size|context_window_exceeded"),
    _overflow("message", _TOO_LONG, _CLIENT_ERRORS),
    _refused("code", r"content_filter|content_policy|data_?inspection_?failed|invalid_prompt"),
    _refused("message", r"content exists risk|content (management )?policy|flagged|敏感内容", _CLIENT_ERRORS),
)
_BY_STATUS = {
    **dict.fromkeys((408, 409), FaultKind.SERVER_ERROR),
    **dict.fromkeys((401, 404, 405), FaultKind.REJECTED),
    **dict.fromkeys((429, 529), FaultKind.THROTTLED),
    402: FaultKind.OUT_OF_FUNDS,
    413: FaultKind.OVERFLOW,
}
_BY_HUNDRED = {3: FaultKind.REJECTED, 4: FaultKind.BAD_REQUEST}


def classify(status: int, headers: Mapping[str, str], body: Any, sent: str = "") -> Fault:
    """The fault behind an error reply. `sent` is the question, whose words prove nothing when an error echoes them."""
    error = _error_object(body)
    fields = _fields(error)
    if status == 200 and str(error.get("code")) in ("402", "429"):
        status = int(error["code"])
    kind = _BY_STATUS.get(status) or _BY_HUNDRED.get(status // 100, FaultKind.SERVER_ERROR)
    for rule in RULES:
        found = re.search(rule.pattern, fields[rule.field].lower())
        echoed = (
            found
            and rule.field == "message"
            and rule.kind is not FaultKind.OVERFLOW
            and not (rule.kind is FaultKind.THROTTLED and status == 503)
            and found[0] in " ".join(sent.lower().split())
        )
        if found and not echoed and status in (rule.statuses or (status,)):
            kind = rule.kind
            break
    text = " ".join(filter(None, (fields["message"], fields["param"])))
    return Fault(kind, f"HTTP {status}", text, _retry_after(headers, error))


def _error_object(body: Any) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict):
        return {"message": body}
    error = body.get("error") or body.get("detail")
    if isinstance(error, dict):
        return error
    return body | {"message": " ".join(str(part) for part in (error, body.get("message")) if part)}


def _fields(error: dict[str, Any]) -> dict[str, str]:
    def text(*values: Any) -> str:
        return " ".join(value[:_MAX_FIELD_CHARS] for value in values if isinstance(value, str))

    def inner(outer: str, key: str) -> Any:
        return error[outer].get(key) if isinstance(error.get(outer), dict) else None

    # OpenRouter passes on its upstream's own error here.
    raw = inner("metadata", "raw")
    upstream = raw if raw is None or isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)
    return {
        "message": text(error.get("message"), upstream),
        "code": text(error.get("type"), error.get("code"), error.get("status"), inner("details", "error_code")),
        "limit_source": text(inner("metadata", "limit_source")),
        "param": text(error.get("param")),
    }


def _retry_after(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    details = error["details"] if type(error.get("details")) is list else []
    delays = [detail["retryDelay"] for detail in details if isinstance(detail, dict) and "retryDelay" in detail]
    readers = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()),
        lambda: float(str(delays[0]).removesuffix("s")),
    )
    for read in readers:
        with contextlib.suppress(LookupError, ValueError, TypeError, OverflowError):
            if (seconds := read()) >= 0:  # type: ignore[no-untyped-call]
                return min(seconds, _MAX_DELAY_SECONDS)
    return None
