"""The request's parameters, adapted once to each one that a provider refuses."""

import logging
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from reward_server.core.questions import Schema, read_number
from reward_server.judges.client.schemas import LOOSER, exactness_for, fitted
from reward_server.judges.options import JudgeOptions

log = logging.getLogger(__name__)
_PLAINER_FORMAT = {"json_schema": "json_object", "json_object": "none"}
_DROPPED = ("thinking", "temperature", "reasoning")
_FORMAT_WORDS = ("response_format", "json_schema", "json_object", "response_schema", "responseschema")
_SCHEMA_WORDS = ("schema", "prefixitems", "minitems", "maxitems", "maxlength", "grammar")
_TOKEN_KEYS = ("max_tokens", "max_completion_tokens")
_LIMIT_KEYS = (*_TOKEN_KEYS, "max_output_tokens", "max_new_tokens")
# What is reserved where the extra body takes the limit away.
_UNLIMITED_TOKENS = 65_536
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


def later_defaults(options: JudgeOptions, address: str) -> dict[str, Any]:
    """Parameters that the first release did not send. They are part of the cache key, as they change verdicts."""
    is_openrouter = (urlsplit(address).hostname or "").endswith("openrouter.ai")
    return {"reasoning": {"enabled": False}} if is_openrouter and "deepseek" in options.model.lower() else {}


class Dialect:
    """What one address accepts."""

    def __init__(self, options: JudgeOptions, address: str) -> None:
        self._extra = options.extra_body
        self._format: str = options.response_format
        self._exactness = exactness_for(address)
        self._token_key = "max_tokens"
        self._token_cap: int | None = None
        # DeepSeek thinks by default, which ignores the temperature and eats the token limit.
        no_thinking = later_defaults(options, address)
        if not no_thinking and "deepseek" in f"{urlsplit(address).hostname} {options.model}".lower():
            no_thinking = {"thinking": {"type": "disabled"}}
        self._fixed: dict[str, Any] = {"model": options.model, "temperature": 0}
        self._fixed |= {key: value for key, value in no_thinking.items() if key == "thinking" or key not in self._extra}

    def named_in(self, complaint: str) -> list[str]:
        """The words in a complaint that could make calls adapt."""
        return [word for word in (*_DROPPED, *_FORMAT_WORDS, *_SCHEMA_WORDS, *_TOKEN_KEYS) if word in complaint.lower()]

    def parameters(self, schema: Callable[[], Schema], max_tokens: int) -> dict[str, Any]:
        """All of a call's body but its messages."""
        parameters = self._fixed | {self._token_key: min(max_tokens, self._token_cap or max_tokens)}
        if self._format == "json_schema":
            named = {"name": "verdict", "strict": True, "schema": fitted(schema(), self._exactness)}
            parameters["response_format"] = {"type": "json_schema", "json_schema": named}
        elif self._format == "json_object":
            parameters["response_format"] = {"type": "json_object"}
        return _merged(parameters, self._extra)

    def output_limit(self, parameters: dict[str, Any]) -> int:
        """The most output tokens that these parameters allow, whoever set them."""
        limits = [int(limit) for key in _LIMIT_KEYS if (limit := read_number(parameters.get(key)) or 0) > 0]
        return max(limits, default=_UNLIMITED_TOKENS) * max(1, int(read_number(parameters.get("n")) or 1))

    def adapt(self, complaint: str, sent: dict[str, Any]) -> None:
        """Changes the first parameter that the complaint names. What the user set in the extra body stays."""
        complaint = complaint.lower()
        ours = set(sent) - set(self._extra)
        if "max_tokens" in ours and _MAX_TOKENS_REFUSED.search(complaint):
            self._token_key, change = "max_completion_tokens", "max_completion_tokens in place of max_tokens"
        elif refused := [key for key in _DROPPED if key in ours and key in complaint]:
            del self._fixed[refused[0]]
            change = f"no {refused[0]}"
        elif "response_format" in ours and self._can_loosen(complaint, sent):
            self._exactness = LOOSER[self._exactness]
            change = "a simpler schema"
        elif "response_format" in ours and any(w in complaint for w in _FORMAT_WORDS):
            self._format = _PLAINER_FORMAT[self._format]
            change = f"the response format {self._format}"
        elif self._token_key in ours and self._token_key in complaint and sent[self._token_key] > _SMALLEST_TOKEN_CAP:
            self._token_cap = sent[self._token_key] * 2 // 3
            change = f"a token limit of at most {self._token_cap}"
        else:
            return
        log.warning("The judge refused a parameter, so calls now have %s.", change)

    def _can_loosen(self, complaint: str, sent: dict[str, Any]) -> bool:
        is_exact = self._exactness in LOOSER and "maxItems" in str(sent["response_format"])
        return is_exact and any(word in complaint for word in _SCHEMA_WORDS)
