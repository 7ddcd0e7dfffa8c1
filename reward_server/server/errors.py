"""Requests that get an error in place of rewards."""

import json

from starlette.responses import Response


class RequestError(Exception):
    """The message names the field and the fix, and quotes no more than a few words of the input."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    def response(self) -> Response:
        """The error as a reply."""
        body = json.dumps({"error": self.code, "detail": str(self)})
        return Response(body, self.status, self.headers, "application/json")


def bad_field(message: str) -> RequestError:
    """For a request that cannot be right as it is."""
    return RequestError(422, "bad_field", message)


def try_again(code: str, message: str) -> RequestError:
    """For a request that may succeed later."""
    return RequestError(503, code, message, {"Retry-After": "2"})
