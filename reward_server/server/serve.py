"""The process: its lanes and sockets, its start and its clean stop. The console can also run alone."""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn
import uvloop
from fastapi import FastAPI

from reward_server.common.errors import UserError, quoted
from reward_server.common.files import write_atomically
from reward_server.console.routes import Console
from reward_server.engine.config import Config
from reward_server.engine.runtime import running
from reward_server.oversight.index import require_journal
from reward_server.profiles.loader import load_prompts
from reward_server.server.middleware import Guard
from reward_server.server.service import Service
from reward_server.server.startup import application, require_key, shows_rollouts
from reward_server.server.status import start_lines
from reward_server.settings import read_environment

# Longer than clients keep theirs, so that the server never closes a connection that one is about to use.
_KEEP_ALIVE_SECONDS = 120
_BACKLOG = 4096
_LAST_REPLIES_SECONDS = 2


def choose_lanes(config: Config, name: str | None) -> list[tuple[str, int]]:
    """Each lane with its port: all of them, or the one that `--port`, `--lane` or a launch script's variable picks."""
    defined, port = config.settings.lanes, config.settings.reward_port
    if name is not None and name not in defined:
        raise UserError(f"There is no lane {quoted(name)}. Use one of: {', '.join(defined)}.")
    ports = config.script_ports if port is None else (port,)
    if name is None and not ports:
        taken = [lane.port for lane in defined.values() if lane.port]
        if len(set(taken)) < len(taken):
            raise UserError("Two lanes in the config file have the same port. Give each its own.")
        return [(name, lane.port) for name, lane in defined.items()]
    usual = config.settings.usual_lane
    by_port = {lane.port: name for name, lane in reversed(defined.items()) if lane.port}
    return [(name or by_port.get(port, usual), port) for port in ports or [defined[name or usual].port]]


@dataclass(frozen=True)
class _Listener:
    lane: str
    socket: socket.socket

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def url(self) -> str:
        host = self.socket.getsockname()[0]
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


class _Server(uvicorn.Server):
    def __init__(self, routes: FastAPI, service: Service, grace: float) -> None:
        config = uvicorn.Config(
            routes,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(grace) + _LAST_REPLIES_SECONDS,
        )
        super().__init__(config)
        self._service, self._grace = service, grace

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's own raises the signal again when it stops, which would end the process before anything is flushed.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.admission.close_in(self._grace)
        await super().shutdown(sockets)


def serve(
    config: Config, lane_name: str | None, url_file: Path | None, no_auth: bool, watch: bool, console: bool
) -> None:
    """Serves until a signal stops it."""
    host, lanes = config.settings.reward_host, choose_lanes(config, lane_name)
    for lane, _ in lanes:
        config.require_judges(config.selection(lane))
    if not no_auth:
        require_key(host, config.settings.reward_api_key, "--no-auth")
    uvloop.run(_run(config, lanes, url_file, watch, shows_rollouts(host, config.settings.reward_api_key, console)))


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Raises UserError."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        problem = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {quoted(host)}, port {port}: {problem}. Choose another --port or --host."
        ) from None


async def _run(config: Config, lanes: list[tuple[str, int]], url_file: Path | None, watch: bool, shows: bool) -> None:
    settings, names = config.settings, [lane for lane, _ in lanes]
    async with running(config, live=True, lanes=names) as runtime:
        # Only now, so that a start which a bad setting stops has never seemed to listen.
        listeners = [_Listener(lane, bind(settings.reward_host, port)) for lane, port in lanes]
        by_port = {listener.port: listener.lane for listener in listeners}
        service = Service(runtime, names, lambda request: by_port[request.scope["server"][1]])
        async with application(service, shows, watch) as routes:
            server = _Server(routes, service, settings.reward_shutdown_grace)
            with server.capture_signals():
                print(*start_lines(runtime, {one.url: one.lane for one in listeners}), sep="\n", file=sys.stderr)
                if url_file:
                    await asyncio.to_thread(_write_url, url_file, listeners[0].url)
                await server.serve([listener.socket for listener in listeners])


def _write_url(path: Path, url: str) -> None:
    try:
        write_atomically(path, url + "\n")
    except OSError as error:
        raise UserError(f"Cannot write --url-file {path}: {error.strerror}. Choose another path.") from None


def serve_console(journal: Path, port: int) -> None:
    """Serves on loopback until a signal stops it."""
    require_journal(journal)
    variables = read_environment()
    own_prompts = variables.get("REWARD_PROMPTS_DIR")
    prompts = {one.label: one for one in load_prompts(Path(own_prompts).expanduser() if own_prompts else None).values()}
    console, listener = Console(journal, True, lambda: prompts), bind("127.0.0.1", port)
    app = FastAPI(openapi_url=None)
    app.include_router(console.router)
    app.add_middleware(Guard, variables.get("REWARD_API_KEY", ""), lambda _, error: error.response())
    print(f"The console is at http://127.0.0.1:{listener.getsockname()[1]}/. Ctrl-C stops it.", file=sys.stderr)
    try:
        uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off")).run([listener])
    finally:
        console.close()
