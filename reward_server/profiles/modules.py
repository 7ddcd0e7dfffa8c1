"""The Python modules of the user's own checks: which files they come from, and what those held at a load."""

import ast
import contextlib
import importlib.util
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from reward_server.common.errors import UserError
from reward_server.common.files import files_in
from reward_server.core.types import digest

log = logging.getLogger(__name__)
_NAME_IN_MODULE = re.compile(r"(\w{1,100}(?:\.\w{1,100}){0,9}):\w+")
_TAKEN = {*sys.stdlib_module_names, "__main__", "reward_server"}
# Equal copies of such a module may still read different data, or import different helpers.
_READS_BESIDE = re.compile(rb"__(?:file|path|import)__|\b(?:importlib|pkgutil)\b")


class Module(NamedTuple):
    """A module of the user's, which is imported from the folder `home`. A package with no `__init__.py` is a folder."""

    name: str
    home: Path
    file: Path


class _Source(NamedTuple):
    text: bytes
    imports: list[str]
    fault: str = ""


@dataclass(frozen=True, eq=False)
class UserModules:
    """The user's modules as they were when the profiles were loaded.

    `home_of` has the folder of each module that a profile names. Each such folder gets processes of its own, so two
    may have helpers of one name. For each, `files` has those modules and all that they import, by name.
    Any other module is looked for in `folders` last. `sources` has the files' bytes.
    """

    folders: tuple[str, ...]
    sources: dict[str, bytes]
    home_of: dict[str, str]
    files: dict[str, dict[str, str]]
    # Why some of those files cannot be compiled. Python may never come to import them.
    faults: dict[str, str]
    # The bytes of the user's further files, from when a process first imported them.
    met: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, folders: Iterable[Path], named: Sequence[Module], is_used: bool) -> "UserModules":
        """Reads the modules, if any check `is_used`. Raises UserError if two of the `named` ones clash."""
        folders, read, first = list(dict.fromkeys(folders)), cache(_read), dict[str, list[Module]]()
        for root in dict.fromkeys(named):
            modules = _with_imports(root, read)
            _require_alike(first.setdefault(root.name, modules), modules, read)
        found = cls(tuple(map(str, folders)), {}, {name: str(own[0].home) for name, own in first.items()}, {}, {})
        for name, modules in first.items():
            found.files.setdefault(found.home_of[name], {}).update({one.name: str(one.file) for one in modules})
            found.sources.update({str(one.file): read(one).text for one in modules if one.file.is_file()})
            found.faults.update({str(one.file): read(one).fault for one in modules if read(one).fault})
        # A module may also be imported by a name that is worked out.
        packages = dict.fromkeys(one.file.parent for one in named if one.file.parent != one.home)
        for path in (path for folder in (*folders, *packages) if is_used for path in files_in(folder, ".py")):
            with contextlib.suppress(OSError):
                found.sources.setdefault(str(path), path.read_bytes())
        for fault in found.faults.values():
            log.warning("%s. A check that imports it will fail.", fault)
        return found

    def meet(self, paths: Iterable[str]) -> None:
        """Keeps files that only Python could find, such as those in a folder that a module adds to its path."""
        for path in paths:
            with contextlib.suppress(OSError):
                self.met.setdefault(path, Path(path).read_bytes())

    @cached_property
    def imported(self) -> list[str]:
        """The files of the named modules and of all that they import."""
        return [file for own in self.files.values() for file in own.values() if file in self.sources]

    @cached_property
    def digest(self) -> str:
        """It changes with what the checks import, and not with the folders that this lies in."""
        return digest(ascii([self.sources[file] for file in self.imported]))[:12]


def _require_alike(first: list[Module], second: list[Module], read: Callable[[Module], _Source]) -> None:
    """A check is known by its name, so two of one name must be copies of each other, with all that they import."""
    by_name = {one.name: one for one in first}
    for one in second:
        other, text = by_name.get(one.name), read(one).text
        if other and other.file.samefile(one.file):
            continue
        if not other or text.splitlines() != read(other).text.splitlines() or _READS_BESIDE.search(text):
            differing = f", and they may differ in {one.name}" if one is not second[0] else ""
            clash = f"{first[0].file} and {second[0].file} are both the module {first[0].name}"
            raise UserError(f"{clash}{differing}. Rename one of them.")


def modules_named(file: Path, value: Any) -> Iterator[Module]:
    """Those that a profile's table names as "module:name", and that lie beside its file or in the working folder."""
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from modules_named(file, inner)
    elif isinstance(value, str) and (found := _NAME_IN_MODULE.fullmatch(value)):
        yield from filter(None, [_found(found[1], file.parent.absolute(), Path.cwd())])


def _found(name: str, *homes: Path) -> Module | None:
    parts = name.split(".")
    files = ((home, Path(f"{home.joinpath(*parts)}{end}")) for home in homes for end in ("/__init__.py", ".py"))
    return next((Module(name, home, file) for home, file in files if parts[0] not in _TAKEN and file.is_file()), None)


def _with_imports(named: Module, read: Callable[[Module], _Source]) -> list[Module]:
    """It, its packages, and all of the user's modules that it imports, even inside a function."""
    modules, seen = [named], {named}
    for one in modules:
        more = []
        if package := one.name.rpartition(".")[0]:
            more.append(_found(package, one.home) or Module(package, one.home, one.home.joinpath(*package.split("."))))
        for name in read(one).imports:
            is_inner = name.partition(".")[0] == one.name.partition(".")[0]
            found = _found(name, one.home) if is_inner else _found(name, one.home, Path.cwd())
            if found and (is_inner or _is_first(found)):
                more.append(found)
        modules += [module for module in dict.fromkeys(more) if module not in seen]
        seen.update(more)
    return modules


def _read(module: Module) -> _Source:
    text = b""
    try:
        text = b"" if module.file.is_dir() else module.file.read_bytes()
        return _Source(text, [*_imports_in(ast.parse(text, module.file), module)])
    except (OSError, SyntaxError, ValueError) as error:
        return _Source(text, [], f"{module.file} gives {type(error).__name__}: {error}")


def _imports_in(tree: ast.Module, module: Module) -> Iterator[str]:
    """The names that its import statements may mean as modules."""
    package = module.name.split(".")[: None if module.file.name == "__init__.py" else -1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            outer = package[: len(package) + 1 - node.level] if node.level else []
            if base := ".".join(filter(None, [*outer, node.module])):
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _is_first(module: Module) -> bool:
    """A helper does not displace an installed package, which other checks in its process may need."""
    spec = importlib.util.find_spec(module.name.partition(".")[0])
    if not (spec and spec.origin):
        return True
    home = Path(spec.origin).parents[bool(spec.submodule_search_locations)]
    return home.resolve() in (module.home.resolve(), Path.cwd().resolve())
