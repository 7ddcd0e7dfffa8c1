"""`eval`: the benchmark, one file per checkpoint."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from reward_server.common.errors import UserError
from reward_server.common.files import write_output
from reward_server.core.case import Outcome
from reward_server.core.types import Format, Status
from reward_server.engine.runtime import running
from reward_server.settings import Setup
from reward_server.workbench.feedback import Problems
from reward_server.workbench.figures import FIGURES, figures_of, interval
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import score_each

_COMPARED = ("match_rate", "adj_score", "design_score", "reward")
_TIE = 1e-9


@dataclass
class Checkpoint:
    path: Path
    statuses: Counter[str] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    prompts: set[str] = field(default_factory=set)
    rows: defaultdict[str, list[dict[str, float]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, _: Input, outcome: Outcome) -> None:
        self.statuses[outcome.result.status] += 1
        if not (case := outcome.case) or outcome.result.status is Status.FAILED:
            return
        answer, rollout = case.answer, case.rollout
        flaw = "untagged" if answer.untagged else "missing_section" if answer.missing_sections else Format.OK
        self.formats[flaw if answer.format is Format.OK else answer.format] += 1
        self.prompts.add(case.profile.prompt_label)
        paper = next(name for name in (rollout.group, rollout.id, rollout.group_key[:16]) if name is not None)
        self.rows[str(paper)].append(figures_of(case, outcome))

    def by_paper(self, figure: str) -> dict[str, float]:
        values = {paper: [row[figure] for row in rows if figure in row] for paper, rows in self.rows.items()}
        return {paper: fmean(own) for paper, own in values.items() if own}

    def summary(self) -> dict[str, Any]:
        values = {figure: list(self.by_paper(figure).values()) for figure in FIGURES}
        return {
            "file": str(self.path),
            "n": self.statuses[Status.SCORED] + self.statuses[Status.GATED],
            "papers": len(self.rows),
            **{status.value: self.statuses[status] for status in (Status.GATED, Status.FAILED, Status.INVALID)},
            **{figure: fmean(own) if own else None for figure, own in values.items()},
            "intervals": {figure: interval(own) for figure, own in values.items()},
            "format": dict(self.formats.most_common()),
            "prompts": sorted(self.prompts),
        }


async def evaluate(setup: Setup, paths: Sequence[Path], out: Path | None) -> dict[str, Any]:
    if out and not (setup.settings.redis_url or setup.settings.reward_cache_file):
        setup = replace(
            setup, settings=setup.settings.model_copy(update={"reward_cache_file": out / "verdicts.sqlite"})
        )
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"Cannot read {missing[0]}: there is no such file.")
    checkpoints = [Checkpoint(path) for path in paths]
    async with running(setup) as runtime:
        for checkpoint in checkpoints:
            inputs = read_inputs(checkpoint.path, setup.settings, Problems())
            # Without its step, so that a penalty's ramp cannot favour the earlier checkpoint.
            await score_each(runtime, (Input(given.rollout) for given in inputs), setup.profiles(), checkpoint.add)
            if checkpoint.statuses[Status.FAILED] and not checkpoint.statuses[Status.SCORED]:
                raise UserError(
                    f"The judge gave no verdict on {checkpoint.path}. Check it with `reward-server doctor`."
                )
    report = {
        "judge": runtime.judge_name,
        "runs": [checkpoint.summary() for checkpoint in checkpoints],
        "comparisons": [row for figure in _COMPARED for row in _compared(checkpoints, figure)],
    }
    if out:
        _keep(out, checkpoints, report)
    return report


def _compared(checkpoints: Sequence[Checkpoint], figure: str) -> list[dict[str, Any]]:
    """Each later file against the first, on the papers that all of them have."""
    first, *others = (checkpoint.by_paper(figure) for checkpoint in checkpoints)
    shared = set(first).intersection(*others)
    rows = []
    for checkpoint, other in zip(checkpoints[1:], others, strict=True) if shared else ():
        differences = [other[paper] - first[paper] for paper in shared]
        wins, losses = sum(d > _TIE for d in differences), sum(d < -_TIE for d in differences)
        rows.append(
            {"file": str(checkpoint.path), "against": str(checkpoints[0].path), "figure": figure, "papers": len(shared)}
            | {"difference": fmean(differences), "interval": interval(differences)}
            | {"wins": wins, "ties": len(shared) - wins - losses, "losses": losses}
        )
    return rows


def _keep(out: Path, checkpoints: Sequence[Checkpoint], report: dict[str, Any]) -> None:
    paths = [checkpoint.path.absolute() for checkpoint in checkpoints]
    # Checkpoints' files often have one name in different folders.
    root = os.path.commonpath([path.parent for path in paths])
    for checkpoint, path in zip(checkpoints, paths, strict=True):
        figures = {figure: checkpoint.by_paper(figure) for figure in FIGURES}
        lines = (
            json.dumps({"paper": paper, "n": len(rows)} | {f: own.get(paper) for f, own in figures.items()}) + "\n"
            for paper, rows in checkpoint.rows.items()
        )
        write_output(out / ("_".join(path.relative_to(root).parts) + ".papers.jsonl"), lines, paths)
    write_output(out / "summary.json", [json.dumps(report, indent=2), "\n"], paths)
