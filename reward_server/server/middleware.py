"""What a request must show before it reaches a route: the key, and that it is from no other web page."""

import base64
import hmac
import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reward_server.server.wire import RequestError

OPEN_ROUTES = ("/health", "/metrics")


def _offered_key(authorization: str) -> bytes:
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


class RequireKey:
    """Middleware that takes the key as a bearer token, or as the password of basic auth."""

    def __init__(self, app: ASGIApp, key: str, refuse: Callable[[str, RequestError], Response]) -> None:
        self._app, self._key, self._refuse = app, key.encode(), refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        offered = _offered_key(Headers(scope=scope).get("authorization", ""))
        if scope["path"] in OPEN_ROUTES or hmac.compare_digest(offered, self._key):
            await self._app(scope, receive, send)
            return
        message = "Send the server's REWARD_API_KEY as a bearer token, or as the password in http://user:KEY@host/."
        error = RequestError(401, "unauthorized", message, {"WWW-Authenticate": 'Basic realm="reward-server"'})
        await self._refuse(scope["method"], error)(scope, receive, send)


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
