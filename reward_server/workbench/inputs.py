"""A data file's rows, read into rollouts."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from reward_server.common.errors import UserError
from reward_server.core.fields import FieldError, lower_keys
from reward_server.core.rows import Reading, Row
from reward_server.core.types import Origin, Rollout, Unusable
from reward_server.engine.config import Config
from reward_server.profiles.selection import Selection
from reward_server.rewards import default_tasks
from reward_server.workbench.exported import AsScored, result_in, still_too_long
from reward_server.workbench.feedback import Problems
from reward_server.workbench.rows import FileRow, read_rows

log = logging.getLogger(__name__)

# A reading keeps every long text that it has seen.
ROWS_PER_READER = 2048


class Input(NamedTuple):
    """A rollout to score. `source` is whatever the caller wants back beside its outcome.

    Rollouts of different `cohort`s are never ranked together.
    """

    rollout: Rollout | Unusable
    origin: Origin = Origin()
    source: Any = None
    cohort: str = ""


def read_inputs(path: Path, config: Config, problems: Problems, as_scored: bool = False) -> Iterator[Input]:
    """One input per row, with the row as its source. Bad rows are reported, and come as unusable.

    With `as_scored`, an exported row keeps its profile.
    """
    usable, selection, warned = False, config.selection(), set[str]()
    earlier = AsScored(selection, config.chosen) if as_scored else None
    for number, row in enumerate(read_rows(path)):
        if number % ROWS_PER_READER == 0:
            reading = Reading(config.settings.limits)
        found = input_of(row, selection, reading, earlier)
        for warning in reading.warnings - warned:
            warned.add(warning)
            log.warning(warning)
        if isinstance(found.rollout, Unusable):
            problems(found.rollout.detail)
        else:
            usable = True
        yield found
    if not usable:
        raise UserError(f"{path} has no usable row. A row needs `response`, and what its profile grades against.")


def input_of(row: FileRow, selection: Selection, reading: Reading, earlier: AsScored | None = None) -> Input:
    """A file's row as an input. One that cannot be used comes as unusable, with its place in the file."""
    if row.problem:
        return Input(Unusable("bad_row", row.problem), source=row)
    fields = default_tasks.in_own_names(lower_keys(row.fields))
    result, origin = result_in(fields), Origin()
    try:
        origin = _origin(Row(result or fields))
        rollout = (earlier.selection(result) if earlier else selection).read(fields, reading)
    except FieldError as error:
        named = selection.read(fields, reading)
        rollout = Unusable(error.reason, str(error), named.id, named.group, source=named.source)
    if isinstance(rollout, Unusable):
        return Input(
            Unusable(
                rollout.reason, f"{row.where}: {rollout.detail}", rollout.id, rollout.group, source=rollout.source
            ),
            origin,
            row,
        )
    return Input(still_too_long(rollout, result), origin, row, str(result.get("cohort") or ""))


def _origin(row: Row) -> Origin:
    run, lane, step = row.label("run"), row.label("lane"), row.label("step")
    if step is not None and not (str(step).strip().isdecimal() and len(str(step)) < 16):
        raise FieldError("`step` is not a whole number of 0 or more; mend it, or leave it out.")
    return Origin(str(lane or Origin().lane), None if run is None else str(run), None if step is None else int(step))


def under_prompt(config: Config, inputs: list[Input], prompt: str | None) -> list[Input]:
    """Usable inputs with another prompt in their profiles, if one is named. Raises UserError."""
    if not prompt:
        return inputs
    rollouts = [cast(Rollout, given.rollout) for given in inputs]
    profiles = {rollout.profile.digest: rollout.profile for rollout in rollouts}
    changed = {key: config.catalog.with_prompt(profile, prompt) for key, profile in profiles.items()}
    return [
        given._replace(rollout=replace(rollout, profile=changed[rollout.profile.digest]))
        for given, rollout in zip(inputs, rollouts, strict=True)
    ]
