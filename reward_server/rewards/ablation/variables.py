"""The TASK1_* and TASK2_* variables, with which launch scripts adjust the profile in use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reward_server.common.errors import UserError, quoted
from reward_server.core.profile import Count, Rate, Share

_SWITCHES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_EXPECTED: dict[Any, str] = {
    bool: "one of 1, true, yes, on, 0, false, no, off",
    Count: "a whole number, 0 or more",
    Rate: "a number such as 0.05, from 0 to 1000",
    Share: "a number from 0 to 1",
}
_TASK1_OPTIONS: dict[str, tuple[str, str, Any]] = {
    "COUNT_TOL": ("count", "tol", Count),
    "COUNT_BASE_RATE": ("count", "base", Rate),
    "COUNT_STEP": ("count", "step", Rate),
    "COUNT_CAP": ("count", "cap", Rate),
    "COUNT_SOFT_RATE": ("count", "soft_rate", Rate),
    "COUNT_FREE_EXTRA": ("count", "free_extra", Count),
    "COUNT_HARD_RATE": ("count", "hard_rate", Rate),
    "COUNT_HARD_THRESHOLD": ("count", "hard_threshold", Count),
    "DOUBLING_THRESHOLD": ("doubling", "threshold", Share),
    "DOUBLING_RATE": ("doubling", "rate", Rate),
    "DOUBLING_CAP": ("doubling", "cap", Rate),
    "RQ_VERBOSITY_THRESHOLD": ("rq_verbosity", "threshold", Count),
    "RQ_VERBOSITY_RATE": ("rq_verbosity", "rate", Rate),
    "RQ_VERBOSITY_CAP": ("rq_verbosity", "cap", Rate),
}
# For each list of tiers, the names of each tier's threshold and rate.
_TIERS = {
    scope: [(f"{stem}_THRESHOLD{suffix}", f"{stem}_PENALTY_RATE{suffix}") for suffix in suffixes]
    for scope, stem, suffixes in [
        ("answer", "LENGTH", ("", "_TIER2")),
        ("total", "TOTAL_LENGTH", ("", "_TIER2", "_TIER3")),
    ]
}
_SHARED: dict[str, Any] = {"BINARY_SCORING": bool, "DISABLE_RULE_PENALTY": bool}
_SHARED |= {name: Rate if "RATE" in name else Count for tiers in _TIERS.values() for tier in tiers for name in tier}
VARIABLES: dict[str, Any] = {
    **{f"TASK1_{name}": kind for name, (_, _, kind) in _TASK1_OPTIONS.items()},
    **{f"{task}_{name}": kind for task in ("TASK1", "TASK2") for name, kind in _SHARED.items()},
}
# The ports that launch scripts name. The server listens on each that is set.
SCRIPT_PORTS = ("TASK1_REWARD_PORT", "TASK2_REWARD_PORT", "COMBINED_REWARD_PORT")
_PER_TASK = "MAX_CONCURRENT", "REQUEST_TIMEOUT", "MAX_RETRIES", "VALIDATION_RETRIES", "MAX_OUTPUT_TOKENS", "EXTRA_BODY"
# The judge's variables, each with its spellings for the two tasks.
ALIASES = {f"JUDGE_{name}": [f"TASK1_JUDGE_{name}", f"TASK2_JUDGE_{name}"] for name in _PER_TASK}
PREFIXES = ("TASK1_", "TASK2_")


def _parse(name: str, text: str) -> Any:
    kind = VARIABLES[name]
    try:
        return _SWITCHES[text.lower()] if kind is bool else TypeAdapter(kind).validate_python(text)
    except (KeyError, ValidationError):
        raise UserError(f"{name} is {quoted(text)}; set it to {_EXPECTED[kind]}.") from None


@dataclass(frozen=True)
class Overrides:
    """The variables that are set, by name."""

    values: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Overrides":
        """Those in an environment. Raises UserError for an unusable value."""
        return cls({name: _parse(name, text) for name, text in environment.items() if name in VARIABLES})

    def apply(self, profile: dict[str, Any]) -> list[str]:
        """Changes a dumped profile in place. Returns a warning for each variable that could have no effect on it."""
        prefix = f"{profile['task'].upper()}_"
        values = {name.removeprefix(prefix): value for name, value in self.values.items() if name.startswith(prefix)}
        for name, (table, key, _) in _TASK1_OPTIONS.items():
            if name in values:
                profile[table][key] = values[name]
        profile["binary_scoring"] = values.get("BINARY_SCORING", profile["binary_scoring"])
        profile["rule_penalties"] = not values.get("DISABLE_RULE_PENALTY", not profile["rule_penalties"])
        warnings = []
        for scope, names in _TIERS.items():
            tiers = dict(enumerate(profile["length"][scope]))
            for index, (threshold, rate) in enumerate(names):
                keys = {threshold: "threshold", rate: "rate"}
                tier = tiers.get(index, {}) | {key: values[name] for name, key in keys.items() if name in values}
                if len(tier) == 2:
                    tiers[index] = tier
                elif tier and tier.get("rate") != 0:
                    warnings.append(
                        f"Profile {profile['name']} has no such tier, so it stays off "
                        f"until both {prefix}{threshold} and {prefix}{rate} are set."
                    )
            profile["length"][scope] = list(tiers.values())
        return warnings
