"""`calibrate`: a judge and a prompt, measured against labelled matches, grades or preferences."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core import agreement, results
from reward_server.core.fields import FieldError, lower_keys, unwrap_json
from reward_server.core.kind import Case, Outcome
from reward_server.core.questions import Verdict
from reward_server.core.rows import Reading, Row
from reward_server.core.types import EARNED, Rollout, Unusable
from reward_server.engine.setup import Setup
from reward_server.rewards.ablation.bullets import identity, parse_bullets
from reward_server.rewards.ablation.matches import Matches
from reward_server.rewards.ablation.question import ListQuestion
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, input_of
from reward_server.workbench.judging import judging, score_each
from reward_server.workbench.rows import FileRow, read_rows

_AS_TEXT = {"0": 0, "0.0": 0, "0.5": 0.5, "1": 1, "1.0": 1}
_FORM = 'give `matches` as a list of {"focus", "bullet", "score"}, counted from 1, and [] where nothing matches'


class _Labels(ABC):
    """One form of labels, and the judge's agreement with them."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self.rewards: list[tuple[float, float]] = []
        self.cached = 0

    @abstractmethod
    def read(self, row: Row, rollout: Rollout) -> Any:
        """A row's labels. Raises FieldError."""

    @abstractmethod
    def labelled(self, labels: Any, case: Case, verdict: Verdict) -> Verdict:
        """Compares labels with a verdict, and gives them as one."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """What this form reports."""

    def add(self, given: Input, outcome: Outcome) -> None:
        if not (outcome.case and outcome.verdicts):
            self.left_out[outcome.result.status] += 1
            return
        truth = self.labelled(given.source, outcome.case, outcome.verdicts[0])
        self.rewards.append((outcome.result.reward, results.scored(outcome.case, [truth]).result.reward))
        self.cached += int(outcome.result.metrics["cached"])


class _Matches(_Labels):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()

    def read(self, row: Row, rollout: Rollout) -> list[tuple[int, str, float]]:
        bullets = parse_bullets(rewards.prepare([rollout])[0].answer.text, rollout.profile.answer)
        try:
            matches = unwrap_json(row.stated("matches"))
            rows = [[float(lower_keys(match)[key]) for key in ("focus", "bullet", "score")] for match in matches]
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
            raise FieldError(_FORM) from None
        for focus, bullet, score in rows if bullets else ():
            if focus not in range(1, len(rollout.reference) + 1) or bullet not in range(1, len(bullets) + 1):
                sizes = f"{len(rollout.reference)} focuses and {len(bullets)} bullets"
                raise FieldError(
                    f"a match names focus {focus:g} and bullet {bullet:g}, and the row has {sizes}; {_FORM}"
                )
            if score not in (0, 0.5, 1):
                raise FieldError("a match's `score` is not 0, 0.5 or 1; mend it")
        return [(int(focus) - 1, bullets[int(bullet) - 1].heading, score) for focus, bullet, score in rows if bullets]

    def labelled(self, labels: Sequence[tuple[int, str, float]], case: Case, verdict: Verdict) -> Verdict:
        """A repeated heading is one candidate, with its best grade."""
        question = cast(ListQuestion, case.questions[0])
        shown = {identity(candidate.heading): index for index, candidate in enumerate(question.candidates)}
        by_grade = sorted(labels, key=lambda label: label[2])
        truth = {(f, shown[identity(h)]): grade for f, h, grade in by_grade if grade and identity(h) in shown}
        grades = Matches.of(verdict).grades()
        self._counts.update(
            labelled=len(truth),
            graded=len(grades),
            agreed=len(truth.keys() & grades.keys()),
            labelled_halves=list(truth.values()).count(0.5),
            graded_halves=list(grades.values()).count(0.5),
        )
        return Matches([(*pair, grade) for pair, grade in truth.items()]).verdict([""] * question.size)

    def figures(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "precision": counts["agreed"] / max(1, counts["graded"]),
            "recall": counts["agreed"] / max(1, counts["labelled"]),
            "f1": 2 * counts["agreed"] / max(1, counts["graded"] + counts["labelled"]),
            "half_share": counts["graded_halves"] / max(1, counts["graded"]),
            "labelled_half_share": counts["labelled_halves"] / max(1, counts["labelled"]),
            "reward_correlation": agreement.correlation(self.rewards),
        }


class _Grades(_Labels):
    def __init__(self) -> None:
        super().__init__()
        self._pairs: list[tuple[float, float]] = []

    def read(self, row: Row, rollout: Rollout) -> list[float | None]:
        stated, count = unwrap_json(row.get("labels")), len(rollout.reference)
        listed = stated if isinstance(stated, list) else []
        grades: list[Any] = [_AS_TEXT.get(grade, grade) if isinstance(grade, str) else grade for grade in listed]
        if len(grades) != count or not all(grade in (0, 0.5, 1, None) for grade in grades):
            raise FieldError(
                f"give `labels` as a list of {count} grades, one per criterion: 0, 0.5, 1, or null for none"
            )
        return grades

    def labelled(self, labels: Sequence[float | None], case: Case, verdict: Verdict) -> Verdict:
        """What has no label, such as a standing fault, keeps the judge's grade."""
        grades = dict(enumerate(verdict.grades))
        truth = {item: float(label) for item, label in enumerate(labels) if label is not None}
        self._pairs += [(grades[item], label) for item, label in truth.items()]
        return replace(verdict, grades=tuple((grades | truth).values()))

    def figures(self) -> dict[str, Any]:
        has_halves = any(label == 0.5 for _, label in self._pairs)
        # Against labels of yes and no, a criterion that is met in part is not met.
        pairs = self._pairs if has_halves else [(float(grade == 1), label) for grade, label in self._pairs]
        return {
            "accuracy": agreement.accuracy(pairs),
            "macro_f1": agreement.macro_f1(pairs),
            "kappa": agreement.kappa(pairs),
            "half_share": sum(grade == 0.5 for grade, _ in self._pairs) / max(1, len(pairs)),
            "reward_correlation": agreement.correlation(self.rewards),
        }


_FORMS: dict[str, type[_Matches | _Grades]] = {"task1": _Matches, "task2": _Grades}


class _Preferences:
    """Rows of `chosen` and `rejected`, each scored as a group of two."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self.rewards: list[tuple[float, float]] = []
        self.cached = 0
        self._chosen: Outcome | None = None

    def add(self, _: Input, outcome: Outcome) -> None:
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
    setup: Setup, path: Path, profiles: Sequence[str | None], prompts: Sequence[str], poolings: Sequence[str]
) -> dict[str, Any]:
    """A run for each profile, prompt and pooling mode. A profile of None is the one that each row gets by itself."""
    rows, runs, problems = list(read_rows(path)), [], Problems()
    for number, name in enumerate(profiles):
        form, inputs = _labelled_inputs(setup, rows, name, Problems() if number else problems)
        if not inputs:
            raise UserError(f"No row of {path} is labelled. Give `matches`, `labels`, or `chosen` and `rejected`.")
        for prompt in prompts or [""]:
            given = list(_under_prompt(setup, inputs, prompt))
            for pooling in poolings or [next((judge.pooling for judge in setup.judges.values()), "rollout")]:
                runs.append(
                    await _run(setup.with_judge_keys(pooling=pooling), form(), given, path) | {"pooling": pooling}
                )
    return {"runs": runs, "bad_rows": problems.count}


async def _run(setup: Setup, labels: _Labels | _Preferences, inputs: list[Input], path: Path) -> dict[str, Any]:
    profile = cast(Rollout, inputs[0].rollout).profile
    async with judging(replace(setup, chosen={profile.task: profile})) as runtime:
        await score_each(runtime, inputs, labels.add)
    if not labels.rewards:
        why = ", ".join(f"{n} {status}" for status, n in labels.left_out.items())
        hint = " This prompt needs a question under each heading." if getattr(profile, "with_questions", False) else ""
        raise UserError(f"No row of {path} got a verdict under the prompt {profile.prompt} ({why}).{hint}")
    judge = runtime.router.judges.get(setup.judge_of(profile))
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
    setup: Setup, rows: Sequence[FileRow], profile: str | None, problems: Problems
) -> tuple[type[_Matches | _Grades | _Preferences], list[Input]]:
    """The first usable row settles the file's form."""
    reading, inputs = Reading(setup.settings.limits), list[Input]()
    if any({"chosen", "rejected"} <= lower_keys(row.fields).keys() for row in rows):
        has_rubric = any(kind.claims(Row(rows[0].fields)) for kind in rewards.KINDS.values())
        selection = setup.selection(None, profile or (None if has_rubric else "rank"))
        for number, row in enumerate(rows):
            fields = lower_keys(row.fields) | {"group": number}
            pair = [
                input_of(row._replace(fields=fields | {"response": fields.get(key)}), selection, reading)
                for key in ("chosen", "rejected")
            ]
            if bad := [one.rollout.detail for one in pair if isinstance(one.rollout, Unusable)]:
                problems(bad[0].replace("`response`", "`chosen` and `rejected`"))
            else:
                inputs += pair
        return _Preferences, inputs
    form: type[_Matches | _Grades] = _Matches
    for row in rows:
        rollout = input_of(row, setup.selection(None, profile), reading).rollout
        if isinstance(rollout, Unusable):
            problems(rollout.detail)
            continue
        own = _FORMS.get(rollout.profile.task)
        try:
            if not own or (inputs and own is not form) or (profile and rollout.profile.name != profile):
                raise FieldError(
                    f"it gets the profile {rollout.profile.name}; give rows of one task, and a --profile for it"
                )
            inputs.append(Input(rollout, source=own().read(Row(row.fields), rollout)))
            form = own
        except FieldError as error:
            problems(f"{row.where}: {error}.")
    return form, inputs


def _under_prompt(setup: Setup, inputs: list[Input], prompt: str) -> Iterator[Input]:
    profile = cast(Rollout, inputs[0].rollout).profile
    changed = setup.catalog.with_prompt(profile, prompt) if prompt else None
    for given in inputs:
        yield given._replace(rollout=replace(cast(Rollout, given.rollout), profile=changed)) if changed else given
