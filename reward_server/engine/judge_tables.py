"""The judges that the variables and the config file define, checked against each other."""

from collections.abc import Mapping

from pydantic import ValidationError

from reward_server.common.errors import UserError, quoted
from reward_server.common.options import Key, SettingsGroup
from reward_server.judges.options import DEFAULT, EMBEDDED, JudgeKeys, JudgeOptions, JudgeTable
from reward_server.settings import Settings

# What `--judge` takes for the judges that the profiles name.
API = "api"
_PRICES = {"price_input", "price_cached_input", "price_output"}


class _Keyed(SettingsGroup):
    key: Key


def read_judges(settings: Settings, variables: Mapping[str, str], embedded: bool) -> dict[str, JudgeOptions]:
    """The default one comes first, if it has an address and a model. Raises UserError."""
    stated = {
        key: getattr(settings, f"judge_{key}")
        for key in JudgeKeys.model_fields
        if f"judge_{key}" in settings.model_fields_set
    }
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
        if options.api_base and options.model:
            judges[name] = options
        elif name != DEFAULT:
            raise UserError(f"[judges.{name}] needs `api_base` and `model`.")
    _check_fallbacks(judges)
    if settings.reward_budget is not None or settings.reward_run_budget is not None:
        _check_prices(judges)
    return judges


def require_defined(name: str, judges: Mapping[str, JudgeOptions], where: str) -> None:
    """Raises UserError unless a setting names a judge that exists."""
    if name not in judges:
        known = f"Use one of {', '.join(judges)}, or define" if judges else "Define"
        raise UserError(
            f"{where} names the judge {quoted(name)}, which is unknown. {known} it under [judges] in the config file."
        )


def _key(judge: str, variable: str, variables: Mapping[str, str]) -> str:
    # The variable's name is not shown if it is unset and could be a key that was pasted in its place.
    if variable not in variables:
        shown = f"{variable}, which" if variable.isupper() and len(variable) < 32 else "a variable that"
        raise UserError(
            f"[judges.{judge}]: `api_key_env` names {shown} is unset. Set it, and give its name, never the key."
        )
    try:
        return _Keyed(key=variables[variable]).key
    except ValidationError as error:
        raise UserError(f"{variable}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def _check_fallbacks(judges: Mapping[str, JudgeOptions]) -> None:
    for name in judges:
        chain = [name]
        while fallback := judges[chain[-1]].fallback:
            require_defined(fallback, judges, f"`fallback` of [judges.{chain[-1]}]")
            if fallback in chain:
                raise UserError(
                    f"The judges' fallbacks form a loop: {' → '.join([*chain, fallback])}. Remove one `fallback`."
                )
            chain.append(fallback)


def _check_prices(judges: Mapping[str, JudgeOptions]) -> None:
    is_all_free = not any(judge.price_input or judge.price_output for judge in judges.values())
    for name in (name for name, judge in judges.items() if is_all_free or not judge.priced):
        fix = (
            "JUDGE_PRICE_INPUT and JUDGE_PRICE_OUTPUT"
            if name == DEFAULT
            else f"price_input and price_output in [judges.{name}]"
        )
        raise UserError(f"A budget needs prices. Set {fix}, per million tokens. A judge that is free may have 0.")
