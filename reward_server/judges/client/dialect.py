"""The request's parameters, adapted once to each one that a provider refuses."""

import logging
import re
from typing import Any
from urllib.parse import urlsplit

from reward_server.core.types import Task
from reward_server.judges.client.exchange import SCHEMAS
from reward_server.judges.options import JudgeSettings

log = logging.getLogger(__name__)
_PLAINER_FORMAT = {"json_schema": "json_object", "json_object": "none"}
_SMALLEST_TOKEN_CAP = 512
_MAX_TOKENS_REFUSED = re.compile(
    r"max_completion_tokens|(unsupported|unknown|unrecognized)\D{0,40}max_tokens|max_tokens\W{0,3}is not supported"
)


def _merged(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict) and key != "response_format":
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged


class Dialect:
    def __init__(self, settings: JudgeSettings) -> None:
        self._extra = settings.judge_extra_body
        self._format: str = settings.judge_response_format
        self._token_key = "max_tokens"
        self._token_cap: int | None = None
        self._fixed: dict[str, Any] = {"model": settings.judge_model, "temperature": 0}
        # DeepSeek thinks by default, which ignores the temperature and eats the token limit.
        if "deepseek" in f"{urlsplit(settings.judge_api_base or '').hostname} {settings.judge_model}".lower():
            self._fixed["thinking"] = {"type": "disabled"}

    def parameters(self, task: Task, max_tokens: int) -> dict[str, Any]:
        parameters = self._fixed | {self._token_key: min(max_tokens, self._token_cap or max_tokens)}
        if self._format == "json_schema":
            schema = {"name": "verdict", "strict": True, "schema": SCHEMAS[task]}
            parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif self._format == "json_object":
            parameters["response_format"] = {"type": "json_object"}
        return _merged(parameters, self._extra)

    def adapt(self, complaint: str, sent: dict[str, Any]) -> None:
        """Changes the first parameter that the complaint names. What the user set in the extra body stays."""
        complaint = complaint.lower()
        ours = set(sent) - set(self._extra)
        if "max_tokens" in ours and _MAX_TOKENS_REFUSED.search(complaint):
            self._token_key, change = "max_completion_tokens", "max_completion_tokens in place of max_tokens"
        elif refused := [key for key in ("thinking", "temperature") if key in ours and key in complaint]:
            del self._fixed[refused[0]]
            change = f"no {refused[0]}"
        elif "response_format" in ours and any(
            w in complaint for w in ("response_format", "json_schema", "json_object")
        ):
            self._format = _PLAINER_FORMAT[self._format]
            change = f"the response format {self._format}"
        elif self._token_key in ours and self._token_key in complaint and sent[self._token_key] > _SMALLEST_TOKEN_CAP:
            self._token_cap = sent[self._token_key] * 2 // 3
            change = f"a token limit of at most {self._token_cap}"
        else:
            return
        log.warning("The judge refused a parameter, so calls now have %s.", change)
