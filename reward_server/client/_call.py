"""One call's request, and what to do about each answer. It has no I/O, so both clients share it."""

import json
import logging
import os
import random
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, get_args
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from reward_server.client._types import JudgeOutageError, OnOutage, Reply, RewardServerError, read_reply

log = logging.getLogger("reward_server.client")
_DEFAULT_URL = "http://127.0.0.1:6013"
_ROUTES = ("reward", "get_reward", "get_reward_task1", "get_reward_task2")
_PASSING_STATUSES = (408, 502, 503, 504)
# Longer than any deadline that the server allows.
_TIMEOUT = httpx.Timeout(3660.0, connect=10.0, pool=None).as_dict()
_WARN_EVERY_SECONDS = 30.0
_warned_at: dict[str, float] = {}


def _warn(kind: str, message: str) -> None:
    """Sparingly, as a trainer may make hundreds of calls at once."""
    if time.monotonic() - _warned_at.get(kind, -_WARN_EVERY_SECONDS) >= _WARN_EVERY_SECONDS:
        _warned_at[kind] = time.monotonic()
        log.warning("reward-server: %s", message)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _plain(value: Any) -> Any:
    """NumPy's and pandas' values, without importing either."""
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return {name: value[name] for name in names} if not value.shape else list(value)
    if hasattr(value, "to_dict") and any(isinstance(key, str) for key in getattr(value, "index", ())):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)


def plain_rows(rollouts: Any, options: Mapping[str, Any]) -> str:
    """A request's body. The rollouts may be a data frame."""
    rows = rollouts.to_dict("records") if hasattr(rollouts, "iterrows") else list(rollouts)
    body = {name: value for name, value in options.items() if value is not None} | {"rollouts": rows}
    return json.dumps(body, default=_plain, skipkeys=True)


def warn_of(reply: Reply) -> None:
    """Logs the rewards that are not real."""
    if reply.status == "zeroed":
        _warn("zeroed", f"the judge is in an outage ({reply.reason}), so EVERY REWARD IS 0.")
    for status in ("invalid", "failed"):
        if hit := [result for result in reply.results if result.status == status]:
            _warn(status, f"{len(hit)} of {len(reply.results)} rollouts are {status}: {hit[0].detail}")


class Target:
    """Where calls go. An argument beats the URL's own parts, which beat the environment."""

    def __init__(self, url: str | None, api_key: str | None, on_outage: OnOutage | None, retry_s: float) -> None:
        parts = urlsplit(url or _variable("REWARD_SERVER_URL") or _DEFAULT_URL)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise RewardServerError(f"The reward server's URL must be whole, such as {_DEFAULT_URL}.")
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.is_local = parts.hostname in ("localhost", "::1") or parts.hostname.startswith("127.")
        self.is_secure = parts.scheme == "https"
        self.retry_s = retry_s
        query = dict(parse_qsl(parts.query))
        in_url = query.pop("on_outage", None)
        self.on_outage = (on_outage or in_url or _variable("REWARD_ON_OUTAGE")).lower() or None
        if self.on_outage not in (None, *get_args(OnOutage)):
            raise RewardServerError("on_outage, or REWARD_ON_OUTAGE, must be zero, wait or raise.")
        path = parts.path.rstrip("/")
        self.url = httpx.URL(
            self.origin + (path if path.rpartition("/")[2] in _ROUTES else f"{path}/reward"), params=query
        )
        key = api_key or unquote(parts.password or "") or _variable("REWARD_API_KEY")
        self.headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})


class Exchange:
    """One request, through its attempts."""

    def __init__(self, target: Target, rollouts: Iterable[Mapping[str, Any]], **options: Any) -> None:
        self._target = target
        rows: Any = rollouts if hasattr(rollouts, "iterrows") else list(rollouts)
        self._count = len(rows)
        options["on_outage"] = "zero" if target.on_outage == "raise" else target.on_outage
        content = plain_rows(rows, options)
        # By this key, the server knows a retry from a further member of a group.
        headers = target.headers | {"Idempotency-Key": uuid.uuid4().hex}
        self.request = httpx.Request(
            "POST", target.url, headers=headers, content=content, extensions={"timeout": _TIMEOUT}
        )
        self._failures = 0
        self._failing_since = self._sent_at = time.monotonic()

    def unreachable(self, problem: str) -> float:
        """The seconds to wait before the next attempt."""
        now = time.monotonic()
        # An attempt that was held for long did reach a server, so its end starts a new spell.
        if not self._failures or now - self._sent_at > 60:
            self._failures, self._failing_since = 0, now
        self._failures += 1
        where = f"{self._target.origin} ({problem})"
        if now - self._failing_since >= self._target.retry_s:
            raise RewardServerError(
                f"No rewards from {where} in {self._target.retry_s:g} s. Start the server, or mend REWARD_SERVER_URL."
            )
        _warn("unreachable", f"cannot reach {where}; trying again for up to {self._target.retry_s:g} s.")
        delay = min(2.0, 0.1 * 2.0 ** min(self._failures, 5)) * random.uniform(0.5, 1)
        self._sent_at = now + delay
        return delay

    def answered(self, response: httpx.Response) -> Reply | float:
        """The reply, or the seconds to wait before the next attempt."""
        # Ray Serve answers a bare 500 when a replica dies. The server's own 500 is JSON, and would only come again.
        is_from_proxy = "json" not in response.headers.get("content-type", "")
        if response.status_code in _PASSING_STATUSES or (response.status_code == 500 and is_from_proxy):
            return self.unreachable(f"HTTP {response.status_code}")
        if response.status_code != 200:
            raise RewardServerError(
                f"{self._target.origin} answered HTTP {response.status_code}: {response.text[:600]!r}"
            )
        try:
            reply = read_reply(response.json())
            if not len(reply.rewards) == len(reply.results) == self._count:
                raise ValueError
        except (ValueError, TypeError, KeyError):
            raise RewardServerError(
                f"{self._target.origin} did not answer as a reward server. Check the URL."
            ) from None
        self._failures = 0
        if reply.status == "zeroed":
            if self._target.on_outage == "raise":
                raise JudgeOutageError(f"The judge is in an outage ({reply.reason}), so there are no rewards.")
            if self._target.on_outage == "wait":
                _warn("waiting", f"the judge is in an outage ({reply.reason}); training waits until it is back.")
                return 0.5
        warn_of(reply)
        return reply
