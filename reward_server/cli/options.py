"""The options that several commands take."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from reward_server.settings import Setup


class JudgeKind(StrEnum):
    API = "api"
    EMBEDDED = "embedded"


_JUDGE_HELP = "`embedded` needs no key or network, and is for trying things out, not for training."
JudgeOption = Annotated[JudgeKind, typer.Option("--judge", help=_JUDGE_HELP)]
OptionalJudge = Annotated[JudgeKind | None, typer.Option("--judge", help=_JUDGE_HELP)]
ProfileOption = Annotated[
    list[str] | None, typer.Option("--profile", help="A profile's name or TOML file. Give it once per task.")
]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings and lanes.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
DataFileArgument = Annotated[Path, typer.Argument(help="JSON Lines, a JSON array or Parquet.")]


def load_setup(config: Path | None, profiles: Sequence[str] | None, judge: JudgeKind | None, **flags: Any) -> "Setup":
    from reward_server import settings

    return settings.load(config, profiles or (), judge is JudgeKind.EMBEDDED, **flags)
