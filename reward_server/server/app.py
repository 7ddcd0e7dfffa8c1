"""The routes."""

import functools
import json
import logging
import statistics
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from reward_server import __version__
from reward_server.common.errors import UserError
from reward_server.console.routes import Console
from reward_server.core.schemas import read_number
from reward_server.server.middleware import Guard
from reward_server.server.openapi import document
from reward_server.server.service import Service
from reward_server.server.status import status
from reward_server.server.wire import ReloadReply, RequestError, bad_field

log = logging.getLogger(__name__)
_REWARD_PATHS = ("/reward", "/reward/", "/get_reward", "/get_reward_task1", "/get_reward_task2", "/verify")
_SESSION = "resources_session_id"


def create_app(service: Service, console: Console) -> FastAPI:
    """The routes of every lane."""
    runtime = service.runtime
    app: FastAPI = FastAPIOffline(
        title="reward-server", version=__version__, redoc_url=None, swagger_ui_parameters={"validatorUrl": None}
    )

    async def reward(request: Request) -> Response:
        try:
            return await service.reward(request)
        except RequestError as error:
            return service.refuse("POST", error)
        except Exception:
            log.exception("A reward request failed")
            return service.refuse("POST", RequestError(500, "bug", "The server has a bug. Its log has the traceback."))

    # Plain routes: the handler reads its own body, and FastAPI's parameter handling would only slow each request.
    for path in _REWARD_PATHS:
        app.add_route(path, reward, methods=["POST"])

    @app.post("/reload", summary="Take up changed profiles, prompts, judges and budgets", response_model=ReloadReply)
    async def reload() -> Response:
        """A broken file is a 422 that names it, and the old set stays. A step that has begun keeps its profile."""
        try:
            found = await runtime.reload()
        except UserError as error:
            return RequestError(422, "bad_config", str(error)).response()
        reply = ReloadReply(changed=found.changed, needs_restart=found.needs_restart, left_behind=[*found.left_behind])
        return _reply(reply.model_dump(exclude_defaults=True))

    @app.get("/health", summary="200 while the process serves, outage or not")
    async def health() -> Response:
        return _reply({"status": "ok"})

    @app.get("/status", summary="The lane, profiles, judge, cache, watchdog, spend and alerts")
    async def show_status(request: Request) -> Response:
        return _reply(status(runtime, service.lane_of(request)))

    text_reply: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}}}}

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response, responses=text_reply)
    async def metrics() -> Response:
        runtime.groups.forget_old()
        return Response(runtime.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = "There is no such route. POST rollouts to /reward, or GET /, /health, /status, /metrics or /docs."
        return await refused(request, RequestError(error.status_code, "no_route", message, dict(error.headers or {})))

    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        return service.refuse(request.method, error)

    app.include_router(nemo_routes(service))
    app.include_router(console.router)
    first = runtime.config.selection(service.lanes[0]).in_use()[0]
    app.openapi = functools.cache(lambda: document(app, first))  # type: ignore[method-assign]
    app.add_middleware(Guard, runtime.config.settings.reward_api_key, service.refuse)
    return app


def nemo_routes(service: Service) -> APIRouter:
    """The routes that NeMo Gym calls beside `/verify`."""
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
