"""Prompt files: front matter, then the instructions that the judge is sent."""

import re
from pathlib import Path

from reward_server.common.errors import UserError, quoted
from reward_server.common.files import files_in, read_text
from reward_server.core.types import Prompt, Task, digest

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
BUILT_IN = _PACKAGE / "judge_prompts" if (_PACKAGE / "judge_prompts").is_dir() else _PACKAGE.parent / "judge_prompts"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)
_BULLET_FORMS = {"heading": False, "heading and question": True}
_EXAMPLE = "---\ntask: task1\nbullets: heading\npurpose: One line.\n---"


def load_prompts(own_folder: Path | None = None) -> dict[str, Prompt]:
    prompts = {path.stem: _read(path) for path in files_in(BUILT_IN, ".md")}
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
    if unknown := set(fields) - {"task", "bullets", "purpose"}:
        raise UserError(f"{path}: unknown key {quoted(min(unknown))}. The front matter has task, bullets and purpose.")
    if fields.get("task", "").lower() not in tuple(Task):
        raise UserError(f"{path}: set `task` to task1 or task2 in the front matter.")
    task, form = Task(fields["task"].lower()), fields.get("bullets", "").lower()
    if task is Task.FOCUSES and form not in _BULLET_FORMS:
        raise UserError(f"{path}: set `bullets` to `heading` or `heading and question` in the front matter.")
    with_questions = task is Task.FOCUSES and _BULLET_FORMS[form]
    return Prompt(path.stem, task, with_questions, fields.get("purpose", ""), parts[2].strip(), digest(text))
