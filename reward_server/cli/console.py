"""`reward-server console`."""

from pathlib import Path
from typing import Annotated

import typer


def console(
    journal: Annotated[Path, typer.Argument(help="A journal's folder, or one of its files.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks one.")] = 6016,
) -> None:
    """Show a journal's runs in the browser, with no judge and no server."""
    from reward_server.server.console_alone import serve_console

    serve_console(journal, port)
