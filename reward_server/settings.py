"""The server's settings. Flags override the environment, which overrides the config file."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, create_model

from reward_server.common.errors import UserError, explain, first_problem, quoted, suggestion
from reward_server.common.files import read_toml
from reward_server.common.options import Amount, Key, Positive, SettingsGroup
from reward_server.common.urls import HttpUrl
from reward_server.core.types import Limits
from reward_server.judges.options import AnyCase, JudgeKeys, JudgeTable
from reward_server.rewards import default_tasks
from reward_server.telemetry.sinks import AlertSettings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")]


def _check_redis(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("give a URL such as redis://127.0.0.1:6379/0, with any password percent-encoded")
    return url


class LaneSettings(SettingsGroup):
    """A port with its own default profiles. `routes` name a profile for each pattern of `data_source`."""

    port: Port
    profiles: tuple[str, ...] = ()
    penalties: bool = True
    routes: dict[str, str] = Field(default_factory=dict)


class SecondOpinionSettings(SettingsGroup):
    """A judge that grades a share of the groups again."""

    judge: Name
    share: Annotated[float, Field(gt=0, le=1)] = 0.02


if TYPE_CHECKING:

    class _JudgeVariables(SettingsGroup): ...

else:
    _JudgeVariables = create_model(
        "JudgeVariables",
        __base__=SettingsGroup,
        **{f"judge_{name}": (field.annotation, field) for name, field in JudgeKeys.model_fields.items()},
    )


class Settings(_JudgeVariables, AlertSettings):
    """The server's settings.

    Each field is a key of the config file and, in upper case and but for the tables, a variable.
    """

    judge_api_key: Key = ""
    redis_url: Annotated[str, AfterValidator(_check_redis)] | None = None
    reward_cache_file: Path | None = None
    reward_host: str = "127.0.0.1"
    reward_port: Port | None = None
    reward_api_key: Key = ""
    # "raise" is for adapters, which share the variable. The server zeroes the batch, and they raise on seeing that.
    reward_on_outage: Annotated[Literal["zero", "wait", "raise"], AnyCase] = "zero"
    reward_shutdown_grace: Amount = 25.0
    reward_prompts_dir: Path | None = None
    reward_profiles_dir: Path | None = None
    reward_journal: Path | None = None
    reward_journal_max_bytes: Annotated[int, Field(ge=1_000_000)] | None = None
    reward_max_body_bytes: Positive = 256 << 20
    reward_max_rollouts: Positive = 16_384
    reward_max_depth: Annotated[int, Field(ge=4, le=500)] = 64
    reward_max_chars: Positive = Limits().chars
    reward_max_items: Positive = Limits().items
    reward_max_bullets: Positive = Limits().candidates
    reward_max_messages: Positive = Limits().messages
    reward_max_held_rollouts: Positive = 65_536
    reward_max_held_bytes: Positive = 1 << 30
    reward_sandbox_url: HttpUrl | None = None
    reward_sandbox_max_concurrent: Positive | None = None
    reward_budget: Amount | None = None
    reward_run_budget: Amount | None = None
    reward_drift_alerts: bool = True
    second_opinion: SecondOpinionSettings | None = None
    judges: dict[Name, JudgeTable] = Field(default_factory=dict)
    lanes: dict[Name, LaneSettings] = Field(
        min_length=1,
        default={
            "main": LaneSettings(port=6013),
            "control": LaneSettings(port=6014),
            "no_penalty": LaneSettings(port=6015, penalties=False),
        },
    )

    @property
    def usual_lane(self) -> str:
        """The lane for a caller that picks none."""
        return "main" if "main" in self.lanes else next(iter(self.lanes))

    @property
    def limits(self) -> Limits:
        """The limits on one rollout."""
        return Limits(self.reward_max_chars, self.reward_max_items, self.reward_max_bullets, self.reward_max_messages)


_TABLES = ("lanes", "judges", "second_opinion")
NAMES = [name.upper() for name in Settings.model_fields if name not in _TABLES]
_PATHS = ("reward_prompts_dir", "reward_profiles_dir", "reward_journal", "reward_cache_file")
_KNOWN = {"REWARD_CONFIG", "REWARD_SERVER_URL", *NAMES, *default_tasks.VARIABLES, *default_tasks.SCRIPT_PORTS}
_KNOWN.update(*default_tasks.ALIASES.values())


def read_environment(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The variables that are set to something."""
    given = os.environ if environment is None else environment
    return {name: value.strip() for name, value in given.items() if value.strip()}


def read_settings(config: Path | None, variables: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    """The file's settings under the variables and the flags that are not None. Raises UserError."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        layered = Settings.model_validate((_from_file(config) if config else {}) | _own_variables(variables) | given)
    except ValidationError as error:
        variable = str(error.errors()[0]["loc"][0]).upper()
        where = variable if variable in variables else "The command line"
        raise UserError(f"{where}: {first_problem(error)}.") from None
    return layered.model_copy(update={key: path.expanduser() for key in _PATHS if (path := getattr(layered, key))})


def script_ports(variables: Mapping[str, str]) -> tuple[int, ...]:
    """The ports that launch scripts post to."""
    stated = (name for name in default_tasks.SCRIPT_PORTS if name in variables)
    return tuple(dict.fromkeys(_parsed("reward_port", name, variables[name]) for name in stated))


def warn_of_unknown(variables: Mapping[str, str], settings: Settings) -> None:
    """A misspelt variable would otherwise be lost without a word."""
    keys = {variable for table in settings.judges.values() for variable in table.api_key_env}
    for name in variables:
        if name.startswith((*default_tasks.PREFIXES, "JUDGE_", "REWARD_")) and name not in _KNOWN | keys:
            log.warning("%s is not a known variable, and has no effect%s", quoted(name), suggestion(name, _KNOWN))


def _from_file(path: Path) -> dict[str, Any]:
    table = read_toml(path, FORMAT_VERSION)
    if unknown := [key for key in table if key not in Settings.model_fields]:
        ending = suggestion(unknown[0].lower(), Settings.model_fields)
        raise UserError(f"{path}: unknown key {quoted(unknown[0])}{ending}")
    try:
        settings = Settings.model_validate(table)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}.") from None
    return table | {key: path.parent / getattr(settings, key).expanduser() for key in _PATHS if key in table}


def _own_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    """By their fields' names, with the per-task spellings of launch scripts folded in."""
    values: dict[str, Any] = {name.lower(): variables[name] for name in NAMES if name in variables}
    for name, aliases in default_tasks.ALIASES.items():
        if name in variables or not (spellings := [alias for alias in aliases if alias in variables]):
            continue
        first, *others = (_parsed(name.lower(), spelling, variables[spelling]) for spelling in spellings)
        if others and others[0] != first:
            problem = f"{' and '.join(spellings)} differ, but both tasks share one judge."
            if isinstance(first, dict):
                raise UserError(f"{problem} Set {name} alone.")
            log.warning("%s The larger, %s, holds.", problem, first := max(first, *others))
        values[name.lower()] = first
    return values


def _parsed(field: str, variable: str, text: str) -> Any:
    try:
        return getattr(Settings.model_validate({field: text}), field)
    except ValidationError as error:
        raise UserError(f"{variable}: {first_problem(error)}.") from None
