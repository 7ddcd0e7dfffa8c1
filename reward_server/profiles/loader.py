"""Profile files, resolved against their parents, their prompts and the environment's overrides."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reward_server.common.errors import UserError, explain, quoted
from reward_server.common.files import files_in, read_toml
from reward_server.core.profile import Profile
from reward_server.core.types import Prompt, Task
from reward_server.profiles.overrides import Overrides

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
DEFAULTS = {Task.FOCUSES: "tm_only", Task.RUBRIC: "rubric_v2"}
_BUILT_IN = Path(__file__).parent / "builtin"
_DERIVED_KEYS = {"name", "prompt_label", "with_questions"}
_KEYS_OF_ONE_TASK = {
    Task.FOCUSES: {"count", "doubling", "rq_verbosity", "markup_weights"},
    Task.RUBRIC: {"format_penalty", "standing_fault"},
}


class Catalog:
    """Every profile that a request may name."""

    def __init__(self, prompts: Mapping[str, Prompt], overrides: Overrides, own_files: Iterable[Path] = ()) -> None:
        self.overrides = overrides
        self._files = _by_name(own_files)
        self._warnings: dict[str, list[str]] = {}
        self.profiles: dict[str, Profile] = {}
        for name in self._files:
            stated = self._bind(name, self._table(name, ()), prompts).model_dump()
            self._warnings[name] = overrides.apply(stated)
            self.profiles[name] = Profile.model_validate(stated)

    def get(self, name: str) -> Profile:
        if name not in self.profiles:
            raise UserError(f"Unknown `profile` {quoted(name)}. Use one of: {', '.join(self.profiles)}.")
        for warning in self._warnings.pop(name, ()):
            log.warning(warning)
        return self.profiles[name]

    def _table(self, name: str, children: tuple[str, ...]) -> dict[str, Any]:
        path = self._files[name]
        table = read_toml(path, FORMAT_VERSION)
        if derived := _DERIVED_KEYS & set(table):
            raise UserError(f"{path}: remove `{min(derived)}`. It comes from the file's name or from the prompt.")
        parent = table.pop("extends", None)
        if parent is None:
            return table
        if not isinstance(parent, str) or parent not in self._files:
            raise UserError(f"{path} extends {quoted(parent)}, which is unknown. Use one of: {', '.join(self._files)}.")
        if parent in (*children, name):
            raise UserError(f"{path}: `extends` goes round in a circle. Extend a built-in profile.")
        merged = self._table(parent, (*children, name))
        merged.pop("version", None)
        for key, value in table.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both_tables else value
        return merged

    def _bind(self, name: str, table: dict[str, Any], prompts: Mapping[str, Prompt]) -> Profile:
        path = self._files[name]
        try:
            profile = Profile.model_validate(table | {"name": name, "prompt_label": "", "with_questions": False})
        except ValidationError as error:
            hint = "" if "task" in table else ' Most profiles start with a line such as: extends = "tm_only"'
            raise UserError(f"{path}: {explain(error)}.{hint}") from None
        if idle := {key for task, keys in _KEYS_OF_ONE_TASK.items() if task != profile.task for key in keys} & set(
            table
        ):
            raise UserError(f"{path}: `{min(idle)}` has no effect on {profile.task}; remove it.")
        prompt = prompts.get(profile.prompt)
        if not prompt or prompt.task != profile.task:
            fitting = ", ".join(p.name for p in prompts.values() if p.task == profile.task)
            raise UserError(
                f"{path}: there is no {profile.task} prompt {quoted(profile.prompt)}. "
                f"Use one of {fitting}, or set REWARD_PROMPTS_DIR to the folder that holds yours."
            )
        return profile.model_copy(update={"prompt_label": prompt.label, "with_questions": prompt.with_questions})


def _by_name(own_files: Iterable[Path]) -> dict[str, Path]:
    files = {path.stem: path for path in files_in(_BUILT_IN, ".toml")}
    for path in own_files:
        if not re.fullmatch(r"[\w.-]+", path.stem):
            raise UserError(f"{path}: a profile is named after its file, so use letters, digits, '_', '.' and '-'.")
        if files.setdefault(path.stem, path).resolve() != path.resolve():
            raise UserError(f"{path}: there is already a profile named {path.stem}. Rename the file.")
    return files
