"""The Python modules that profiles name, for the checks that are the user's own."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reward_server.common.errors import UserError
from reward_server.common.files import files_in

_NAME_IN_MODULE = re.compile(r"(\w{1,100}(?:\.\w{1,100}){0,9}):\w+")


class Module(NamedTuple):
    """A module's `file`. `top` is the first part of its name, which is found in the folder `home`."""

    top: str
    home: Path
    file: Path


@dataclass(frozen=True, eq=False)
class UserModules:
    """The folders in which a module may lie, and the modules as they were when the profiles were loaded.

    `homes` has the folder of each module that a profile names, so that no other of that name can stand in.
    """

    folders: tuple[str, ...]
    sources: dict[str, bytes]
    homes: dict[str, str]

    @classmethod
    def of(cls, folders: Iterable[Path], named: Sequence[Module], is_used: bool) -> "UserModules":
        """Reads the modules, if any check `is_used`. Raises UserError if two of the `named` ones clash."""
        folders, sources, first = list(dict.fromkeys(folders)), {}, dict[str, Module]()
        packages = [one.file.parent for one in named if one.file.parent != one.home]
        beside = [path for folder in (*folders, *packages) if is_used for path in files_in(folder, ".py")]
        for path in dict.fromkeys([*beside, *(one.file for one in named)]):
            with contextlib.suppress(OSError):
                sources[str(path)] = path.read_bytes()
        for one in named:
            other = first.setdefault(one.top, one)
            if not other.home.samefile(one.home) and sources.get(str(one.file)) != sources.get(str(other.file)):
                raise UserError(f"{other.file} and {one.file} are both the module {one.top}. Rename one of them.")
        return cls(tuple(map(str, folders)), sources, {top: str(one.home) for top, one in first.items()})


def modules_named(file: Path, value: Any) -> Iterator[Module]:
    """Those that a profile's table names as "module:name", and that lie beside its file or in the working folder."""
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from modules_named(file, inner)
    elif isinstance(value, str) and (found := _NAME_IN_MODULE.fullmatch(value)):
        top, *_ = parts = found[1].split(".")
        homes = () if top in sys.stdlib_module_names else (file.parent.absolute(), Path.cwd())
        endings = "/__init__.py", ".py"
        places = (Module(top, home, Path(f"{home.joinpath(*parts)}{end}")) for home in homes for end in endings)
        yield from [one for one in places if one.file.is_file()][:1]
