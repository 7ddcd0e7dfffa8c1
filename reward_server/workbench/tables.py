"""CSV and TSV, as spreadsheets and pandas write them, with JSON in the cells."""

import ast
import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from reward_server.common.errors import UserError, quoted
from reward_server.core.fields import unwrap_json

_DELIMITERS = ",\t;|"
_ANSWER_COLUMNS = {"response", "chosen", "rejected", "infer_task1_response", "infer_task2_response"}
# These hold text that may look like JSON, and are decoded only if they are chat messages.
_TEXT_COLUMNS = _ANSWER_COLUMNS | {"prompt", "question", "problem", "goal", "paper_context", "content"}
_REFERENCE_COLUMNS = {"answer", "solution", "ground_truth"}
_TEXT_COLUMNS |= _REFERENCE_COLUMNS | {"id", "group"}
_TITLE_LINES = 20


def table_rows(name: str, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each row's first line, with its fields or with what is wrong with it."""
    csv.field_size_limit(1 << 30)
    lines = iter(lines)
    head = list(itertools.islice(lines, _TITLE_LINES))
    start, delimiter = _header(head)
    reader = csv.reader(
        itertools.chain(head[start:], lines), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
    )
    line = start + 1
    try:
        columns = [column.strip() for column in next(reader, [])]
        named = [column.lower() for column in columns if column]
        if repeated := [column for column in named if named.count(column) > 1]:
            raise UserError(f"{name} has two columns named {quoted(repeated[0])}. Rename one.")
        line = start + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != columns:
                yield line, _row(columns, cells, delimiter)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{name}, line {line}: not valid CSV ({error}). Quote the cell, and double each " in it.'
        ) from None


def _header(head: list[str]) -> tuple[int, str]:
    """The first line that names an answer's column, as a title may stand above it, and what separates its names."""
    for (number, line), delimiter in itertools.product(enumerate(head), _DELIMITERS):
        names = {name.strip(' "\r\n').lower() for name in line.split(delimiter)}
        if len(names) > 1 and names & _ANSWER_COLUMNS:
            return number, delimiter
    return 0, max(_DELIMITERS, key=(head or [""])[0].count)


def _row(columns: list[str], cells: list[str], delimiter: str) -> dict[str, Any] | str:
    if any(map(str.strip, cells[len(columns) :])) or any(columns[len(cells) :]):
        return f"it has {len(cells)} cells for {len(columns)} columns. Quote each cell that holds {quoted(delimiter)}"
    return {column: _value(column.lower(), cell) for column, cell in zip(columns, cells, strict=False) if column}


def _value(column: str, cell: str) -> Any:
    value = unwrap_json(cell)
    if isinstance(value, str) and cell[:1] in ("[", "{"):
        # pandas writes lists as Python does. NumPy leaves out the commas, which would join the texts without a word.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if repr(literal := ast.literal_eval(cell)) == cell and isinstance(literal, list | dict):
                value = literal
    if column == "ground_truth" and isinstance(value, dict):
        return value
    if column in _REFERENCE_COLUMNS and isinstance(value, list) and value and all(isinstance(v, str) for v in value):
        # A list of right answers looks the same as a right answer that is a list, so both count.
        return [*value, cell]
    is_chat = isinstance(value, list) and value and all(isinstance(entry, dict) and "role" in entry for entry in value)
    return cell if column in _TEXT_COLUMNS and not is_chat else value
