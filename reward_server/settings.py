"""The server's only reader of the environment. Flags override it, and it overrides the config file."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError

from reward_server.common.errors import UserError, explain, quoted, suggestion
from reward_server.common.files import files_in, read_toml
from reward_server.common.options import Amount, Key, Positive, SettingsGroup
from reward_server.core.profile import Profile
from reward_server.core.types import Prompt, Task
from reward_server.judges.options import JudgeSettings
from reward_server.profiles.loader import DEFAULTS, Catalog
from reward_server.profiles.overrides import VARIABLES, Overrides
from reward_server.profiles.prompts import load_prompts
from reward_server.telemetry.sinks import AlertSettings

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
Port = Annotated[int, Field(ge=0, le=65535)]
LaneName = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")]


class LaneSettings(SettingsGroup):
    port: Port
    profiles: tuple[str, ...] = ()
    penalties: bool = True


class Limits(SettingsGroup):
    reward_max_body_bytes: Positive = 256 << 20
    reward_max_rollouts: Positive = 16_384
    reward_max_depth: Annotated[int, Field(ge=4, le=500)] = 64
    reward_max_chars: Positive = 1_000_000
    reward_max_items: Positive = 128
    reward_max_bullets: Positive = 64
    reward_max_held_rollouts: Positive = 65_536
    reward_max_held_bytes: Positive = 1 << 30


class Settings(JudgeSettings, AlertSettings, Limits):
    reward_host: str = "127.0.0.1"
    reward_port: Port | None = None
    reward_api_key: Key = ""
    # "raise" is for adapters, which share the variable. The server zeroes the batch, and they raise on seeing that.
    reward_on_outage: Literal["zero", "wait", "raise"] = "zero"
    reward_shutdown_grace: Amount = 25.0
    reward_prompts_dir: Path | None = None
    reward_profiles_dir: Path | None = None
    reward_journal: Path | None = None
    lanes: dict[LaneName, LaneSettings] = Field(
        min_length=1,
        default={
            "main": LaneSettings(port=6013),
            "control": LaneSettings(port=6014),
            "no_penalty": LaneSettings(port=6015, penalties=False),
        },
    )


_NAMES = [name.upper() for name in Settings.model_fields if name != "lanes"]
_PATHS = ("reward_prompts_dir", "reward_profiles_dir", "reward_journal", "reward_cache_file")
_CHOICES = ("judge_pooling", "judge_response_format", "reward_on_outage")
_PER_TASK = (
    "MAX_CONCURRENT",
    "REQUEST_TIMEOUT",
    "MAX_RETRIES",
    "VALIDATION_RETRIES",
    "MAX_OUTPUT_TOKENS",
    "EXTRA_BODY",
)
_ALIASES = {f"JUDGE_{name}": [f"{task.upper()}_JUDGE_{name}" for task in Task] for name in _PER_TASK}
_ALIASES["REWARD_PORT"] = ["TASK1_REWARD_PORT"]
_KNOWN = {*_NAMES, *VARIABLES, *(alias for aliases in _ALIASES.values() for alias in aliases), "REWARD_CONFIG"}


@dataclass(frozen=True)
class Setup:
    """Everything that the settings point to, loaded and checked."""

    settings: Settings
    embedded: bool
    prompts: dict[str, Prompt]
    catalog: Catalog
    chosen: dict[Task, Profile]

    def profiles(self, names: Sequence[str] = ()) -> dict[Task, Profile]:
        """A profile per task: from `--profile`, else from these names, else the default."""
        defaults = {task: self.catalog.get(name) for task, name in DEFAULTS.items()}
        return defaults | _by_task(self.catalog, names) | self.chosen


def load(
    config: Path | None = None,
    profiles: Sequence[str] = (),
    embedded: bool = False,
    environment: Mapping[str, str] | None = None,
    **flags: Any,
) -> Setup:
    """`profiles` are names or TOML files. A flag that is None was not given."""
    given = os.environ if environment is None else environment
    variables = {name: value.strip() for name, value in given.items() if value.strip()}
    _warn_of_unknown(variables)
    if not config and "REWARD_CONFIG" in variables:
        config = Path(variables["REWARD_CONFIG"])
    values = (_from_file(config) if config else {}) | _from_environment(variables)
    values |= {name: value for name, value in flags.items() if value is not None}
    settings = _validated(values, "The command line")
    prompts = load_prompts(settings.reward_prompts_dir)
    files = [Path(name).expanduser() for name in profiles if name.lower().endswith(".toml")]
    in_folder = files_in(settings.reward_profiles_dir, ".toml") if settings.reward_profiles_dir else []
    catalog = Catalog(prompts, Overrides.read(variables), in_folder + files)
    names = [Path(name).stem if name.lower().endswith(".toml") else name for name in profiles]
    return Setup(settings, embedded, prompts, catalog, _by_task(catalog, names))


def _by_task(catalog: Catalog, names: Sequence[str]) -> dict[Task, Profile]:
    chosen: dict[Task, Profile] = {}
    for profile in map(catalog.get, names):
        if (other := chosen.setdefault(profile.task, profile)) is not profile:
            raise UserError(f"{other.name} and {profile.name} are both profiles for {profile.task}. Give one per task.")
    return chosen


def _validated(values: dict[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{where}: {explain(error)}.") from None


def _from_file(path: Path) -> dict[str, Any]:
    table = read_toml(path, FORMAT_VERSION)
    if unknown := [key for key in table if key not in Settings.model_fields]:
        raise UserError(
            f"{path}: unknown key {quoted(unknown[0])}{suggestion(unknown[0].lower(), Settings.model_fields)}"
        )
    settings = _validated(table, str(path))
    paths = {key: path.parent / getattr(settings, key).expanduser() for key in _PATHS if key in table}
    return table | paths


def _from_environment(variables: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name in _NAMES:
        spellings = [name] if name in variables else [alias for alias in _ALIASES.get(name, ()) if alias in variables]
        if not spellings:
            continue
        first, *others = (_parsed(name.lower(), spelling, variables[spelling]) for spelling in spellings)
        if others and others[0] != first:
            if isinstance(first, dict):
                raise UserError(f"{' and '.join(spellings)} differ, but both tasks share one judge. Set {name} alone.")
            first = max(first, *others)
            log.warning(
                "%s differ, but both tasks share one judge. The larger, %s, holds.", " and ".join(spellings), first
            )
        values[name.lower()] = first
    return values


def _parsed(field: str, variable: str, text: str) -> Any:
    try:
        value = getattr(Settings.model_validate({field: text.lower() if field in _CHOICES else text}), field)
    except ValidationError as error:
        raise UserError(f"{variable}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    return value.expanduser() if isinstance(value, Path) else value


def _warn_of_unknown(variables: Mapping[str, str]) -> None:
    for name in variables:
        if name.startswith(("TASK1_", "TASK2_", "JUDGE_")) and name not in _KNOWN:
            log.warning(
                "%s is not a known variable, and has no effect%s", quoted(name), suggestion(name, sorted(_KNOWN))
            )
