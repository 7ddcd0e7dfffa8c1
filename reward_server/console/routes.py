"""The console's routes. A server reads its journal in a process of its own, so that it never holds up a reward."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from reward_server.console import pages
from reward_server.core.types import Prompt
from reward_server.engine.runtime import Runtime

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_FORM_BYTES = 65_536
_NICENESS = 10


def _start_reader() -> None:
    """It ends with its parent, and yields the processor to scoring."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


class Console:
    """The pages' routes. With a `runtime` they are live, and `now` gives its status. `prompts` are by label."""

    def __init__(
        self,
        journal: Path | None,
        shows_rollouts: bool,
        prompts: Callable[[], Mapping[str, Prompt]],
        runtime: Runtime | None = None,
        now: Callable[[Request], dict[str, Any]] | None = None,
    ) -> None:
        self._journal, self._shows_rollouts, self._runtime, self._now = journal, shows_rollouts, runtime, now
        self._prompts = prompts
        self._reader: ProcessPoolExecutor | None = None
        self.router = APIRouter(include_in_schema=False)
        for path in ("/", "/console/run", "/console/step", "/console/rollout", "/console/search"):
            self.router.get(path)(self._view)
        self.router.post("/console/rollout")(self._view)
        self.router.get("/console/console.js")(self._script)

    def close(self) -> None:
        """Ends the reader's process."""
        if self._reader:
            self._reader.shutdown(cancel_futures=True)

    async def _script(self) -> Response:
        return FileResponse(Path(__file__).with_name("templates") / "console.js", media_type="text/javascript")

    async def _view(self, request: Request) -> Response:
        view = request.scope["path"].rpartition("/")[2] or "home"
        form = await _form(request) if request.method == "POST" else None
        now = self._now(request) if self._now and view == "home" else None
        query, prompts = request.query_params, self._prompts() if view == "rollout" else {}
        ask = pages.Ask(view, query.getlist("run"), dict(query), form, now, self._shows_rollouts, prompts)
        page = await self._render(ask)
        if page.status == 303:
            return RedirectResponse(f"/console/rollout?{request.url.query}#grades", 303)
        return HTMLResponse(page.html.encode(errors="replace"), page.status, _HEADERS)

    async def _render(self, ask: pages.Ask) -> pages.Page:
        if not self._journal:
            assert self._runtime
            return await asyncio.to_thread(pages.from_memory, self._runtime.watcher.reports, ask)
        if not self._runtime:
            return await asyncio.to_thread(pages.from_journal, self._journal, ask)
        if not self._reader:
            self._reader = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_reader)
        try:
            return await asyncio.wrap_future(self._reader.submit(pages.from_journal, self._journal, ask))
        except BrokenExecutor:
            self._reader = None
            text = "The journal's reader ended, perhaps for lack of memory. Reload to start it."
            return pages.message(ask, 503, text)


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            break
    return dict(parse_qsl(body.decode(errors="replace")))
