"""One reward request, from its bytes to its reply."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from reward_server.common.errors import UserError
from reward_server.engine.grading import Overloaded
from reward_server.engine.runtime import Runtime
from reward_server.server.admission import Admission, CallerLeft, Permit
from reward_server.server.body import read_json
from reward_server.server.forms import encoded, form_of
from reward_server.server.wire import RequestError, read_options, try_again

# What nginx logs for a caller that has hung up. Nobody receives it.
_CALLER_LEFT = 499


class Service:
    """Serves a runtime on its lanes. `lane_of` tells which of them a request came in on."""

    def __init__(self, runtime: Runtime, lanes: Sequence[str], lane_of: Callable[[Request], str]) -> None:
        self.runtime, self.lanes, self.lane_of = runtime, lanes, lane_of
        self.admission = Admission(runtime.config.settings)
        for lane in lanes:
            runtime.reward_metrics.declare(lane, runtime.config.selection(lane).in_use())

    async def reward(self, request: Request) -> Response:
        """Scores a request, or raises RequestError. If its caller leaves, it is neither counted nor journalled."""
        try:
            async with self.admission.permit(may_be_piece=self.runtime.may_be_holding) as permit:
                return await self._score(request, permit)
        except CallerLeft:
            return Response(status_code=_CALLER_LEFT)
        except UserError as error:
            raise RequestError(422, "unknown_profile", str(error)) from None
        except Overloaded as error:
            raise RequestError(503, "no_files", str(error), {"Retry-After": "2", "Connection": "close"}) from None

    async def read(self, request: Request) -> Any:
        """The body of a request that asks for no reward, within the same limits. Raises RequestError."""
        async with self.admission.permit() as permit:
            return await read_json(request, self.runtime.config.settings, permit)

    def refuse(self, method: str, error: RequestError) -> Response:
        """Several trainers hide errors, so a refused POST is made loud here."""
        if method == "POST":
            self.runtime.health.rejected(error.status, error.code, str(error), alert=error.code != "judge_not_ready")
        return error.response()

    async def _score(self, request: Request, permit: Permit) -> Response:
        runtime, settings, clock = self.runtime, self.runtime.config.settings, asyncio.get_running_loop().time
        started = clock()
        body = await read_json(request, settings, permit)
        form = form_of(body)
        count = len(rows := form.rows(body))
        options = read_options(request.query_params, body)
        if count > settings.reward_max_rollouts:
            message = f"The batch has {count:,} rollouts. Send at most {settings.reward_max_rollouts:,}"
            raise RequestError(413, "too_large", f"{message}, or raise REWARD_MAX_ROLLOUTS.")
        permit.reserve(rollouts=count)
        permit.end_with(request.receive())
        # Rows are let go as they are read, so that a request that waits holds only its rollouts.
        echoed = partial(form.echo, body) if form.echo else None
        del body
        deadline, key = started + (options.deadline_s or form.deadline_s), request.headers.get("idempotency-key")
        with runtime.job(options, deadline, self.lane_of(request), key) as job:
            job = replace(job, resends_late=True) if form.retries else job
            batch = await runtime.score(_consumed(rows), job, permit.admit if permit.refusal else None)
        if form.retries and job.waits and (batch.outage or batch.late):
            cause = f"in an outage ({batch.outage})" if batch.outage else "slow"
            raise try_again("judge_not_ready", f"The judge is {cause}, and the deadline has passed. Send it again.")
        reply = json.dumps(echoed(form.reply(batch))).encode() if echoed else await encoded(form.reply(batch))
        runtime.record(job, batch, clock() - started)
        return Response(reply, media_type="application/json")


def _consumed(rows: list[Any]) -> Iterator[Any]:
    rows.reverse()
    while rows:
        yield row() if callable(row := rows.pop()) else row
