"""The console on a journal, without a reward server."""

import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from reward_server.console.routes import Console
from reward_server.journal.reader import JournalReader
from reward_server.profiles.prompts import load_prompts
from reward_server.server.auth import RequireKey
from reward_server.server.origins import SameOrigin
from reward_server.server.serve import bind
from reward_server.settings import read_environment


def serve_console(journal: Path, port: int) -> None:
    """Serves on loopback until a signal stops it."""
    JournalReader(journal, print)
    variables = read_environment()
    own_prompts = variables.get("REWARD_PROMPTS_DIR")
    prompts = {one.label: one for one in load_prompts(Path(own_prompts).expanduser() if own_prompts else None).values()}
    console, listener = Console(journal, True, lambda: prompts), bind("127.0.0.1", port)
    app, key = FastAPI(openapi_url=None), variables.get("REWARD_API_KEY")
    app.include_router(console.router)
    if key:
        app.add_middleware(RequireKey, key=key, refuse=lambda _, error: error.response())
    app.add_middleware(SameOrigin, checks_host=not key)
    print(
        f"The console is at http://127.0.0.1:{listener.getsockname()[1]}/. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )
    try:
        uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off")).run([listener])
    finally:
        console.close()
