"""The Python modules that lie beside profiles, for the checks that are the user's own."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError
from reward_server.common.files import files_in

_NAME_IN_MODULE = re.compile(r"(\w{1,200})[\w.]*:\w+")


@dataclass(frozen=True, eq=False)
class Code:
    """The folders in which a module may lie, and the modules there as they were when the profiles were loaded.

    `homes` has the folder of each module that a profile beside it names. No other module of that name may stand in.
    """

    folders: tuple[str, ...]
    sources: dict[str, bytes]
    homes: dict[str, str]

    @classmethod
    def of(cls, folders: Iterable[Path], named: Iterable[Path], is_used: bool) -> "Code":
        """Reads the folders, if any check `is_used`. Raises UserError if two of the `named` modules clash."""
        folders, sources, first = list(dict.fromkeys(folders)), {}, dict[str, Path]()
        for path in (path for folder in folders if is_used for path in files_in(folder, ".py")):
            with contextlib.suppress(OSError):
                sources[str(path)] = path.read_bytes()
        for path in named:
            other = first.setdefault(path.stem, path)
            is_copy = path.is_file() and sources.get(str(path)) == sources.get(str(other))
            if not (is_copy or other.samefile(path)):
                raise UserError(f"{other} and {path} are both the module {path.stem}. Rename one of them.")
        return cls(tuple(map(str, folders)), sources, {name: str(path.parent) for name, path in first.items()})


def named_beside(file: Path, value: Any) -> Iterator[Path]:
    """The modules and packages beside a profile's file that its table names, as in `function = "module:name"`."""
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from named_beside(file, inner)
    elif isinstance(value, str) and (found := _NAME_IN_MODULE.fullmatch(value)):
        package = file.parent.absolute() / found[1]
        path = package if (package / "__init__.py").is_file() else package.with_suffix(".py")
        if found[1] not in sys.stdlib_module_names and path.exists():
            yield path
