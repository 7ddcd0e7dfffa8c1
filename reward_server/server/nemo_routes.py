"""The routes that NeMo Gym expects of a resources server beside `/verify`. Its sessions hold nothing here."""

import json
import statistics
from typing import Any

from fastapi import APIRouter, Request, Response

from reward_server.core.questions import read_number
from reward_server.server.errors import bad_field
from reward_server.server.service import Service

_SESSION = "resources_session_id"


def nemo_routes(service: Service) -> APIRouter:
    """They raise RequestError."""
    router = APIRouter(include_in_schema=False)

    @router.post("/seed_session")
    @router.post("/close_session")
    async def session(request: Request) -> Response:
        body = await service.read(request) if request.headers.get("content-length", "0") != "0" else None
        if not isinstance(body, dict) or not isinstance(body.get(_SESSION), str):
            return _reply({})
        # An environment server names its session, and insists on a cookie.
        reply = _reply({_SESSION: body[_SESSION]})
        reply.set_cookie("reward_server", "stateless")
        return reply

    @router.post("/aggregate_metrics")
    async def aggregate_metrics(request: Request) -> Response:
        body = await service.read(request)
        rows = body.get("verify_responses") if isinstance(body, dict) else None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise bad_field("Send `verify_responses`: a list of the replies of /verify.")
        rewards = [read_number(row.get("reward")) for row in rows if not row.get("mask_sample")]
        measured = [reward for reward in rewards if reward is not None and abs(reward) < 1e100]
        figures = {"mean/reward": statistics.fmean(measured)} if measured else {}
        figures |= {"measured": len(measured), "left_out": len(rows) - len(measured)}
        return _reply({"agent_metrics": figures, "key_metrics": figures})

    return router


def _reply(body: dict[str, Any]) -> Response:
    return Response(json.dumps(body), media_type="application/json")
