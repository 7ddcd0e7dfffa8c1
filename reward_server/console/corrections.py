"""Grades that a reader has corrected, kept beside the journal as files that `calibrate` reads."""

import fcntl
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError, refuse
from reward_server.common.files import check_version, numbered_lines, write_atomically
from reward_server.core.tools import Display, Labels
from reward_server.core.types import Rollout, digest
from reward_server.workbench.exported import row_of

FORMAT_VERSION = 1


class Conflict(UserError):
    """Another reader has changed a correction since its form was shown."""


class Corrections:
    """A row per rollout, in a file per kind, as `calibrate` takes one kind at a time."""

    def __init__(self, journal: Path, labels: Labels) -> None:
        self.path = (journal if journal.is_dir() else journal.parent) / "corrections" / labels.file
        self._labels = labels

    def of(self, name: str) -> dict[int, tuple[float, int | None]] | None:
        """A rollout's corrected grade, and the entry that earns it, by item, counted from 1."""
        return self._labels.graded(row) if (row := self._rows().get(name)) else None

    def version(self, name: str) -> str:
        """Changes with a rollout's correction. A form carries it as `version`."""
        return digest(ascii(self.of(name)))[:12]

    def save(self, name: str, rollout: Rollout, display: Display, form: Mapping[str, str]) -> None:
        """Replaces this rollout's correction, or drops it if the form says `remove`. Raises UserError."""
        row = None if "remove" in form else self._row(name, rollout, display, form)
        try:
            self.path.parent.mkdir(exist_ok=True)
            # Several consoles may have one journal open.
            with (self.path.parent / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if form.get("version", version := self.version(name)) != version:
                    raise Conflict("Another reader has changed these grades since you opened the page.")
                rows = self._rows() | {name: row}
                write_atomically(self.path, (json.dumps(own) + "\n" for own in rows.values() if own))
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Make the folder writable.") from None

    def _row(self, name: str, rollout: Rollout, display: Display, form: Mapping[str, str]) -> dict[str, Any]:
        items, entries = range(1, len(rollout.reference) + 1), {str(at): at for at in display.entries}
        if not all(form.get(f"grade{item}") in ("0", "0.5", "1") for item in items):
            raise UserError("Give every item the grade 0, 0.5 or 1.")
        graded = {n: (float(form[f"grade{n}"]), entries.get(form.get(f"{display.noun}{n}", ""))) for n in items}
        if display.noun and any(grade and not entry for grade, entry in graded.values()):
            raise UserError(f"A grade above 0 needs its {display.noun}. Choose one.")
        about = {"format_version": FORMAT_VERSION, "id": name, "profile": rollout.profile.name}
        return about | row_of(rollout) | self._labels.written(graded) | {"id": name}

    def _rows(self) -> dict[str, dict[str, Any]]:
        rows = {}
        # Writing the file again without a line that cannot be read would lose it.
        for number, line in numbered_lines(self.path, refuse) if self.path.exists() else ():
            try:
                row = json.loads(line)
                check_version(row.get("format_version", 1), FORMAT_VERSION, str(self.path))
                rows[row.get("id", f"line {number}")] = row
            except (ValueError, AttributeError, TypeError):
                refuse(f"{self.path}, line {number} is no correction. Mend it or remove it.")
        return rows
