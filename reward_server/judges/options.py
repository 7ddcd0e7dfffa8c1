"""The judge's settings."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from reward_server.common.options import Amount, Key, Positive, Seconds, SettingsGroup
from reward_server.common.urls import HttpUrl

Pooling = Literal["rollout", "group"]
ResponseFormat = Literal["json_schema", "json_object", "none"]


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


def _check_redis(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("give a URL such as redis://127.0.0.1:6379/0, with any password percent-encoded")
    return url


class JudgeSettings(SettingsGroup):
    judge_api_base: HttpUrl | None = None
    judge_api_key: Key = ""
    judge_model: str = ""
    judge_max_concurrent: Positive = 512
    judge_request_timeout: Seconds = 120.0
    judge_max_retries: Annotated[int, Field(ge=0)] = 5
    judge_validation_retries: Annotated[int, Field(ge=0)] = 2
    judge_max_output_tokens: Positive | None = None
    judge_extra_body: Annotated[dict[str, Any], BeforeValidator(_json_object)] = Field(default_factory=dict)
    judge_response_format: ResponseFormat = "json_object"
    judge_pooling: Pooling = "rollout"
    judge_pooling_window: Seconds = 0.1
    judge_probe_interval: Seconds = 30.0
    judge_unavailable_after: Seconds = 60.0
    judge_balance_url: HttpUrl | None = None
    judge_balance_low: Amount = 5.0
    judge_price_input: Amount = 0.0
    judge_price_cached_input: Amount | None = None
    judge_price_output: Amount = 0.0
    judge_cache_namespace: str = ""
    judge_cache_ttl: Annotated[float, Field(gt=0, le=1e9)] = 30 * 86_400.0
    judge_cache_memory_bytes: Positive = 64 << 20
    redis_url: Annotated[str, AfterValidator(_check_redis)] | None = None
    reward_cache_file: Path | None = None
