"""Text as editors, shells and Windows save it."""

import codecs
import contextlib
import gzip
import io
import json
import os
import re
import resource
import tomllib
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from reward_server.common.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_WANTED_FILES = 65_536
_MACOS_FILES = 10_240


def encoding_of(head: bytes) -> str:
    """The encoding that a text's first four bytes point to."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, the NULs around an ASCII first character give UTF-16 and UTF-32 away.
    return json.detect_encoding(head[:4]) if b"\0" in head[:2] else "utf-8-sig"


def read_text(path: Path) -> str:
    """The file's text with LF line ends."""
    try:
        data = path.read_bytes()
        text = data.decode(encoding_of(data))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(path: Path, problem: Callable[[str], None], raw: bool = False) -> Iterator[tuple[int, str]]:
    """Streams the lines that are not blank, or all as they are if `raw`, gzipped or not.

    `problem` hears of those that cannot be decoded.
    """
    number = 0
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            lines = io.TextIOWrapper(stream, encoding_of(stream.peek(4)), errors="surrogateescape")
            for number, line in enumerate(lines, 1):
                if not line.isascii() and _UNDECODED.search(line):
                    problem(f"{path}, line {number}: the text is not UTF-8. Save the file as UTF-8.")
                elif text := line.lstrip("\ufeff" if raw else "\ufeff \t\n"):
                    yield number, text
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        problem(f"{path} is damaged or cut off after line {number}. Copy it again.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def pasting_hint(text: str) -> str:
    """What a chat window or a word processor may have left in the text that a parser stopped at."""
    if text.lstrip().startswith(("```", "//", "/*", "#")):
        return "; remove the comment or the Markdown fence"
    return "; retype the curly quotes or invisible spaces" if set(text) & set("“”‘’\u00a0\u200b") else ""


def read_toml(path: Path, newest_version: int) -> dict[str, Any]:
    """The file's keys, less its checked `format_version`."""
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        hint = pasting_hint(text.split("\n")[int(at[1]) - 1] if at else "")
        raise UserError(f"{path} is not valid TOML: {error}{hint}.") from None
    check_version(table.pop("format_version", 1), newest_version, str(path))
    return table


def check_version(version: object, newest: int, where: str) -> None:
    """Raises UserError unless this release can read that format."""
    if str(version).removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise UserError(
            f"{where} has format version {version!r:.20}, and this release reads up to {newest}. "
            "Upgrade reward-server, or mend the number."
        )


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    """A reader sees the whole file or none of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{uuid.uuid4().hex[:6]}")
    try:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_output(path: Path, text: Iterable[str], inputs: Iterable[Path]) -> None:
    """A command's output file, which is never one of its inputs under any name."""
    try:
        if path.exists() and any(path.samefile(given) for given in inputs):
            raise UserError(f"{path} is the input. Name another file for the output.")
        if path.is_char_device() or path.is_fifo():
            with path.open("w", encoding="utf-8", errors="replace") as stream:
                stream.writelines(text)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), text)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name another place.") from None


def files_in(folder: Path, suffix: str) -> list[Path]:
    """A folder's files of one kind, without the hidden ones that editors and macOS leave beside them."""
    try:
        return sorted(p for p in folder.iterdir() if p.suffix.lower() == suffix and not p.name.startswith((".", "~")))
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None


def json_bytes(value: Any) -> bytes:
    """Pydantic's encoder is several times quicker. Only the standard one can write a lone surrogate."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        return json.dumps(value, default=vars, separators=(",", ":")).encode()


def raise_open_file_limit() -> None:
    """512 callers and 512 judge calls exceed the usual 1,024 descriptors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED_FILES, _MACOS_FILES):
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
