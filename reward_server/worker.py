"""The process in which checks run. It lies outside `engine`, so that it starts without the judges' libraries."""

import gc
import itertools
import json
import logging
import os
import pickle
import signal
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any, BinaryIO

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError

# However busy the machine is, a check ends after this many times its limit.
LONGEST = 20
# Stands before each request.
LENGTH = struct.Struct("!Q")
_INSTALLED = tuple(f"{Path(file).parent}{os.sep}" for file in (os.__file__, __file__))


def _received(requests: BinaryIO) -> Any:
    header = requests.read(LENGTH.size)
    return pickle.loads(requests.read(*LENGTH.unpack(header))) if header else None


@dataclass
class _Finder:
    """Finds each of the owner's modules where the server found it, though its file may be gone by now."""

    files: dict[str, str]
    first_path: str

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (file := self.files.get(name)):
            return None
        # As in plain Python, a folder that a module has put at the front of the path comes first.
        inserted = [*itertools.takewhile(self.first_path.__ne__, sys.path)]
        if PathFinder.find_spec(name.partition(".")[0], inserted):
            return None
        if file.endswith(".py"):
            return spec_from_file_location(name, file)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [file]
        return spec


@dataclass
class _LastFinder:
    """Looks beside the other profiles, after any folder that a module has added to the path."""

    folders: Sequence[str]

    def find_spec(self, name: str, package_path: object, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self.folders) if package_path is None else None


def _import_from(sources: dict[str, bytes], files: dict[str, str], folders: Sequence[str], imported: list[str]) -> None:
    """The owner's modules are as the server keeps them, whatever has been saved since. Others join `imported`."""
    sys.meta_path.insert(0, _Finder(files, sys.path[0]))
    sys.meta_path.append(_LastFinder(folders))
    from_disk = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if self.path in sources:
            return compile(sources[self.path], self.path, "exec", dont_inherit=True)
        if not (self.path.startswith(_INSTALLED) or "-packages" in self.path):
            imported.append(self.path)
        return from_disk(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def serve() -> None:
    """Runs the checks that come on standard input, until that ends."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    # What a check prints or reads must not be taken for a reply or a request.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    sources, files, folders = _received(requests)
    _import_from(sources, files, folders, imported := list[str]())
    while request := _received(requests):
        check, only_load = request
        reply: dict[str, object] = {}
        try:
            if only_load:
                check.load()
                # Else each full collection would walk all of its libraries, in the middle of some check.
                gc.freeze()
            else:
                # This ends a check that runs on after its server was killed.
                signal.alarm(int(LONGEST * check.seconds) + 5)
                reply = {"verdict": check.verdict().to_json()}
        except FieldError as error:
            reply = {"unusable": [error.reason, str(error)]}
        except Exception as error:
            reply = {"error": f"it raised {type(error).__name__}: {quoted(error, 200)}"}
        signal.alarm(0)
        reply["imported"], imported[:] = imported[:], []
        try:
            replies.write(json.dumps(reply) + "\n")
        except BrokenPipeError:
            # Its server has stopped. A usual exit would try the pipe again.
            os._exit(0)
