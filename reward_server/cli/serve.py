"""`reward-server serve`."""

from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JudgeOption, ProfileOption, load_setup


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on; 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Open this port alone; 0 picks one.")] = None,
    lane: Annotated[str | None, typer.Option(help="Open this lane alone.")] = None,
    url_file: Annotated[Path | None, typer.Option(help="Write the address here once it listens.")] = None,
    journal: Annotated[Path | None, typer.Option(help="Keep every rollout in this folder.")] = None,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Allow other machines with no key.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload when a profile, a prompt or the config changes.")
    ] = False,
    console: Annotated[bool, typer.Option("--console", help="Show rollouts at / even under --no-auth.")] = False,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
) -> None:
    """Serve rewards on ports 6013 to 6015."""
    from reward_server.server.serve import serve as run

    run(
        load_setup(config, profile, judge, reward_host=host, reward_port=port, reward_journal=journal),
        lane,
        url_file,
        no_auth,
        watch,
        console,
    )
