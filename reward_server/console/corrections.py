"""Grades that a reader has corrected, kept beside the journal as files that `calibrate` reads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.common.files import check_version, numbered_lines, write_atomically
from reward_server.core.types import Rollout
from reward_server.workbench.export import row_of

FORMAT_VERSION = 1
FILES = {"task1": "matches.jsonl", "task2": "labels.jsonl"}


class Corrections:
    """A row per rollout, in a file per kind, as `calibrate` takes one kind at a time."""

    def __init__(self, journal: Path, task: str) -> None:
        self.path = (journal if journal.is_dir() else journal.parent) / "corrections" / FILES[task]

    def of(self, name: str) -> dict[int, tuple[float, int | None]] | None:
        """A rollout's corrected grade and bullet by item, counted from 1."""
        if not (row := self._rows().get(name)):
            return None
        if "labels" in row:
            return {item: (grade, None) for item, grade in enumerate(row["labels"], 1)}
        return {match["focus"]: (match["score"], match["bullet"]) for match in row["matches"]}

    def save(self, name: str, rollout: Rollout, form: Mapping[str, str]) -> None:
        """Replaces any earlier correction of this rollout. Raises UserError."""
        items = range(1, len(rollout.reference) + 1)
        if not all(form.get(f"grade{item}") in ("0", "0.5", "1") for item in items):
            raise UserError("Give every item the grade 0, 0.5 or 1.")
        grades = {item: float(form[f"grade{item}"]) for item in items}
        labels: dict[str, Any] = {"labels": list(grades.values())}
        if rollout.profile.task == "task1":
            bullets = {str(b.position) for b in rewards.prepare([rollout])[0].answer.bullets}
            if not all(form.get(f"bullet{item}") in bullets for item in items if grades[item]):
                raise UserError("A grade above 0 needs its bullet. Go back, and choose one.")
            labels = {
                "matches": [{"focus": n, "bullet": int(form[f"bullet{n}"]), "score": g} for n, g in grades.items() if g]
            }
        row = {"format_version": FORMAT_VERSION, "id": name, "profile": rollout.profile.name} | row_of(rollout) | labels
        rows = self._rows() | {name: row}
        try:
            self.path.parent.mkdir(exist_ok=True)
            write_atomically(self.path, (json.dumps(own) + "\n" for own in rows.values()))
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Make the folder writable.") from None

    def _rows(self) -> dict[str, dict[str, Any]]:
        rows = {}
        for number, line in numbered_lines(self.path, _refuse) if self.path.exists() else ():
            try:
                row = json.loads(line)
                check_version(row.get("format_version", 1), FORMAT_VERSION, str(self.path))
                rows[row.get("id", f"line {number}")] = row
            except (ValueError, AttributeError, TypeError):
                _refuse(f"{self.path}, line {number} is no correction. Mend it or remove it.")
        return rows


def _refuse(problem: str) -> None:
    # Writing the file again without that line would lose it.
    raise UserError(problem)
