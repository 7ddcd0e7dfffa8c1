"""What is sent to a chat API: the parameters that it accepts, the verdict's schema, and the limit on its output."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import urlsplit

from reward_server.core.schemas import Schema, read_number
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
Exactness = Literal["ordered", "counted", "plain"]
LOOSER: dict[Exactness, Exactness] = {"ordered": "counted", "counted": "plain"}
# So that a small model cannot spend its tokens on one reason.
_MAX_TEXT_CHARS = 400
# The first wave of calls is sent before any has ended. A limit costs nothing unless it is used, and waiting would.
FIRST_LIMIT = 8000
_FIRST_VERDICTS, _RECENT_VERDICTS = 16, 256
_HIGHEST_LIMIT = 32_000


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


def exactness_for(address: str) -> Exactness:
    """OpenAI's strict mode has no `prefixItems`, and Anthropic's has no array sizes. Others say so if they differ."""
    host = urlsplit(address).hostname or ""
    if host.endswith("anthropic.com"):
        return "plain"
    return "counted" if host.endswith(("openai.com", "azure.com", "openrouter.ai")) else "ordered"


def fitted(schema: Any, exactness: Exactness) -> Any:
    """Questions give the counted form. In the ordered one, each id has its own row, so none can come twice."""
    if not isinstance(schema, dict):
        return schema
    own = {key: fitted(value, exactness) for key, value in schema.items()}
    if exactness == "plain":
        return {key: value for key, value in own.items() if key not in ("minItems", "maxItems")}
    if exactness == "ordered" and own == {"type": "string"}:
        return own | {"maxLength": _MAX_TEXT_CHARS}
    if exactness == "ordered" and own.get("minItems"):
        row = own.pop("items")
        name, ids = next(iter(row["properties"].items()))
        fixed_ids = ({name: ids | {"enum": [one]}} for one in ids["enum"])
        own["prefixItems"] = [row | {"properties": row["properties"] | fixed} for fixed in fixed_ids]
    return own


class RecentNeed:
    """The output tokens that one address's recent verdicts took. With a `stated` limit, it starts from that."""

    def __init__(self, stated: bool) -> None:
        self._stated = stated
        self._needs: deque[int] = deque(maxlen=_RECENT_VERDICTS)
        # Twice the most that was needed.
        self.limit = 0 if stated else FIRST_LIMIT

    def learn(self, written: int, too_few: int) -> None:
        """Takes a verdict's tokens, and the highest limit that cut it off, if one did."""
        self._needs.append(max(written, too_few) if too_few or not self._stated else 0)
        first = FIRST_LIMIT if len(self._needs) < _FIRST_VERDICTS and not self._stated else 0
        self.limit = max(first, min(_HIGHEST_LIMIT, 2 * max(self._needs)))


class Dialogue:
    """One question's output limit and its note to the judge, over its attempts. `least` is the lowest limit to try."""

    def __init__(self, least: int) -> None:
        self.least = self._wanted = least
        self.too_few = 0
        self._most = math.inf
        # The limit that a budget has reserved for the next attempt.
        self.reserved_limit = 0
        self.correction, self._corrections = "", 0
        # By the number of shortenings, the tokens that the judge read when it was sent no correction.
        self.read_at_first: dict[int, int] = {}

    def next(self, need: RecentNeed | None = None) -> int:
        """The limit for the next attempt. Without the `need` of others, it has no room to spare."""
        return int(max(self.least, min(self._most, max(self._wanted, need.limit if need else 0))))

    def cut_off(self, limit: int, has_begun: bool) -> None:
        """The reply reached this limit. If its verdict had not begun, far more thinking may be to come."""
        highest = max(_HIGHEST_LIMIT, limit)
        self.too_few, self.least = limit, min(highest, limit * 3 // 2)
        self._wanted = min(highest, limit * (2 if has_begun else 4))

    def correct(self, problem: Exception) -> None:
        """At temperature 0 the same text would bring the same reply. A further message could push the data out."""
        self._corrections += 1
        note = f"Reply {self._corrections} was unusable: {problem}. Give the whole verdict as one json object, briefly."
        self.correction = f"\n\n{note}"

    def lower(self, limit: int) -> bool:
        """The input and this limit overflowed the context. Says whether a lower one can be tried."""
        self._most = limit // 2
        return limit > self.least
