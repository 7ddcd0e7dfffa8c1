"""Rows of any shape in Parquet, where a column has one type. A cell that does not fit is JSON text."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError

# A row's list of the columns in which it has JSON text. Without it, messages would be graded as the policy's own text.
_JSON_CELLS = "json_cells"
# Parquet gives all objects of a column the same keys, filled with nulls. These are read alike with or without them.
_NULLS_ARE_HARMLESS = {"prompt", "response", "chosen", "rejected", "messages", "rubric", "focuses", "metrics", "items"}


def write_parquet(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Writes the rows, which are all held in memory first. Raises UserError."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError("Parquet needs the `parquet` extra: pip install pyarrow") from None
    held = list(rows)
    columns = {name: [row.get(name) for row in held] for name in dict.fromkeys(name for row in held for name in row)}
    encoded: list[list[str]] = [[] for _ in held]
    for name, values in columns.items():
        for index, value in enumerate(() if _fits(name, values) else values):
            if not isinstance(value, str | None):
                values[index] = json.dumps(value)
                encoded[index].append(name)
    try:
        pyarrow.parquet.write_table(pyarrow.table(columns | ({_JSON_CELLS: encoded} if any(encoded) else {})), path)
    except (OSError, UnicodeError, OverflowError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot write {path} ({type(error).__name__}). Choose another folder, or .jsonl.") from None


def _fits(name: str, values: list[Any]) -> bool:
    import pyarrow

    if len({type(value) for value in values} - {type(None)}) > 1 or name == "parts":
        return False
    try:
        column = pyarrow.array(values)
    except (UnicodeError, OverflowError, pyarrow.ArrowException):
        return False
    is_kept = name in _NULLS_ARE_HARMLESS or json.dumps(column.to_pylist()) == json.dumps(values)
    return is_kept and "struct<>" not in str(column.type)


def decoded(row: dict[str, Any]) -> dict[str, Any]:
    """A row that `write_parquet` wrote, as it was. Raises ValueError."""
    if not isinstance(names := row.get(_JSON_CELLS), list):
        return row
    cells = {name: json.loads(cell) for name, cell in row.items() if name in names and isinstance(cell, str)}
    return {name: value for name, value in row.items() if name != _JSON_CELLS} | cells
