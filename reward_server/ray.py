"""The server as Ray Serve replicas: `serve run reward_server.ray:app`. Nothing else imports Ray."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reward_server.common.errors import UserError, explain
from reward_server.common.files import raise_open_file_limit
from reward_server.common.options import Positive, SettingsGroup
from reward_server.engine.config import API, Config, load
from reward_server.engine.runtime import running
from reward_server.rewards import default_tasks
from reward_server.server.service import Service
from reward_server.server.startup import application, require_key, shows_rollouts
from reward_server.server.status import start_lines
from reward_server.settings import NAMES, read_environment

try:
    from ray import serve
    from ray.exceptions import RayError
    from ray.serve.context import _get_global_client
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Ray Serve needs the `ray` extra: pip install 'ray[serve]'", name=error.name) from error

__all__ = ["app"]

log = logging.getLogger(__name__)
# Serve must never queue: held pieces would take every place, and their groups' last pieces would wait behind them.
# The server's own limits on what it holds know a piece when they see one.
_NO_QUEUE = 1_000_000
# Serve's default keeps to the replicas on the proxy's own node until they are full, and these never are.
_ROUTER = "ray.serve.experimental.round_robin_router:RoundRobinRouter"
_FLUSH_SECONDS = 15
_ADDRESS_VARIABLES = ("REWARD_HOST", "REWARD_PORT", *default_tasks.SCRIPT_PORTS)


class _Arguments(SettingsGroup):
    replicas: Positive = 1
    config: Path | None = None
    profile: str = ""
    judge: str = API
    no_auth: bool = False


@dataclass(frozen=True)
class _Launch:
    """All that a replica is told, so that each has the same settings whatever its node's environment holds."""

    arguments: _Arguments
    variables: Mapping[str, str] = field(repr=False)
    folder: Path

    def load(self) -> Config:
        given = self.arguments
        return load(given.config, [name for name in given.profile.split(",") if name], given.judge, self.variables)


def app(arguments: dict[str, Any]) -> Any:
    """Builds the application from the arguments of `serve run` and this process's environment. Raises UserError."""
    try:
        given = _Arguments.model_validate(arguments)
    except ValidationError as error:
        raise UserError(f"{explain(error)}. The arguments are: {', '.join(_Arguments.model_fields)}.") from None
    variables = read_environment()
    config = _Launch(given, variables, Path.cwd()).load()
    for lane in config.settings.lanes:
        config.require_judges(config.selection(lane))
    for name in _ADDRESS_VARIABLES:
        if name in variables:
            log.warning("%s has no effect under Ray Serve. Set the host and the port in Serve's http_options.", name)
    _warn_if_apart(config, given.replicas)
    keys = {name for table in config.settings.judges.values() for name in table.api_key_env}
    sent = {name: value for name, value in variables.items() if _is_setting(name) or name in keys}
    deployment = serve.deployment(
        _Replica,
        name="RewardServer",
        num_replicas=given.replicas,
        max_ongoing_requests=_NO_QUEUE,
        request_router_config={"request_router_class": _ROUTER},
        graceful_shutdown_timeout_s=config.settings.reward_shutdown_grace + _FLUSH_SECONDS,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(_Launch(given, sent, Path.cwd()))


def _is_setting(name: str) -> bool:
    return name in NAMES or name == "REWARD_CONFIG" or name.startswith(default_tasks.PREFIXES)


def _warn_if_apart(config: Config, replicas: int) -> None:
    if replicas > 1 and not config.settings.redis_url:
        log.warning(
            "%d replicas have no Redis, so each keeps its own budget and a reload reaches only one. "
            "A ranked group that is sent in pieces will fail. Set REDIS_URL.",
            replicas,
        )


def _placement() -> tuple[str, str, int]:
    """The host that Serve listens on, the application's URL and its number of replicas. No public call tells them."""
    client, own = _get_global_client(), serve.get_replica_context()
    details, http = client.get_serve_details()["applications"][own.app_name], client.http_config
    url = f"{client.root_url}{(details['route_prefix'] or '').rstrip('/')}"
    return http.host or "localhost", url, details["deployments"][own.deployment]["target_num_replicas"]


class _Replica:
    """Serve awaits `__init__` and `__del__`, on the event loop that runs the requests."""

    async def __init__(self, launch: _Launch) -> None:  # type: ignore[misc]
        self._stack = contextlib.AsyncExitStack()
        raise_open_file_limit()
        # Relative paths mean what they meant at the launch. A node without that folder may need no file at all.
        with contextlib.suppress(OSError):
            os.chdir(launch.folder)
        for name, value in read_environment().items():
            if _is_setting(name) and launch.variables.get(name) != value:
                log.warning("This node's own %s has no effect. Set it where the application is built.", name)
        config, (host, url, replicas) = launch.load(), await asyncio.to_thread(_placement)
        settings, lanes = config.settings, list(config.settings.lanes)
        if not launch.arguments.no_auth:
            require_key(host, settings.reward_api_key, "no_auth=true")
        # A Serve config file or the autoscaler may have set another number than the launch.
        if replicas != launch.arguments.replicas:
            _warn_if_apart(config, replicas)
        runtime = await self._stack.enter_async_context(running(config, live=True, lanes=lanes))
        service = Service(runtime, lanes, lambda request: request.scope["lane"])
        shows = shows_rollouts(host, settings.reward_api_key, asked_for=False)
        routes = await self._stack.enter_async_context(application(service, shows))
        by_prefix = {"": settings.usual_lane} | {f"/lanes/{lane}": lane for lane in lanes}
        self._routes = _Lanes(routes, by_prefix)
        shown = {url + prefix: lane for prefix, lane in by_prefix.items() if not prefix or lane != by_prefix[""]}
        print(*start_lines(runtime, shown), sep="\n", file=sys.stderr)

    async def __call__(self, _: Request) -> Response:
        return self._routes

    async def __del__(self) -> None:
        await self._stack.aclose()


class _Lanes(Response):
    """The routes, with each lane under a prefix, as Serve has one port. Serve calls a Response as an ASGI app."""

    def __init__(self, routes: ASGIApp, by_prefix: Mapping[str, str]) -> None:
        super().__init__()
        self._routes, self._by_prefix = routes, by_prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_or_hang_up() -> Message:
            try:
                return await receive()
            except RayError:  # The proxy has died, and the caller's connection with it.
                return {"type": "http.disconnect"}

        # The guard and the routes get the path that they would have on a port of their own.
        root = scope.get("root_path", "")
        path = scope["path"].removeprefix(root)
        prefix = max((one for one in self._by_prefix if not one or f"{path}/".startswith(f"{one}/")), key=len)
        own = {"path": path.removeprefix(prefix) or "/", "root_path": "", "app_root_path": root + prefix}
        await self._routes({**scope, **own, "lane": self._by_prefix[prefix]}, receive_or_hang_up, send)
