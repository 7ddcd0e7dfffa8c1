"""`reward-server export`."""

import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from reward_server.common.errors import UserError


class Form(StrEnum):
    """What a line is."""

    ROWS = "rows"
    PAIRS = "pairs"
    BEST = "best"


def export(
    journal: Annotated[Path, typer.Argument(help="A journal's folder, or one of its files.")],
    form: Annotated[Form, typer.Option("--as", help="Rollouts, pairs for DPO, or best answers for SFT.")] = Form.ROWS,
    out: Annotated[Path | None, typer.Option(help="A .jsonl or .parquet file, in place of standard output.")] = None,
    run: Annotated[str | None, typer.Option(help="Only this run.")] = None,
    step: Annotated[int | None, typer.Option(help="Only this step.")] = None,
    status: Annotated[str | None, typer.Option(help="Only scored, gated, failed, zeroed or invalid.")] = None,
    worst: Annotated[int | None, typer.Option(min=1, help="Only so many, with the lowest rewards.")] = None,
) -> None:
    """Write a journal's rollouts as data."""
    from reward_server.common.files import write_output
    from reward_server.core.types import Status
    from reward_server.journal.reader import JournalReader
    from reward_server.workbench import export as forms
    from reward_server.workbench.feedback import Problems

    if status not in (None, *Status):
        raise UserError(f"--status is one of {', '.join(Status)}.")
    reader = JournalReader(journal, problems := Problems())
    write = {Form.ROWS: forms.rows, Form.PAIRS: forms.pairs, Form.BEST: forms.best}[form]
    rows = write(reader, forms.Wanted(run, step, status, worst), problems)
    if (first := next(rows, None)) is None:
        raise UserError(f"{journal} has no {form} that pass the filters. Check --run, --step and --status.")
    every = (row for part in ([first], rows) for row in part)
    if out and out.suffix.lower() == ".parquet":
        _write_parquet(out, every)
    elif out:
        write_output(out, (json.dumps(row) + "\n" for row in every), reader.files)
    else:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in every)


def _write_parquet(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError("Parquet needs the `parquet` extra: pip install pyarrow") from None
    held = list(rows)
    columns = {name: [row.get(name) for row in held] for name in dict.fromkeys(name for row in held for name in row)}
    for name, values in columns.items():
        # A column has one type, and ids or responses may have two.
        if len({type(value) for value in values} - {type(None)}) > 1 or name == "parts":
            columns[name] = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
    try:
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    except (OSError, UnicodeError, OverflowError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot write {path} ({type(error).__name__}). Choose another folder, or .jsonl.") from None
