"""Data files: JSON Lines, a JSON array, CSV, TSV or Parquet. A row that cannot be read keeps its place."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reward_server.common.errors import UserError
from reward_server.common.files import numbered_lines, pasting_hint
from reward_server.core.fields import kind_of
from reward_server.workbench.tables import table_rows

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\x28\xb5\x2f\xfd": "compressed with zstd"}


class FileRow(NamedTuple):
    """`problem` says why there are no `fields`, and names the place itself."""

    where: str
    fields: dict[str, Any]
    problem: str | None = None


def read_rows(path: Path) -> Iterator[FileRow]:
    """Raises UserError if the file as a whole cannot be used."""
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
    def refuse(problem: str) -> None:
        raise UserError(problem)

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
        return _row(where, _DECODER.decode(line.strip()))
    except (ValueError, RecursionError) as error:
        return FileRow(where, {}, f"{where}: not valid JSON ({_cause(error, line)}). Write one JSON object per line.")


def _cause(error: Exception, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "nested too deeply, or a number too long"
    return error.msg.removesuffix(" at") + pasting_hint(text[error.pos : error.pos + 3])


def _row(where: str, value: Any) -> FileRow:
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
        yield _row(f"{path}, line {line}", value)


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise UserError(f"{path} is Parquet, which needs the `parquet` extra: pip install pyarrow") from None
    try:
        rows = (row for batch in ParquetFile(path).iter_batches(512) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield FileRow(f"{path}, row {number}", row)
    except (pyarrow.ArrowException, OSError, ValueError):
        raise UserError(f"{path} is a damaged or cut-off Parquet file. Copy it again.") from None
