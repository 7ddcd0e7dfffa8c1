"""Data files: JSON Lines, a JSON array, CSV, TSV or Parquet. A row that cannot be read keeps its place."""

import ast
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reward_server.common.errors import UserError, quoted, refuse
from reward_server.common.files import numbered_lines, pasting_hint
from reward_server.core.fields import kind_of, unwrap_json
from reward_server.workbench.parquet import decoded

_DELIMITERS = ",\t;|"
_ANSWER_COLUMNS = {"response", "chosen", "rejected", "infer_task1_response", "infer_task2_response"}
# These hold text that may look like JSON, and are decoded only if they are chat messages.
_TEXT_COLUMNS = _ANSWER_COLUMNS | {"prompt", "question", "problem", "goal", "paper_context", "content"}
_REFERENCE_COLUMNS = {"answer", "solution", "ground_truth"}
_TEXT_COLUMNS |= _REFERENCE_COLUMNS | {"id", "group"}
_TITLE_LINES = 20
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\x28\xb5\x2f\xfd": "compressed with zstd"}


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
                yield line, _tables_row(columns, cells, delimiter)
            line = start + reader.line_num + 1
    except csv.Error as error:
        fix = 'Quote the cell, and double each " in it.'
        raise UserError(f"{name}, line {line}: not valid CSV ({error}). {fix}") from None


def _header(head: list[str]) -> tuple[int, str]:
    """The first line that names an answer's column, as a title may stand above it, and what separates its names."""
    for (number, line), delimiter in itertools.product(enumerate(head), _DELIMITERS):
        names = {name.strip(' "\r\n').lower() for name in line.split(delimiter)}
        if len(names) > 1 and names & _ANSWER_COLUMNS:
            return number, delimiter
    return 0, max(_DELIMITERS, key=(head or [""])[0].count)


def _tables_row(columns: list[str], cells: list[str], delimiter: str) -> dict[str, Any] | str:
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
    return cell if column in _TEXT_COLUMNS and not _is_chat(value) else value


def _is_chat(value: Any) -> bool:
    """An answer in JSON may have a key `role` too."""
    if not (isinstance(value, list) and all(isinstance(entry, dict) and "role" in entry for entry in value)):
        return False
    return any(entry.keys() & {"content", "parts", "refusal", "tool_calls"} for entry in value)


class FileRow(NamedTuple):
    """A row and where it stands. `problem` says why there are no `fields`, and names the place itself."""

    where: str
    fields: dict[str, Any]
    problem: str | None = None


def read_rows(path: Path) -> Iterator[FileRow]:
    """A data file's rows. Raises UserError if the file as a whole cannot be used."""
    magic = _first_bytes(path)
    if magic in _OTHER_FORMATS:
        raise UserError(f"{path} is {_OTHER_FORMATS[magic]}. Give JSON Lines, CSV or Parquet.")
    is_table = {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    rows = _parquet_rows(path) if magic == b"PAR1" else _table_rows(path) if is_table else _text_rows(path)
    if (first := next(rows, None)) is None:
        form = "a header and a line per row" if is_table else "one JSON object per line"
        raise UserError(f"{path} has no rows. Give a file with {form}.")
    yield first
    yield from rows


def _first_bytes(path: Path) -> bytes:
    try:
        # A pipe can be read only once.
        if path.is_fifo():
            return b""
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _table_rows(path: Path) -> Iterator[FileRow]:
    for number, row in table_rows(str(path), (line for _, line in numbered_lines(path, refuse, raw=True))):
        where = f"{path}, line {number}"
        yield FileRow(where, row) if isinstance(row, dict) else FileRow(where, {}, f"{where}: {row}.")


def _text_rows(path: Path) -> Iterator[FileRow]:
    undecoded: list[str] = []
    lines = numbered_lines(path, undecoded.append)
    for index, (number, line) in enumerate(lines):
        if index == 0 and (line.startswith("[") or line.strip() == "{"):
            whole = _rejoined(itertools.chain([(number, line)], lines))
            if undecoded:
                raise UserError(undecoded[0])
            yield from list(_document_rows(path, whole))
            return
        while undecoded:
            yield FileRow(str(path), {}, undecoded.pop(0))
        yield _line_row(f"{path}, line {number}", line)
    yield from (FileRow(str(path), {}, problem) for problem in undecoded)


def _line_row(where: str, line: str) -> FileRow:
    try:
        return _rows_row(where, _DECODER.decode(line.strip()))
    except (ValueError, RecursionError) as error:
        return FileRow(where, {}, f"{where}: not valid JSON ({_cause(error, line)}). Write one JSON object per line.")


def _cause(error: Exception, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "nested too deeply, or a number too long"
    return error.msg.removesuffix(" at") + pasting_hint(text[error.pos : error.pos + 3])


def _rows_row(where: str, value: Any) -> FileRow:
    if isinstance(value, dict):
        return FileRow(where, value)
    return FileRow(where, {}, f"{where}: the row is {kind_of(value)}; write a JSON object.")


def _rejoined(lines: Iterable[tuple[int, str]]) -> str:
    """The text with every line at its own number."""
    parts, last = [], 1
    for number, line in lines:
        parts += ["\n" * (number - last), line.rstrip("\n")]
        last = number
    return "".join(parts)


def _document_rows(path: Path, text: str) -> Iterator[FileRow]:
    """An array, or indented objects one after another as jq prints them."""
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        raise UserError(f"{path} starts a JSON array but does not end with `]`. It may be cut off; copy it again.")
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_ROWS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line)
            raise UserError(f"{path}, line {at}: not valid JSON ({_cause(error, text)}). Mend it.") from None
        yield _rows_row(f"{path}, line {line}", value)


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise UserError(f"{path} is Parquet, which needs the `parquet` extra: pip install pyarrow") from None
    try:
        rows = (row for batch in ParquetFile(path).iter_batches(512) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield FileRow(f"{path}, row {number}", decoded(row))
    except (pyarrow.ArrowException, OSError, ValueError):
        raise UserError(f"{path} is a damaged or cut-off Parquet file. Copy it again.") from None
