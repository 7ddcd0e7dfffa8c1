"""`calibrate`: a judge and a prompt, measured against labelled matches, grades, answers or preferences."""

import contextlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core.fields import FieldError, lower_keys
from reward_server.core.rows import Reading, Row
from reward_server.core.types import Rollout, Unusable
from reward_server.engine.config import Config
from reward_server.judges.ledger import COUNTED
from reward_server.profiles.selection import Selection
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, input_of, under_prompt
from reward_server.workbench.judging import judging, score_each
from reward_server.workbench.labelled import Answers, Items, Label, Preferences, Tally, has_label, read_label
from reward_server.workbench.rows import FileRow, read_rows

_WORST = 5


async def calibrate(
    config: Config, path: Path, profiles: Sequence[str | None], prompts: Sequence[str], poolings: Sequence[str]
) -> dict[str, Any]:
    """A run for each profile, prompt and pooling mode. A profile of None is the one that each row gets by itself."""
    rows, runs, problems = list(read_rows(path)), [], Problems()
    for number, name in enumerate(profiles):
        form, inputs = _labelled_inputs(config, rows, name, Problems() if number else problems)
        if not inputs:
            raise UserError(
                f"No row of {path} has labels that can be used. "
                "Give `matches`, `labels`, `label`, or `chosen` and `rejected`."
            )
        for prompt in prompts or [""]:
            given = under_prompt(config, inputs, prompt)
            for pooling in poolings or [next((judge.pooling for judge in config.judges.values()), "rollout")]:
                labels = form()
                run = await _run(config.with_judge_keys(pooling=pooling), labels, given, path)
                runs.append(run | {"pooling": pooling})
    return {"runs": runs, "bad_rows": problems.count}


async def _run(config: Config, labels: Tally, inputs: list[Input], path: Path) -> dict[str, Any]:
    profile = cast(Rollout, inputs[0].rollout).profile
    async with judging(replace(config, chosen={profile.task: profile})) as runtime:
        await score_each(runtime, inputs, labels.add)
    if not labels.rewards:
        why, hint = ", ".join(f"{n} {status}" for status, n in labels.left_out.items()), labels.hint(profile)
        raise UserError(
            f"No row of {path} got a verdict under {profile.prompt or profile.name} ({why}). {hint}".rstrip()
        )
    profiles = {one.digest: one for one in (cast(Rollout, given.rollout).profile for given in inputs)}
    judges = [judge for name in config.judges_of(*profiles.values()) if (judge := runtime.router.judges.get(name))]
    return {
        "judge": ", ".join(judge.model for judge in judges) or "none",
        "profile": profile.name.partition("/")[0],
        "prompt": profile.prompt_label,
        "n": len(labels.rewards),
        **labels.figures(),
        "intervals": labels.intervals(),
        "cached": labels.cached,
        "left_out": dict(labels.left_out),
        "calls": sum(judge.usage.calls for judge in judges),
        "tokens": {kind: sum(judge.usage.tokens[kind] for judge in judges) for kind in COUNTED},
        "cost": sum(judge.usage.spend for judge in judges) if all(judge.options.priced for judge in judges) else None,
        "worst": [miss._asdict() for miss in heapq.nlargest(_WORST, labels.misses, key=lambda miss: miss.gap)],
    }


def _labelled_inputs(
    config: Config, rows: Sequence[FileRow], profile: str | None, problems: Problems
) -> tuple[Callable[[], Tally], list[Input]]:
    """The first usable row settles the file's form."""
    reading, inputs = Reading(config.settings.limits), list[Input]()
    if any({"chosen", "rejected"} <= lower_keys(row.fields).keys() for row in rows):
        has_rubric = any(kind.default and kind.default.claims(Row(rows[0].fields)) for kind in rewards.KINDS.values())
        selection = config.selection(None, profile or (None if has_rubric else "rank"))
        for number, row in enumerate(rows):
            fields = lower_keys(row.fields) | {"group": number}
            sides = (row._replace(fields=fields | {"response": fields.get(key)}) for key in ("chosen", "rejected"))
            pair = [input_of(side, selection, reading) for side in sides]
            if bad := [one.rollout.detail for one in pair if isinstance(one.rollout, Unusable)]:
                problems(bad[0].replace("`response`", "`chosen` and `rejected`"))
            else:
                inputs += (one._replace(source=Label(row.where, None)) for one in pair)
        return Preferences, inputs
    form = None
    for row in rows:
        stated = Row(row.fields)
        rollout = input_of(row, _for_part(config.selection(None, profile), stated), reading).rollout
        if isinstance(rollout, Unusable):
            problems(rollout.detail)
            continue
        case = rewards.parsed(_without_mix(rollout))
        own = case.kind.tools.labels if stated.get("labels", "matches") or not has_label(stated) else None
        try:
            if (inputs and own is not form) or (profile and rollout.profile.name.partition("/")[0] != profile):
                fix = "give rows of one task with one form of labels, and a --profile for it"
                raise FieldError(f"it gets the profile {rollout.profile.name}; {fix}")
            labels = own().read(stated, case) if own else read_label(stated)
            inputs.append(Input(case.rollout, source=Label(row.where, labels)))
            form = own
        except FieldError as error:
            problems(f"{row.where}: {error}.")
    return partial(Items, form) if form else Answers, inputs


def _for_part(selection: Selection, row: Row) -> Selection:
    """The console saves a part's grades as a row for that part alone, with the part's path at the end of its `id`."""
    path = str(row.get("id")).partition("/")[2] if row.get("format_version") else ""
    for whole in [selection.named] if selection.named else selection.reachable():
        with contextlib.suppress(FieldError):
            if path and (part := whole.for_source(row.source(whole.source_column)).by_path().get(path)):
                return replace(selection, named=part.changed(name=f"{whole.name}/{part.name}"))
    return selection


def _without_mix(rollout: Rollout) -> Rollout:
    """Labels say nothing of what a mix adds to a route's reward."""
    profile = rollout.profile
    if not profile.lead or profile.name == profile.own_name:
        return rollout
    routed = rewards.parts_of(rollout)[profile.lead]
    return replace(routed, profile=routed.profile.model_copy(update={"name": profile.name}))
