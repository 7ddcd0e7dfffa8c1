"""The console's routes. A journal is read in a process of its own, so that reading never holds up a reward."""

import asyncio
import importlib.util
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
from reward_server.console.runs import Run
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


def _start_reader(niceness: int) -> None:
    """It ends with its parent, and yields the processor to scoring."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _scripts() -> dict[str, Path]:
    # Found without importing the library, whose Python half is not needed.
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    return {
        "plotly.js": Path(plotly.origin).parent / "package_data/plotly.min.js",
        "console.js": Path(__file__).with_name("templates") / "console.js",
    }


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
        for path in ("/", "/console/run", "/console/step", "/console/rollout"):
            self.router.get(path)(self._view)
        self.router.post("/console/rollout")(self._view)
        for name in ("plotly.js", "console.js"):
            self.router.get(f"/console/{name}")(self._script)

    def close(self) -> None:
        """Ends the reader's process."""
        if self._reader:
            self._reader.shutdown(cancel_futures=True)

    async def _script(self, request: Request) -> Response:
        return FileResponse(_scripts()[request.scope["path"].rpartition("/")[2]], media_type="text/javascript")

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
            return await asyncio.to_thread(self._from_memory, ask)
        if not self._reader:
            niceness = _NICENESS if self._runtime else 0
            self._reader = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_reader, (niceness,))
        try:
            return await asyncio.wrap_future(self._reader.submit(pages.from_journal, self._journal, ask))
        except BrokenExecutor:
            self._reader = None
            text = "The journal's reader ended, perhaps for lack of memory. Reload to start it."
            return pages.message(ask, 503, text)

    def _from_memory(self, ask: pages.Ask) -> pages.Page:
        assert self._runtime
        with (watcher := self._runtime.watcher).lock:
            return pages.render(ask, [Run(history, tracks) for history, tracks in watcher.tracks() if history.facts])


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            break
    return dict(parse_qsl(body.decode(errors="replace")))
