"""What a reload takes up from the files, and what it leaves for a restart."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reward_server.common.errors import UserError
from reward_server.engine.setup import Setup

_TAKEN_UP = (
    "judge",
    "lanes",
    "second_opinion",
    "reward_budget",
    "reward_run_budget",
    "reward_prompts_dir",
    "reward_profiles_dir",
)


class Reloaded(NamedTuple):
    """A new setup, the names of what has changed, and the settings whose change needs a restart."""

    setup: Setup
    changed: list[str]
    needs_restart: list[str]


def load_again(old: Setup, lanes: Sequence[str | None]) -> Reloaded:
    """Reads the files again. Raises UserError if any is broken."""
    new = old.load_again()
    differing = [name for name, value in new.settings if value != getattr(old.settings, name)]
    later = [name for name in differing if not name.startswith(_TAKEN_UP)]
    new = replace(new, settings=new.settings.model_copy(update={name: getattr(old.settings, name) for name in later}))
    for lane in lanes:
        if lane and lane not in new.settings.lanes:
            raise UserError(
                f"The config file no longer has the lane {lane}, which is being served. Put it back, or restart."
            )
        new.require_judges(new.selection(lane))
    if _ports(new) != _ports(old):
        later.append("the lanes' ports")
    changed = [f"setting {name}" for name in differing if name not in later and not name.startswith("judge")]
    for kind, before, after in (
        ("profile", old.catalog.profiles, new.catalog.profiles),
        ("judge", old.judges, new.judges),
    ):
        changed += [f"{kind} {name}" for name in {**before, **after} if before.get(name) != after.get(name)]
    before_code, after_code = old.catalog.code.sources, new.catalog.code.sources
    changed += [f"module {Path(path).name}" for path in after_code if before_code.get(path) != after_code[path]]
    return Reloaded(new, changed, later)


def fingerprint(setup: Setup) -> list[tuple[str, int, int]]:
    """Changes when a file that a reload reads does."""
    folders = filter(None, (setup.settings.reward_prompts_dir, setup.settings.reward_profiles_dir))
    found = []
    for path in [*setup.files, *(p for folder in folders for p in sorted(folder.glob("[!.]*")) if p.suffix != ".pyc")]:
        with contextlib.suppress(OSError):
            if path.is_file():
                found.append((str(path), path.stat().st_mtime_ns, path.stat().st_size))
    return found


def _ports(setup: Setup) -> dict[str, int]:
    return {name: lane.port for name, lane in setup.settings.lanes.items()}
