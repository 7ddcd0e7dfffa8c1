"""`eval`: the benchmark, one file per checkpoint."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from reward_server.common.errors import UserError
from reward_server.common.files import write_output
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Status, digest
from reward_server.engine.config import Config
from reward_server.rewards import KINDS
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.intervals import interval
from reward_server.workbench.judging import judging, no_verdict, score_each

_FIGURES = (*(name for kind in KINDS.values() for name in kind.tools.figure_names), "reward")
_COMPARED = dict.fromkeys([*(name for kind in KINDS.values() for name in kind.tools.compared), "reward"])
_TIE = 1e-9


@dataclass
class Checkpoint:
    """One file's figures, by prompt."""

    path: Path
    statuses: Counter[str] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    prompts: set[str] = field(default_factory=set)
    # What its kinds of reward call a prompt.
    nouns: set[str] = field(default_factory=set)
    rows: defaultdict[str, list[dict[str, float]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, _: Input, outcome: ScoredRollout) -> None:
        self.statuses[outcome.result.status] += 1
        if not (case := outcome.case) or outcome.result.status == Status.FAILED:
            return
        answer, rollout = case.answer, case.rollout
        self.nouns.add(case.kind.tools.prompt_noun)
        self.formats[answer.flaw or answer.format] += 1
        self.prompts.update(filter(None, [case.profile.prompt_label]))
        # Not a `Group`: checkpoints may word their prompts differently, so the wording counts only as a last resort.
        key = digest(rollout.group_key[:4] if rollout.context.text or rollout.goal else rollout.group_key)[:16]
        prompt = next(name for name in (rollout.group, rollout.id, key) if name is not None)
        parts = {f"part/{name}": reward for name, reward in outcome.result.parts.items()}
        figures = case.kind.tools.figures(case, outcome) | parts | {"reward": outcome.result.reward}
        self.rows[str(prompt)].append(figures)

    @property
    def figures(self) -> list[str]:
        return list(dict.fromkeys([*_FIGURES, *(name for rows in self.rows.values() for row in rows for name in row)]))

    def by_prompt(self, figure: str) -> dict[str, float]:
        """A figure's mean for each prompt that has it."""
        values = {prompt: [row[figure] for row in rows if figure in row] for prompt, rows in self.rows.items()}
        return {prompt: fmean(own) for prompt, own in values.items() if own}

    def summary(self) -> dict[str, Any]:
        """Means over prompts, with their intervals."""
        values = {figure: list(self.by_prompt(figure).values()) for figure in self.figures}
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


async def evaluate(config: Config, paths: Sequence[Path], out: Path | None) -> dict[str, Any]:
    """Each file's figures, and each later file against the first."""
    if out and not (config.settings.redis_url or config.settings.reward_cache_file):
        config = config.with_settings(reward_cache_file=out / "verdicts.sqlite")
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"Cannot read {missing[0]}: there is no such file.")
    checkpoints = [Checkpoint(path) for path in paths]
    async with judging(config) as runtime:
        for checkpoint in checkpoints:
            inputs = read_inputs(checkpoint.path, config, Problems())
            # Without its step, so that a penalty's ramp cannot favour the earlier checkpoint.
            await score_each(runtime, (Input(given.rollout) for given in inputs), checkpoint.add)
            if checkpoint.statuses[Status.FAILED] and not checkpoint.statuses[Status.SCORED]:
                raise no_verdict(checkpoint.path)
    report = {
        "judge": runtime.model,
        "unit": nouns.pop() if len(nouns := set().union(*(one.nouns for one in checkpoints))) == 1 else "prompt",
        "runs": [checkpoint.summary() for checkpoint in checkpoints],
        "comparisons": [row for figure in _COMPARED for row in _compared(checkpoints, figure)],
    }
    if out:
        _keep(out, checkpoints, report)
    return report


def _compared(checkpoints: Sequence[Checkpoint], figure: str) -> list[dict[str, Any]]:
    """Each later file against the first, on the prompts that all of them have."""
    first, *others = (checkpoint.by_prompt(figure) for checkpoint in checkpoints)
    shared = set(first).intersection(*others)
    rows = []
    for checkpoint, other in zip(checkpoints[1:], others, strict=True) if shared else ():
        differences = [other[prompt] - first[prompt] for prompt in shared]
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
        figures = {figure: checkpoint.by_prompt(figure) for figure in checkpoint.figures}
        lines = (
            json.dumps({"paper": prompt, "n": len(rows)} | {f: own.get(prompt) for f, own in figures.items()}) + "\n"
            for prompt, rows in checkpoint.rows.items()
        )
        write_output(out / ("_".join(path.relative_to(root).parts) + ".papers.jsonl"), lines, paths)
    write_output(out / "summary.json", [json.dumps(report, indent=2), "\n"], paths)
