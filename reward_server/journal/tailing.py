"""Reads a journal that is still being written, and finds any of its records again at once."""

import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from reward_server.common.files import encoding_of
from reward_server.journal.reader import JournalReader, Place, Record
from reward_server.journal.records import journal_files


class Rewritten(Exception):
    """A file that was read is gone or shorter, so the journal must be read afresh."""


class TailingReader(JournalReader):
    """Each iteration gives the records that are new. Raises Rewritten."""

    def __init__(self, path: Path, problem: Callable[[str], None]) -> None:
        super().__init__(path, problem)
        self._path = path
        # Where each line of a plain file starts, and where the next will. Other files are read once, whole.
        self._starts: dict[int, array[int]] = {}
        self._sizes: dict[int, int] = {}

    def __iter__(self) -> Iterator[Record]:
        present = journal_files(self._path)
        if not set(self.files) <= set(present):
            raise Rewritten
        self.files += [file for file in present if file not in self.files]
        return super().__iter__()

    def at(self, places: Iterable[Place]) -> Iterator[Record]:
        """In the order of the files."""
        by_file = defaultdict(set)
        for file, number in places:
            by_file[file].add(number)
        for file, numbers in sorted(by_file.items()):
            if file not in self._starts:
                yield from super().at((file, number) for number in numbers)
                continue
            with self.files[file].open("rb") as stream:
                for number in sorted(numbers):
                    stream.seek(self._starts[file][number - 1])
                    yield self._record(json.loads(stream.readline().decode(errors="replace")), (file, number))

    def _lines(self, file: int) -> Iterator[tuple[int, str]]:
        size, before = self.files[file].stat().st_size, self._sizes.get(file, 0)
        if size < before or (before and size != before and file not in self._starts):
            raise Rewritten
        self._sizes[file] = size
        if size == before:
            return
        with self.files[file].open("rb") as stream:
            if file not in self._starts and not _is_plain(stream.read(4)):
                yield from super()._lines(file)
                return
            starts = self._starts.setdefault(file, array("q", [0]))
            stream.seek(starts[-1])
            # A last line with no end is still being written, or was torn.
            while starts[-1] < size and (line := stream.readline()).endswith(b"\n"):
                starts.append(starts[-1] + len(line))
                if line.strip():
                    yield len(starts) - 1, line.decode(errors="replace")
        self._sizes[file] = max(size, starts[-1])


def _is_plain(head: bytes) -> bool:
    return head.startswith(b"{") and encoding_of(head).startswith("utf-8")
