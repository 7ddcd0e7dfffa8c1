"""Prompt files: front matter, then the instructions that the judge is sent."""

import re
from pathlib import Path

from reward_server.common.errors import UserError, quoted
from reward_server.common.files import files_in, read_text
from reward_server.core.types import Prompt, digest
from reward_server.rewards import KINDS

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
BUILT_IN = _PACKAGE / "judge_prompts" if (_PACKAGE / "judge_prompts").is_dir() else _PACKAGE.parent / "judge_prompts"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)
_EXAMPLE = "---\ntask: rubric\nreads: conversation\npurpose: One line.\n---"


def load_prompts(own_folder: Path | None = None) -> dict[str, Prompt]:
    """The built-in prompts and the user's own, by name."""
    prompts = {path.stem: _read(path) for path in files_in(BUILT_IN, ".md")}
    inline = {name: "".join(kind.prompt) for name, kind in KINDS.items() if kind.prompt}
    if taken := inline.keys() & prompts.keys():
        raise UserError(f"The installed reward {min(taken)} has the name of a built-in prompt. Rename its entry point.")
    prompts |= {name: Prompt(name, name, {}, "", text, digest(text)) for name, text in inline.items()}
    for path in files_in(own_folder, ".md") if own_folder else ():
        if path.stem.lower() == "readme":
            continue
        prompt = _read(path)
        if prompts.setdefault(prompt.name, prompt) != prompt:
            raise UserError(f"{path}: {prompt.name} is a built-in prompt, and those never change. Rename your file.")
    return prompts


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
        raise UserError(
            f"{path}: unknown key {quoted(min(unknown))}. The front matter has task, {', '.join(keys)} and purpose."
        )
    traits: dict[str, object] = {}
    for key, choices in keys.items():
        if (chosen := choices.get(fields.get(key, "").lower(), choices.get("*"))) is None:
            values = " or ".join(f"`{value}`" for value in choices if value)
            raise UserError(f"{path}: set `{key}` to {values} in the front matter.")
        traits.update(chosen)
    kind = KINDS[task]
    ending = kind.prompt.ending if kind.prompt else ""
    return Prompt(
        path.stem, kind.task, traits, fields.get("purpose", ""), parts[2].strip() + ending, digest(text + ending)
    )
