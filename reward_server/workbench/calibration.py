"""`calibrate`: a judge and a prompt, measured against labelled matches, grades or preferences."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core import agreement, results
from reward_server.core.fields import FieldError, lower_keys
from reward_server.core.kind import ScoredRollout
from reward_server.core.rows import Reading, Row
from reward_server.core.tools import Labels
from reward_server.core.types import EARNED, Rollout, Unusable
from reward_server.engine.config import Config
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, input_of, under_prompt
from reward_server.workbench.judging import judging, score_each
from reward_server.workbench.rows import FileRow, read_rows


class _Labelled:
    """Rows whose items are labelled, in the form that their kind of reward has."""

    def __init__(self, form: type[Labels]) -> None:
        self.labels, self.left_out, self.cached = form(), Counter[str](), 0
        self.rewards: list[tuple[float, float]] = []

    def add(self, given: Input, outcome: ScoredRollout) -> None:
        if not (outcome.case and outcome.verdicts):
            self.left_out[outcome.result.status] += 1
            return
        truth = self.labels.compare(given.source, outcome.case, outcome.verdicts[0])
        self.rewards.append((outcome.result.reward, results.scored(outcome.case, [truth]).result.reward))
        self.cached += int(outcome.result.metrics["cached"])

    def figures(self) -> dict[str, Any]:
        return self.labels.figures() | {"reward_correlation": agreement.correlation(self.rewards)}


class _Preferences:
    """Rows of `chosen` and `rejected`, each scored as a group of two."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self.rewards: list[tuple[float, float]] = []
        self.cached = 0
        self._chosen: ScoredRollout | None = None

    def add(self, _: Input, outcome: ScoredRollout) -> None:
        if not (chosen := self._chosen):
            self._chosen = outcome
            return
        self._chosen = None
        if lost := [one.result.status for one in (chosen, outcome) if one.result.status not in EARNED]:
            self.left_out[lost[0]] += 1
        else:
            self.rewards.append((chosen.result.reward, outcome.result.reward))
            self.cached += int(outcome.result.metrics["cached"])

    def figures(self) -> dict[str, Any]:
        ties, count = sum(a == b for a, b in self.rewards), max(1, len(self.rewards))
        return {"accuracy": (sum(a > b for a, b in self.rewards) + ties / 2) / count, "ties": ties / count}


async def calibrate(
    config: Config, path: Path, profiles: Sequence[str | None], prompts: Sequence[str], poolings: Sequence[str]
) -> dict[str, Any]:
    """A run for each profile, prompt and pooling mode. A profile of None is the one that each row gets by itself."""
    rows, runs, problems = list(read_rows(path)), [], Problems()
    for number, name in enumerate(profiles):
        form, inputs = _labelled_inputs(config, rows, name, Problems() if number else problems)
        if not inputs:
            raise UserError(
                f"No row of {path} has labels that can be used. Give `matches`, `labels`, or `chosen` and `rejected`."
            )
        for prompt in prompts or [""]:
            given = under_prompt(config, inputs, prompt)
            for pooling in poolings or [next((judge.pooling for judge in config.judges.values()), "rollout")]:
                labels = _Labelled(form) if form else _Preferences()
                run = await _run(config.with_judge_keys(pooling=pooling), labels, given, path)
                runs.append(run | {"pooling": pooling})
    return {"runs": runs, "bad_rows": problems.count}


async def _run(config: Config, labels: _Labelled | _Preferences, inputs: list[Input], path: Path) -> dict[str, Any]:
    profile = cast(Rollout, inputs[0].rollout).profile
    async with judging(replace(config, chosen={profile.task: profile})) as runtime:
        await score_each(runtime, inputs, labels.add)
    if not labels.rewards:
        why = ", ".join(f"{n} {status}" for status, n in labels.left_out.items())
        hint = labels.labels.hint(profile) if isinstance(labels, _Labelled) else ""
        raise UserError(f"No row of {path} got a verdict under the prompt {profile.prompt} ({why}). {hint}".rstrip())
    judge = runtime.router.judges.get(config.judge_of(profile))
    return {
        "judge": judge.model if judge else "none",
        "profile": profile.name,
        "prompt": profile.prompt_label,
        "n": len(labels.rewards),
        **labels.figures(),
        "cached": labels.cached,
        "left_out": dict(labels.left_out),
        "tokens": judge.usage.tokens if judge else {"input": 0, "cached_input": 0, "output": 0},
    }


def _labelled_inputs(
    config: Config, rows: Sequence[FileRow], profile: str | None, problems: Problems
) -> tuple[type[Labels] | None, list[Input]]:
    """The first usable row settles the file's form, which is None for preferences."""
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
                inputs += pair
        return None, inputs
    form = None
    for row in rows:
        rollout = input_of(row, config.selection(None, profile), reading).rollout
        if isinstance(rollout, Unusable):
            problems(rollout.detail)
            continue
        own = (case := rewards.parsed(rollout)).kind.tools.labels
        try:
            if not own:
                raise FieldError(f"the profile {rollout.profile.name} takes no labels; give `chosen` and `rejected`")
            if (inputs and own is not form) or (profile and rollout.profile.name != profile):
                fix = "give rows of one task, and a --profile for it"
                raise FieldError(f"it gets the profile {rollout.profile.name}; {fix}")
            inputs.append(Input(rollout, source=own().read(Row(row.fields), case)))
            form = own
        except FieldError as error:
            problems(f"{row.where}: {error}.")
    return form, inputs
