"""A journal's folder: its segments, the texts that they share, and the curves of segments that were deleted."""

import contextlib
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

from reward_server.common.errors import refuse
from reward_server.common.files import encoding_of, files_in, numbered_lines

TEXTS_FOLDER, CURVES_FOLDER = "papers", "curves"
_BUFFER_BYTES = 1 << 17
_NUMBERED = re.compile(r"(.+)\.\d{6,}\.jsonl")


class Segment(NamedTuple):
    """One file of records. Its `name` stays when it is compressed, and when only its curves are left."""

    name: str
    path: Path
    is_curves: bool = False

    @property
    def writer(self) -> str:
        """Equal for the segments that one process wrote, one after the other."""
        return found[1] if (found := _NUMBERED.fullmatch(self.name)) else self.name


def text_path(folder: Path, digest: str) -> Path:
    """Where a text that many records share is kept."""
    return folder / TEXTS_FOLDER / f"{digest}.txt"


def compressed(path: Path) -> Path:
    return path.with_name(f"{path.name}.gz")


def segments_of(path: Path) -> list[Segment]:
    """Those in a folder, by name, or the one file that is named. Raises UserError."""
    if not path.is_dir():
        return [Segment(path.name.removesuffix(".gz"), path)]
    # In the order in which a segment changes its form, so that none is missed while it does.
    plain, packed = files_in(path, ".jsonl"), files_in(path, ".gz")
    curves = files_in(path / CURVES_FOLDER, ".gz") if (path / CURVES_FOLDER).is_dir() else []
    found = {file.stem: Segment(file.stem, file, is_curves=True) for file in curves}
    found |= {file.stem: Segment(file.stem, file) for file in packed}
    for file in plain:
        with contextlib.suppress(FileNotFoundError):
            if file.name not in found or file.stat().st_size:
                found[file.name] = Segment(file.name, file)
    return sorted(found.values())


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A segment's lines as UTF-8, at the same offsets whether or not it has been compressed since."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(io.BufferedReader(io.FileIO(path), _BUFFER_BYTES))
        except FileNotFoundError:
            file = stack.enter_context(io.BufferedReader(io.FileIO(path := compressed(path)), _BUFFER_BYTES))
        is_packed = file.peek(2)[:2] == b"\x1f\x8b"
        stream = (
            stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=file), _BUFFER_BYTES)) if is_packed else file
        )
        if encoding_of(head := stream.peek(4)).startswith("utf-8") and b"\r{" not in head:
            yield cast(IO[bytes], stream)
        else:
            yield io.BytesIO(_saved_again(path))


def _saved_again(path: Path) -> bytes:
    return "".join(line.rstrip("\r\n") + "\n" for _, line in numbered_lines(path, refuse, raw=True)).encode()
