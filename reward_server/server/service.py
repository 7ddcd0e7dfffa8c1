"""One reward request, from its bytes to its reply."""

import asyncio
from collections.abc import Mapping

from starlette.requests import Request
from starlette.responses import Response

from reward_server.common.errors import UserError
from reward_server.core.types import Origin
from reward_server.engine.pipeline import Entry, Terms
from reward_server.engine.runtime import Runtime, rollout_reader
from reward_server.journal.writer import Journal
from reward_server.server.admission import Admission, Ticket
from reward_server.server.body import read_json
from reward_server.server.errors import RequestError
from reward_server.server.forms import form_of
from reward_server.server.forms.form import Form
from reward_server.server.lanes import Lane
from reward_server.server.options import read_options
from reward_server.telemetry.health import Health
from reward_server.telemetry.rewards import RewardMetrics


class Service:
    def __init__(self, runtime: Runtime, lanes: Mapping[int, Lane], journal: Journal | None) -> None:
        self.runtime, self._lanes, self._journal = runtime, lanes, journal
        self._settings = runtime.setup.settings
        self.admission = Admission(self._settings)
        self.reward_metrics = RewardMetrics(runtime.metrics)
        self._health = Health(runtime.metrics, runtime.alerts)
        for lane in lanes.values():
            self.reward_metrics.declare(lane.name, list(lane.profiles().values()))

    def lane_of(self, request: Request) -> Lane:
        return self._lanes[request.scope["server"][1]]

    async def reward(self, request: Request) -> Response:
        clock = asyncio.get_running_loop().time
        started = clock()
        async with self.admission.ticket() as ticket:
            form, entries, terms = await self._read(request, ticket, started)
            batch = await self.runtime.pipeline.score(entries, terms)
            reply = await form.reply(batch, self.runtime.judge_name)
        self.reward_metrics.observe(terms.origin, batch.status, batch.outcomes, clock() - started)
        self._health.observe(terms.origin, [outcome.result for outcome in batch.outcomes])
        if self._journal:
            self._journal.submit(terms.origin, batch.outcomes)
        return Response(reply, media_type="application/json")

    def refuse(self, method: str, error: RequestError) -> Response:
        """Several trainers hide errors, so a refused POST is made loud here."""
        if method == "POST":
            self._health.rejected(error.status, error.code, str(error))
        return error.response()

    async def _read(self, request: Request, ticket: Ticket, started: float) -> tuple[Form, list[Entry], Terms]:
        settings, lane = self._settings, self.lane_of(request)
        body = await read_json(request, settings, ticket)
        form = form_of(body)
        count, rows = form.rows(body)
        options = read_options(request.query_params, body)
        if count > settings.reward_max_rollouts:
            message = f"The batch has {count:,} rollouts. Send at most {settings.reward_max_rollouts:,}"
            raise RequestError(413, "too_large", f"{message}, or raise REWARD_MAX_ROLLOUTS.")
        try:
            profiles = lane.profiles(options.profile)
        except UserError as error:
            raise RequestError(422, "unknown_profile", str(error)) from None
        ticket.reserve(rollouts=count)
        entries = await self.runtime.pipeline.prepare(map(rollout_reader(settings).read, rows), profiles)
        wait = (options.on_outage or settings.reward_on_outage) == "wait"
        deadline = started + (options.deadline_s or form.deadline_s)
        return form, entries, Terms(Origin(lane.name, options.run, options.step), deadline, wait)
