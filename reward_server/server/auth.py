"""The API key."""

import base64
import hmac
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reward_server.server.errors import RequestError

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
