"""Keeps a server's journal small. Deleting means reading, so that is done by a process of low priority."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from reward_server.common.errors import UserError
from reward_server.journal import retention
from reward_server.oversight.curves import curves_of
from reward_server.oversight.index import Index

_NICENESS = 10


def tidy(folder: Path, limit: int | None) -> None:
    """Every replica that shares the folder may call this at any time. Raises OSError."""
    retention.compress(folder)
    if limit and retention.is_over(folder, limit):
        command = [sys.executable, "-P", "-m", __name__, str(folder), str(limit)]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a session of its own, Ctrl-C lets it finish.
        done = subprocess.run(command, env=variables, capture_output=True, start_new_session=True, check=False)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])


def prune(folder: Path, limit: int) -> None:
    """The index reads a segment before it goes, as that keeps more than its curves do: whole groups, and phrases."""

    def index() -> None:
        with contextlib.suppress(UserError), contextlib.closing(Index(folder, lambda _: None)) as own:
            own.update(time.time())

    retention.prune(folder, limit, curves_of, index)


if __name__ == "__main__":
    os.nice(_NICENESS)
    prune(Path(sys.argv[1]), int(sys.argv[2]))
