"""Everything that the settings point to, loaded and checked. A request sees one such snapshot throughout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reward_server import __version__, rewards
from reward_server.common.errors import UserError, first_problem, quoted
from reward_server.common.files import files_in
from reward_server.core.profile import Api, Profile
from reward_server.core.types import Prompt, digest
from reward_server.judges.backends.sandbox import sandbox_options
from reward_server.judges.judge import cache_scope
from reward_server.judges.options import DEFAULT, EMBEDDED, SANDBOX, JudgeKeys, JudgeOptions, JudgeTable
from reward_server.profiles.loader import Catalog, load_prompts
from reward_server.profiles.selection import Selection
from reward_server.rewards import KINDS, default_tasks
from reward_server.settings import Settings, read_environment, read_settings, script_ports, warn_of_unknown

# What `--judge` takes for the judges that the profiles name.
API = "api"
_PRICES = {"price_input", "price_cached_input", "price_output"}


@dataclass(frozen=True)
class Config:
    """The settings, prompts, profiles and judges, as they were loaded together.

    `chosen` are the profiles from `--profile`, by task. `sole_judge`, from `--judge`, judges for every profile.
    """

    settings: Settings
    prompts: Mapping[str, Prompt]
    catalog: Catalog
    chosen: Mapping[str, Profile]
    judges: Mapping[str, JudgeOptions]
    load_again: Callable[[], "Config"]
    files: tuple[Path, ...]
    sole_judge: str | None = None
    script_ports: tuple[int, ...] = ()
    _selections: dict[tuple[str | None, str | None], Selection] = field(default_factory=dict, init=False)

    @property
    def embedded(self) -> bool:
        """Whether the embedded judge stands in for all."""
        return self.sole_judge == EMBEDDED

    @cached_property
    def prompts_by_label(self) -> dict[str, Prompt]:
        return {prompt.label: prompt for prompt in self.prompts.values()}

    @cached_property
    def signature(self) -> str:
        """Equal for servers that give the same rewards to the same callers, whatever their ports and folders."""
        settings, sources = self.settings, self.catalog.code.sources
        grading = (
            {name: lane.model_dump(exclude={"port"}) for name, lane in settings.lanes.items()},
            sorted((task, profile.name) for task, profile in self.chosen.items()),
            sorted((name, profile.digest) for name, profile in self.catalog.profiles.items()),
            sorted((Path(path).name, source) for path, source in sources.items()),
            sorted((name, cache_scope(judge), judge.fallback) for name, judge in self.judges.items()),
        )
        return digest(ascii((__version__, grading, self.sole_judge, settings.limits, settings.reward_api_key)))[:16]

    @cached_property
    def sandbox(self) -> JudgeOptions:
        """The judge that runs programs. It is none of `judges`, so nothing that is meant for models reaches it."""
        return sandbox_options(self.settings.reward_sandbox_url, self.settings.reward_sandbox_max_concurrent)

    def selection(self, lane: str | None = None, profile: str | None = None) -> Selection:
        """How rows get their profiles in a lane, under a request's own `profile`. Raises UserError."""
        if (lane, profile) not in self._selections:
            # With no lane, the main one's settings hold, so that a data set is evaluated as it is trained on.
            own = self.settings.lanes[lane or self.settings.usual_lane]
            profiles = _by_task(self.catalog, own.profiles)
            if _taking_all(self.chosen):
                profiles = {task: one for task, one in profiles.items() if KINDS[task].default}
            self._selections[lane, profile] = Selection(
                self.catalog,
                profiles | dict(self.chosen),
                {pattern: self.catalog.get(profile_name(name)) for pattern, name in own.routes.items()},
                named=None if profile is None else self.catalog.get(profile),
                penalties=own.penalties,
            )
        return self._selections[lane, profile]

    def profiles(self) -> dict[str, Profile]:
        """A profile per task: from `--profile`, or else the main lane's, or else the default."""
        return self.selection().by_task()

    def require_packages(self, profiles: Iterable[Profile]) -> None:
        """Raises UserError if one of these needs packages under bubblewrap, which has none."""
        for whole in () if self.settings.reward_sandbox_url else profiles:
            if any(part.needs_packages for part in whole.with_parts()):
                fix = "Remove that key, or set REWARD_SANDBOX_URL to a SandboxFusion server that has them."
                raise UserError(f"The profile {whole.name} names `packages`, which bubblewrap lacks. {fix}")

    def version_of(self, profile: Profile) -> str:
        """It changes with the profile's keys, and with the modules of the user's checks."""
        return profile.digest + self.catalog.code.digest

    def judge_of(self, profile: Profile) -> str:
        """The name of the judge that a profile's questions go to. A sole judge takes those of its own API."""
        if profile.api is Api.SANDBOX:
            return SANDBOX
        sole = self.judges.get(self.sole_judge or "")
        is_taken = not sole or self.embedded or sole.api == profile.api
        return (self.sole_judge if is_taken else None) or profile.judge_name or DEFAULT

    def judges_of(self, *profiles: Profile) -> list[str]:
        """The names of the models that these profiles and their parts ask, each once."""
        parts = (part for one in profiles for part in one.with_parts())
        return list(dict.fromkeys(self.judge_of(part) for part in parts if part.asks_model))

    def with_judge_keys(self, **keys: Any) -> "Config":
        """A copy in which every judge has these settings."""
        return replace(self, judges={name: judge.model_copy(update=keys) for name, judge in self.judges.items()})

    def with_settings(self, **settings: Any) -> "Config":
        """A copy with other settings, which must not be a judge's."""
        return replace(self, settings=self.settings.model_copy(update=settings))

    def require_judges(self, selection: Selection) -> None:
        """Raises UserError if a judge is missing: a job that lost its variables must not train on a stand-in."""
        profiles = list(selection.reachable())
        if all(KINDS[task].default for task in selection.chosen) and not (selection.named or selection.routes):
            profiles += selection.by_task().values()
        for name in self.judges_of(*profiles):
            self.require_judge(name)

    def require_judge(self, name: str) -> None:
        """Raises UserError unless there is a judge of this name."""
        if name in self.judges:
            return
        if name != DEFAULT:
            known = ", ".join([API, *self.judges, EMBEDDED])
            raise UserError(f"There is no judge {quoted(name)}. Use one of: {known}.")
        missing = [key.upper() for key in ("judge_api_base", "judge_model") if not getattr(self.settings, key)]
        raise UserError(
            f"Set {' and '.join(missing)} for an OpenAI-compatible judge, and JUDGE_API_KEY if it needs a key. "
            "To try the service without one, pass `--judge embedded`."
        )


def load(
    file: Path | None = None,
    profiles: Sequence[str] = (),
    judge: str | None = None,
    environment: Mapping[str, str] | None = None,
    more_profiles: Sequence[str] = (),
    **flags: Any,
) -> Config:
    """Reads and checks a config. Raises UserError.

    `profiles` are names or TOML files. Files among `more_profiles` are loaded and not chosen.
    """
    variables = read_environment(environment)
    if not file and "REWARD_CONFIG" in variables:
        file = Path(variables["REWARD_CONFIG"])
    settings = read_settings(file, variables, flags)
    warn_of_unknown(variables, settings)
    rewards.load_installed()
    prompts = load_prompts(settings.reward_prompts_dir)
    files = [Path(name).expanduser() for name in (*profiles, *more_profiles) if name.lower().endswith(".toml")]
    of_lanes = [name for lane in settings.lanes.values() for name in (*lane.profiles, *lane.routes.values())]
    files += [file.parent / Path(name).expanduser() for name in of_lanes if file and name.lower().endswith(".toml")]
    in_folder = files_in(settings.reward_profiles_dir, ".toml") if settings.reward_profiles_dir else []
    catalog = Catalog(prompts, default_tasks.Overrides.read(variables), in_folder + files)
    sole_judge = None if judge == API else judge
    judges = read_judges(settings, variables, sole_judge == EMBEDDED)
    parts = [part for whole in catalog.profiles.values() for part in whole.with_parts()]
    for profile in parts:
        if profile.api is Api.CLASSIFY and sole_judge != EMBEDDED:
            require_defined(profile.judge_name, judges, f"The profile {profile.name}", Api.CLASSIFY)
        elif profile.judge not in ("", DEFAULT) and not sole_judge:
            require_defined(profile.judge, judges, f"The profile {profile.name}")
    if (second := settings.second_opinion) and sole_judge != EMBEDDED:
        require_defined(second.judge, judges, "[second_opinion]")
        in_use = {sole_judge or DEFAULT, *(own.fallback for own in judges.values()), *(part.judge for part in parts)}
        if second.judge == (sole_judge or DEFAULT) == DEFAULT and len(judges) == 1:
            raise UserError("[second_opinion] needs another judge than the one that trains. Define one under [judges].")
        judges[second.judge] = judges[second.judge].model_copy(update={"advises": second.judge not in in_use})
    again = partial(load, file, profiles, judge, variables, more_profiles, **flags)
    chosen, sources = _by_task(catalog, profiles), (*filter(None, [file]), *catalog.files)
    return Config(settings, prompts, catalog, chosen, judges, again, sources, sole_judge, script_ports(variables))


def runs_programs(profiles: Iterable[Profile]) -> bool:
    """Whether any of these, or a part of one, needs the sandbox."""
    return any(part.api is Api.SANDBOX for one in profiles for part in one.with_parts())


def profile_name(stated: str) -> str:
    """The name of the profile that `--profile` gives, by its name or as a file."""
    return Path(stated).stem if stated.lower().endswith(".toml") else stated


def _by_task(catalog: Catalog, names: Iterable[str]) -> dict[str, Profile]:
    chosen: dict[str, Profile] = {}
    for profile in map(catalog.get, map(profile_name, names)):
        if (other := chosen.setdefault(profile.task, profile)) is not profile:
            raise UserError(f"{other.name} and {profile.name} are both profiles for {profile.task}. Give one per task.")
    if len(general := _taking_all(chosen)) > 1:
        raise UserError(f"{' and '.join(general)} would each take every row. Give one, or mix by a lane's `routes`.")
    return chosen


def _taking_all(by_task: Mapping[str, Profile]) -> list[str]:
    """The names of those that take any row, as their kind has no rows of its own."""
    return [profile.name for task, profile in by_task.items() if not KINDS[task].default]


def read_judges(settings: Settings, variables: Mapping[str, str], embedded: bool) -> dict[str, JudgeOptions]:
    """The default one comes first, if it has an address and a model. Raises UserError."""
    given = settings.model_fields_set
    stated = {key: getattr(settings, f"judge_{key}") for key in JudgeKeys.model_fields if f"judge_{key}" in given}
    tables = {DEFAULT: JudgeTable()} | settings.judges
    if embedded:
        return {EMBEDDED: JudgeOptions(**stated | {"api_base": ()}, name=EMBEDDED, priced=True)}
    judges = {}
    for name, table in tables.items():
        if name in (API, EMBEDDED):
            raise UserError(f"[judges.{name}]: that name is taken. Choose another.")
        keys = table.model_dump(exclude_unset=True, exclude={"api_key_env"}) | (stated if name == DEFAULT else {})
        own_key = settings.judge_api_key if name == DEFAULT else ""
        api_keys = tuple(_key(name, variable, variables) for variable in table.api_key_env) or (own_key,)
        options = JudgeOptions(**keys, name=name, api_keys=api_keys, priced=bool(_PRICES & set(keys)))
        if name == DEFAULT and options.api != Api.CHAT:
            raise UserError(
                "[judges.default] answers the profiles that have a prompt. Give the reward model another name."
            )
        if options.api_base and options.model:
            judges[name] = options
        elif name != DEFAULT:
            raise UserError(f"[judges.{name}] needs `api_base` and `model`.")
    _check_fallbacks(judges)
    if settings.reward_budget is not None or settings.reward_run_budget is not None:
        _check_prices(judges)
    return judges


def require_defined(name: str, judges: Mapping[str, JudgeOptions], where: str, api: str = Api.CHAT) -> None:
    """Raises UserError unless a setting names a judge that exists, and has this API."""
    if name not in judges:
        fix = f"Use one of {', '.join(judges)}, or define" if judges else "Define"
        problem = f"{where} names the judge {quoted(name)}, which is unknown."
        raise UserError(f"{problem} {fix} it under [judges] in the config file.")
    if judges[name].api != api:
        raise UserError(f'{where} needs a judge with api = "{api}", which {name} is not. Name another, or mend it.')


def _key(judge: str, variable: str, variables: Mapping[str, str]) -> str:
    # The variable's name is not shown if it is unset and could be a key that was pasted in its place.
    if variable not in variables:
        shown = f"{variable}, which" if variable.isupper() and len(variable) < 32 else "a variable that"
        fix = "Set it, and give its name, never the key."
        raise UserError(f"[judges.{judge}]: `api_key_env` names {shown} is unset. {fix}")
    try:
        return Settings.model_validate({"judge_api_key": variables[variable]}).judge_api_key
    except ValidationError as error:
        raise UserError(f"{variable}: {first_problem(error)}.") from None


def _check_fallbacks(judges: Mapping[str, JudgeOptions]) -> None:
    for name in judges:
        chain = [name]
        while fallback := judges[chain[-1]].fallback:
            require_defined(fallback, judges, f"`fallback` of [judges.{chain[-1]}]", judges[name].api)
            if fallback in chain:
                loop = " → ".join([*chain, fallback])
                raise UserError(f"The judges' fallbacks form a loop: {loop}. Remove one `fallback`.")
            chain.append(fallback)


def _check_prices(judges: Mapping[str, JudgeOptions]) -> None:
    is_all_free = not any(judge.price_input or judge.price_output for judge in judges.values())
    for name in (name for name, judge in judges.items() if is_all_free or not judge.priced):
        keys = f"price_input and price_output in [judges.{name}]"
        fix = "JUDGE_PRICE_INPUT and JUDGE_PRICE_OUTPUT" if name == DEFAULT else keys
        raise UserError(f"A budget needs prices. Set {fix}, per million tokens. A judge that is free may have 0.")
