"""The part of a start that is the same in the server's own process and in a Ray Serve replica."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator

from fastapi import FastAPI

from reward_server.common.errors import UserError, quoted
from reward_server.common.tasks import Background
from reward_server.common.urls import is_loopback
from reward_server.console.routes import Console
from reward_server.core.assignment import best_pairs
from reward_server.server.app import create_app
from reward_server.server.service import Service
from reward_server.server.status import for_console

# A step makes many objects and few cycles. 512 single requests hold over 200,000, and a collection stalls them all.
_GC_THRESHOLD = 400_000
_IDLE_GC_THRESHOLD, _IDLE_GC_SECONDS = 2000, 0.2


def require_key(host: str, key: str, waiver: str) -> None:
    """Raises UserError if other machines could call with no key. `waiver` is the option that allows that."""
    if not (is_loopback(host) or key):
        raise UserError(
            f"The host {quoted(host)} lets other machines spend the judge's balance. "
            f"Set REWARD_API_KEY, or pass {waiver} if the network is yours alone."
        )


def shows_rollouts(host: str, key: str, asked_for: bool) -> bool:
    """A server that is open to its network does not publish its rollouts unless it is told to."""
    return is_loopback(host) or bool(key) or asked_for


@contextlib.asynccontextmanager
async def application(service: Service, shows: bool, watch: bool = False) -> AsyncIterator[FastAPI]:
    """A service's routes and console, with the tasks that run beside them. `shows` lets the console show rollouts."""
    runtime, background = service.runtime, Background()
    console = Console(
        runtime.config.settings.reward_journal,
        shows,
        lambda: runtime.config.prompts_by_label,
        runtime,
        lambda asked: for_console(runtime, str(asked.base_url).rstrip("/"), service.lane_of(asked)),
    )
    routes = create_app(service, console)
    # No step should wait for the solver to be imported.
    best_pairs([[1]])
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    background.keep(lambda: _collect_when_idle(service))
    if watch:
        background.keep(runtime.watch)
    try:
        yield routes
    finally:
        await background.stop()
        console.close()


async def _collect_when_idle(service: Service) -> None:
    """A failed call leaves a cycle that holds its text, and the high threshold would let those pile up."""
    while True:
        await asyncio.sleep(_IDLE_GC_SECONDS)
        if not service.admission.rollouts and gc.get_count()[0] > _IDLE_GC_THRESHOLD:
            gc.collect(1)
