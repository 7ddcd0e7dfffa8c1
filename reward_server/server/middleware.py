"""What a request must show before it reaches a route: the key, and that it is from no other web page."""

import base64
import hmac
import ipaddress
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reward_server.server.wire import RequestError

OPEN_ROUTES = ("/health", "/metrics")


def _offered_key(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _is_own_name(host: str) -> bool:
    """A page that points its own domain at this machine has that domain as its Host."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", socket.gethostname().lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


@dataclass
class Guard:
    """Middleware that turns away other web pages, and callers without the key if there is one.

    The key comes as a bearer token, or as the password of basic auth. Trainers send no Origin, and may use any name.
    """

    app: ASGIApp
    key: str = field(repr=False)
    refuse: Callable[[str, RequestError], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            problem = "Requests from other web pages are refused. Behind a proxy, pass the Host header on."
            return RequestError(403, "forbidden", problem).response()
        if not self.key:
            is_browser = origin is not None or path == "/" or path.startswith("/console")
            problem = "With no key, open this by its IP address or as localhost. Set REWARD_API_KEY to use any name."
            return RequestError(403, "forbidden", problem).response() if is_browser and not _is_own_name(host) else None
        if path in OPEN_ROUTES or hmac.compare_digest(_offered_key(headers), self.key.encode()):
            return None
        message = "Send the server's REWARD_API_KEY as a bearer token, or as the password in http://user:KEY@host/."
        challenge = {"WWW-Authenticate": 'Basic realm="reward-server"'}
        return self.refuse(scope["method"], RequestError(401, "unauthorized", message, challenge))
