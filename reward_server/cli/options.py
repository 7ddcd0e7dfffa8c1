"""The options that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from reward_server.engine.config import Config


_JUDGE_HELP = "`api`, a judge's name, or `embedded`, which needs no key and is for trying things, not for training."
JudgeOption = Annotated[str, typer.Option("--judge", help=_JUDGE_HELP)]
OptionalJudge = Annotated[str | None, typer.Option("--judge", help=_JUDGE_HELP)]
ProfileOption = Annotated[
    list[str] | None, typer.Option("--profile", help="A profile's name or TOML file. Give it once per task.")
]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings and lanes.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
DataFileArgument = Annotated[Path, typer.Argument(help="JSON Lines, a JSON array, CSV, TSV or Parquet.")]


def load_config(config_file: Path | None, profiles: Sequence[str] | None, judge: str | None, **flags: Any) -> "Config":
    """The config that a command's options and the environment describe."""
    from reward_server.engine import config

    return config.load(config_file, profiles or (), judge, **flags)
