"""Prompt files, and profile files resolved against their parents, their prompts and the environment's overrides."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reward_server import rewards
from reward_server.common.errors import UserError, explain, quoted
from reward_server.common.files import files_in, read_text, read_toml
from reward_server.core.profile import Api, Profile
from reward_server.core.types import Prompt, digest
from reward_server.profiles.modules import Module, UserModules, modules_named
from reward_server.rewards import KINDS, default_tasks

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
BUILT_IN = _PACKAGE / "judge_prompts" if (_PACKAGE / "judge_prompts").is_dir() else _PACKAGE.parent / "judge_prompts"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)
_EXAMPLE = "---\ntask: rubric\nreads: conversation\npurpose: One line.\n---"
log = logging.getLogger(__name__)
FORMAT_VERSION = 1
# Each kind's profiles lie in its own folder.
_BUILT_IN = {
    path.stem: path
    for path in sorted(Path(rewards.__file__).parent.glob("*/profiles/*.toml"), key=lambda path: path.name)
}
# Users may have given these names to files of their own before they were built in, so theirs come first.
_LATER_NAMES = {"choice", "code", "instructions", "json", "math_judged", "reference", "tool_call"}


def load_prompts(own_folder: Path | None = None) -> dict[str, Prompt]:
    """The built-in prompts and the user's own, by name."""
    built_in = {path.stem: _read(path) for path in files_in(BUILT_IN, ".md")}
    prompts = {name: prompt for name, prompt in built_in.items() if name not in _LATER_NAMES}
    inline = {name: "".join(kind.prompt) for name, kind in KINDS.items() if kind.prompt}
    if taken := inline.keys() & prompts.keys():
        raise UserError(f"The installed reward {min(taken)} has the name of a built-in prompt. Rename its entry point.")
    prompts |= {name: Prompt(name, name, {}, "", text, digest(text)) for name, text in inline.items()}
    for path in files_in(own_folder, ".md") if own_folder else ():
        if path.stem.lower() == "readme":
            continue
        prompt, usual = _read(path), built_in.get(path.stem)
        if prompts.setdefault(prompt.name, prompt) != prompt or (
            usual and usual.task == prompt.task and usual != prompt
        ):
            raise UserError(f"{path}: {prompt.name} is a built-in prompt, and those never change. Rename your file.")
    # One whose name is taken is still there for the profiles of its own task.
    return prompts | {one.name if prompts.get(one.name, one) == one else one.label: one for one in built_in.values()}


def _read(path: Path) -> Prompt:
    text = read_text(path)
    parts = _FRONT_MATTER.fullmatch(text)
    if not parts or not parts[2].strip():
        raise UserError(f"{path}: a prompt file has front matter and then the instructions. Start with:\n{_EXAMPLE}")
    fields = {}
    for line in filter(str.strip, parts[1].split("\n")):
        key, _, value = line.partition(":")
        fields[key.strip().lower()] = value.strip().strip("\"'")
    task = fields.get("task", "").lower()
    if (keys := KINDS[task].prompt_keys if task in KINDS else None) is None:
        tasks = [name for name, kind in KINDS.items() if kind.prompt_keys is not None]
        raise UserError(f"{path}: set `task` to {' or '.join(tasks)} in the front matter.")
    if unknown := set(fields) - {"task", "purpose", *keys}:
        known = ", ".join(["task", *keys])
        raise UserError(f"{path}: unknown key {quoted(min(unknown))}. The front matter has {known} and purpose.")
    traits: dict[str, object] = {}
    for key, choices in keys.items():
        if (chosen := choices.get(fields.get(key, "").lower(), choices.get("*"))) is None:
            values = " or ".join(f"`{value}`" for value in choices if value)
            raise UserError(f"{path}: set `{key}` to {values} in the front matter.")
        traits.update(chosen)
    kind, purpose = KINDS[task], fields.get("purpose", "")
    ending = kind.prompt.ending if kind.prompt else ""
    return Prompt(path.stem, kind.task, traits, purpose, parts[2].strip() + ending, digest(text + ending))


def is_derived(key: str) -> bool:
    """Whether a profile's key is filled in by the loader, and not by its file."""
    return key in ("name", "prompt_label") or key.startswith("with_")


class Catalog:
    """Every profile that a request may name."""

    def __init__(
        self, prompts: Mapping[str, Prompt], overrides: default_tasks.Overrides, own_files: Iterable[Path] = ()
    ) -> None:
        self.overrides, self._prompts = overrides, prompts
        self._installed = [name for name, kind in KINDS.items() if kind.prompt]
        self._files, self._warnings, self._read = dict(_BUILT_IN), dict[str, list[str]](), list[Path]()
        self.profiles: dict[str, Profile] = {}
        self._modules: list[Module] = []
        for path in own_files:
            self._add(path)
        for name in self._installed:
            if self._is_taken(name):
                raise UserError(
                    f"{self._files[name]} and an installed reward are both named {name}. Rename one of them."
                )
            self._files[name] = Path(f"the installed reward {name}")
        while left := [name for name in self._files if name not in self.profiles]:
            self._loaded(left[0], ())
        files = {name: p for name, p in self._files.items() if p != _BUILT_IN.get(name) and name not in self._installed}
        self.own = [self.profiles[name] for name in files]
        # The user's own files that it was made from.
        self.files = tuple(dict.fromkeys([*files.values(), *self._read]))
        has_checks = any(part.sample_check() for own in self.own for part in own.with_parts())
        self.code = UserModules.of((path.parent.absolute() for path in files.values()), self._modules, has_checks)

    def get(self, name: str) -> Profile:
        """The profile of this name. Raises UserError."""
        if name not in self.profiles:
            raise UserError(f"Unknown `profile` {quoted(name)}. Use one of: {', '.join(self.profiles)}.")
        for warning in self._warnings.pop(name, ()):
            log.warning(warning)
        return self.profiles[name]

    def text_of(self, name: str) -> str:
        """A profile's file as it stands. An installed reward has none."""
        return "" if name in self._installed else read_text(self._files[name])

    def _is_taken(self, name: str) -> bool:
        return name in self._files and not (name in _LATER_NAMES and self._files[name] == _BUILT_IN.get(name))

    def _add(self, path: Path) -> None:
        if not re.fullmatch(r"[\w.-]+", path.stem):
            raise UserError(f"{path}: a profile is named after its file, so use letters, digits, '_', '.' and '-'.")
        # A file that is not there must not be reported as a clash of names.
        read_text(path)
        if not self._is_taken(path.stem):
            self._files[path.stem] = path
            self.profiles.pop(path.stem, None)
        elif self._files[path.stem].resolve() != path.resolve():
            raise UserError(f"{path}: there is already a profile named {path.stem}. Rename the file.")

    def _named_in(self, path: Path, stated: str) -> str:
        """The name of a profile that a file refers to. One that is not loaded may lie beside that file."""
        is_file = stated.lower().endswith(".toml") and stated not in self._files
        beside = path.parent / (stated if is_file else f"{stated}.toml")
        if is_file or not (self._is_taken(stated) or "/" in stated or not os.path.isfile(beside)):  # noqa: PTH113
            self._add(beside)
        return beside.stem if is_file else stated

    def _table(self, name: str, children: tuple[Path, ...] = ()) -> dict[str, Any]:
        if name in self._installed:
            return {"task": name, "prompt": name}
        # A user's own choice.toml may extend the built-in one.
        is_displaced = name in _LATER_NAMES and (self._files[name],) == children[-1:]
        if (path := _BUILT_IN[name] if is_displaced else self._files[name]) in children:
            raise UserError(f"{children[-1]}: `extends` goes round in a circle. Extend a built-in profile.")
        table = read_toml(path, FORMAT_VERSION)
        self._modules += modules_named(path, table)
        if derived := [key for key in table if is_derived(key)]:
            raise UserError(f"{path}: remove `{min(derived)}`. It comes from the file's name or from the prompt.")
        for key in (kind.file_key for kind in KINDS.values() if kind.file_key and kind.file_key in table):
            self._read.append(path.parent / Path(str(table[key])).expanduser())
            table[f"with_{key}"] = read_text(self._read[-1]).strip()
        if (parent := table.pop("extends", None)) is None:
            return table
        if not isinstance(parent, str) or (parent := self._named_in(path, parent)) not in self._files:
            raise UserError(f"{path} extends {quoted(parent)}, which is unknown. Use one of: {', '.join(self._files)}.")
        merged = self._table(parent, (*children, path))
        merged.pop("version", None)
        for key, value in table.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both_tables else value
        return merged

    def with_prompt(self, profile: Profile, name: str) -> Profile:
        """The profile under a prompt. Raises UserError if its kind has none of that name."""
        fitting = {prompt.name: prompt for prompt in self._prompts.values() if prompt.task == profile.task}
        if not (prompt := fitting.get(name)):
            raise UserError(
                f"there is no {profile.task} prompt {quoted(name)}. "
                f"Use one of {', '.join(fitting)}, or set REWARD_PROMPTS_DIR to the folder that holds yours."
            )
        unset = {key: False for key in type(profile).model_fields if key.startswith("with_")}
        settled = {"prompt": name, "prompt_label": prompt.label, **unset, **prompt.traits}
        return rewards.profile_from(profile.model_dump() | settled)

    def _loaded(self, name: str, wholes: tuple[str, ...]) -> Profile:
        if name not in self._files or name in wholes:
            raise ValueError(f"it names the profile {quoted(name)}; use another of: {', '.join(self._files)}")
        if name not in self.profiles:
            self.profiles[name] = self._load(name, (*wholes, name))
        return self.profiles[name]

    def _load(self, name: str, wholes: tuple[str, ...]) -> Profile:
        path, table = self._files[name], self._table(name)
        try:
            table = rewards.written_out(table | {"name": name})
        except ValueError as error:
            raise UserError(f"{path}: {error}.") from None
        if not isinstance(task := table["task"], str) or task not in KINDS:
            hint = 'Most profiles start with a line such as: extends = "rubric_chat"'
            raise UserError(f"{path}: set `task` to one of {', '.join(_tasks())}. {hint}")
        kind = KINDS[task]
        try:
            profile = rewards.stated_profile(table)
            profile = profile.linked(lambda part: self._loaded(self._named_in(path, part), wholes))
            if kind.prompt_keys is not None or profile.prompt:
                profile = self.with_prompt(profile, profile.prompt)
            if profile.samples > 1 and all(part.api is not Api.CHAT for part in profile.with_parts()):
                raise ValueError("`samples` is for a judge that writes its verdict, and this has none; remove it")
            warnings = list(profile.warnings())
        except ValidationError as error:
            raise UserError(f"{path}: {explain(error)}.") from None
        except (UserError, ValueError) as error:
            raise UserError(f"{path}: {str(error).rstrip('.')}.") from None
        for warning in warnings:
            log.warning("%s: %s", path, warning)
        stated = profile.model_dump()
        self._warnings[name] = self.overrides.apply(stated)
        return type(profile).model_validate(stated)


def _tasks() -> list[str]:
    """What a profile's `task` can say. The other kinds are chosen by a key, such as `check`."""
    return [name for name, kind in KINDS.items() if ":" not in name or kind.prompt_keys is not None]
