"""Keeps other web pages from reading the console, or spending the balance, through a visitor's browser."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from reward_server.server.errors import RequestError


def _is_own_name(host: str) -> bool:
    """A page that points its own domain at this machine has that domain as its Host."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", socket.gethostname().lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


class SameOrigin:
    """Middleware. Trainers send no Origin, and may call the server by any name."""

    def __init__(self, app: ASGIApp, checks_host: bool) -> None:
        self._app, self._checks_host = app, checks_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        origin, host = headers.get("origin"), headers.get("host", "")
        is_browser = origin is not None or scope["path"] == "/" or scope["path"].startswith("/console")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            problem = "Requests from other web pages are refused. Behind a proxy, pass the Host header on."
        elif is_browser and self._checks_host and not _is_own_name(host):
            problem = "With no key, open this by its IP address or as localhost. Set REWARD_API_KEY to use any name."
        else:
            await self._app(scope, receive, send)
            return
        await RequestError(403, "forbidden", problem).response()(scope, receive, send)
