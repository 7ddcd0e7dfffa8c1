"""What `audit` reads: a journal as it is, or a data file turned into one."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from reward_server import rewards
from reward_server.common.files import numbered_lines
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.faults import Failure
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Unusable
from reward_server.engine.config import Config
from reward_server.journal.measures import NOT_JUDGED
from reward_server.journal.writer import JournalFile
from reward_server.oversight.index import Index
from reward_server.workbench.feedback import Problems, progress
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import judging, score_each


def indexed(path: Path, problems: Problems, is_data: bool = False) -> Index:
    """A journal, with its index brought up to date. Raises UserError."""
    with progress("Indexing") as advance:
        return Index.of(path, problems, advance, is_data)


@contextlib.contextmanager
def opened(config: Config, path: Path, judged: bool, problems: Problems) -> Iterator[Index]:
    """A data file's rows go to the judge only if `judged`, as most signals need no verdict."""
    if is_journal(path):
        yield indexed(path, problems)
        return
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(JournalFile(Path(folder))) as file:

            def keep(given: Input, outcome: ScoredRollout) -> None:
                if outcome.case:
                    file.append(0.0, given.origin, outcome)

            inputs = read_inputs(path, config, problems)
            if judged:
                asyncio.run(_judge(config, inputs, keep))
            else:
                with progress("Reading") as advance:
                    for given in inputs:
                        keep(given, _unjudged(config, given))
                        advance()
        with contextlib.closing(indexed(Path(folder), problems, is_data=True)) as index:
            yield index


def is_journal(path: Path) -> bool:
    """Whether a path is a journal's folder or one of its files, and not a data file."""
    if not path.is_file():
        return path.is_dir()
    for _, line in numbered_lines(path, lambda _: None):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return {"format_version", "kind"} <= set(json.loads(line))
        break
    return False


async def _judge(config: Config, inputs: Iterator[Input], keep: Callable[[Input, ScoredRollout], None]) -> None:
    async with judging(config) as runtime:
        await score_each(runtime, inputs, keep)


def _unjudged(config: Config, given: Input) -> ScoredRollout:
    if isinstance(given.rollout, Unusable):
        return results.invalid(given.rollout)
    (case,) = rewards.prepare([given.rollout], config.settings.limits)
    unasked = Failure(NOT_JUDGED, "No judge was asked. Pass --judge for rewards.", caused_by_input=False)
    return ungraded(case, None if case.answer.gate else unasked)
