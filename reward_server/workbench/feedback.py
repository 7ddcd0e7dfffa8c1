"""What a command says on standard error while it works."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_NAMED_PROBLEMS = 50
_LINE_SECONDS = 10.0


class Problems:
    """Names the first bad rows and counts them all."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, message: str) -> None:
        self.count += 1
        if self.count <= _NAMED_PROBLEMS:
            print(message, file=sys.stderr)
        elif self.count == _NAMED_PROBLEMS + 1:
            print("Further bad rows are counted but not named.", file=sys.stderr)


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[], None]]:
    """Yields a function to call per rollout. A terminal gets a live counter, and a log a line now and then."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn(doing + ": {task.completed:,} rollouts"), TimeElapsedColumn()
    done, next_line = 0, time.monotonic() + _LINE_SECONDS
    live = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = live.add_task(doing, total=None)

    def advance() -> None:
        nonlocal done, next_line
        done += 1
        if console.is_terminal:
            live.update(task, completed=done)
        elif time.monotonic() > next_line:
            next_line = time.monotonic() + _LINE_SECONDS
            print(f"{doing}: {done:,} rollouts", file=sys.stderr)

    with live if console.is_terminal else contextlib.nullcontext():
        yield advance
