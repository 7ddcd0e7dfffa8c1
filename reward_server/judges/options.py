"""A judge's settings. Those of the judge named `default` are also the JUDGE_* variables."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from reward_server.common.options import Amount, Positive, Seconds, SettingsGroup
from reward_server.common.urls import HttpUrl
from reward_server.core.profile import Api

DEFAULT, EMBEDDED = "default", "embedded"
# The judge that runs programs. With its space, it is a name that no config file can have given to another.
SANDBOX = "code sandbox"


def _json_object(value: Any) -> Any:
    try:
        body = json.loads(value) if isinstance(value, str) else value
        json.dumps(body, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise ValueError('give a JSON object such as {"top_p": 1}, in single quotes if a shell reads it')
    if "messages" in body or body.get("stream"):
        raise ValueError("`messages` and `stream` are the server's to set; remove them")
    return body


OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class JudgeKeys(SettingsGroup):
    """What both a variable and a table in the config file can set."""

    api_base: Annotated[tuple[HttpUrl, ...], OneOrMore] = ()
    model: str = ""
    max_concurrent: Positive = 512
    request_timeout: Seconds = 120.0
    max_retries: Annotated[int, Field(ge=0)] = 5
    validation_retries: Annotated[int, Field(ge=0)] = 2
    max_output_tokens: Positive | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(_json_object)] = Field(default_factory=dict)
    response_format: Annotated[Literal["json_schema", "json_object", "none"], AnyCase] = "json_object"
    hedge: Annotated[float, Field(ge=0, le=1)] = 0.05
    detect_cut_prompts: bool = True
    pooling: Annotated[Literal["rollout", "group"], AnyCase] = "rollout"
    pooling_window: Seconds = 0.1
    prime_cache: bool = False
    prime_pause: Amount = 0.0
    probe_interval: Seconds = 30.0
    unavailable_after: Seconds = 60.0
    balance_url: HttpUrl | None = None
    balance_low: Amount = 5.0
    price_input: Amount = 0.0
    price_cached_input: Amount | None = None
    price_output: Amount = 0.0
    cache_namespace: str = ""
    cache_ttl: Annotated[float, Field(gt=0, le=1e9)] = 30 * 86_400.0
    cache_memory_bytes: Positive = 64 << 20


class JudgeTable(JudgeKeys):
    """A judge in the config file. `api_key_env` names the variables that hold its keys."""

    api: Literal["chat", "classify"] = "chat"
    api_key_env: Annotated[tuple[str, ...], OneOrMore] = ()
    fallback: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, table: Any) -> Any:
        if isinstance(table, dict) and "api_key" in table:
            raise ValueError("keys are never written here; put it in a variable, and name that as `api_key_env`")
        return table


class JudgeOptions(JudgeKeys):
    """One judge, with its keys looked up. With no address it is the embedded one."""

    name: str = DEFAULT
    api: str = "chat"
    api_keys: tuple[str, ...] = Field(("",), repr=False)
    fallback: str | None = None
    priced: bool = False
    # Whether only the second opinion asks it, so that its outages cost no reward.
    advises: bool = False

    @property
    def is_sandbox(self) -> bool:
        return self.api == Api.SANDBOX

    @property
    def primes(self) -> bool:
        return self.prime_cache and self.api == Api.CHAT and bool(self.api_base)

    @property
    def subject(self) -> str:
        """What its alerts name it by. A user with one judge never meets the name."""
        return "" if self.name == DEFAULT else self.name
