"""The program in an answer."""

import re
from collections.abc import Iterator, Sequence

_BACKTICKS, _TILDES = re.compile("`{3,}"), re.compile(r"[ \t]*(~{3,})[ \t]*[\w+-]*")
_CODE_INDENT = 4
_PYTHON_TAG = re.compile(r"[\s{.]*+(?:i?py|\Z)", re.IGNORECASE)
_NAMES_PYTHON = re.compile(r"py(?:thon3?)?\s*+", re.IGNORECASE)
_DEFINED = re.compile(r"^(?:(?:async +)?def|class) +(\w+)|^(\w+) *+[:=]", re.MULTILINE)
_READS_INPUT = re.compile(r"\b(?:input\(|stdin\b|fileinput\b|(?:open|read)\(0)")
_RETURNS = re.compile(r"\b(?:return|yield)\b")


def program_in(answer: str, names: Sequence[str] = ()) -> str:
    """The last block, but for those that only show a program's use or output. `names` are what the tests call."""
    blocks = list(_tagged_blocks(answer))
    python, wanted = [code for tag, code in blocks if _PYTHON_TAG.match(tag)], set(names)
    programs = [code for code in python if _is_program(code, wanted)] if python[1:] else []
    return (programs or python or [code for _, code in blocks] or [""])[-1]


def _is_program(code: str, names: set[str]) -> bool:
    if not names:
        return bool(_READS_INPUT.search(code))
    is_body = code.lstrip("\n")[:1].isspace() and _RETURNS.search(code)
    return bool(is_body) or any((found[1] or found[2]) in names for found in _DEFINED.finditer(code))


def fenced_blocks(text: str) -> list[str]:
    """The content of each block that is closed, less the indentation of its fence."""
    return [code for _, code in _tagged_blocks(text)]


def _tagged_blocks(text: str) -> Iterator[tuple[str, str]]:
    lines: list[str] = []
    fence, tag, indent = "", "", 0
    for line in text.replace("\r\n", "\n").split("\n"):
        if not fence:
            fence, lines = _opening_fence(line), []
            tag = line.partition(fence)[2] if fence else ""
            indent = _indent_of(line) if line.lstrip().startswith(fence) else 0
            continue
        line = line[min(indent, _indent_of(line)) :]
        code, found, rest = line.partition(fence)
        # A fence that is indented, or has code on both sides, is part of a string or a comment.
        is_last = fence[0] == "`" and rest.strip()[:1] in ("", "<") and fence not in rest
        if found and (is_last if code.strip() else len(code) < _CODE_INDENT):
            yield tag, "\n".join([*lines, code]).rstrip() + "\n"
            # A fence that names Python opens a block, so the one before it was a stray one, or was never closed.
            fence, tag, lines = fence if not code.strip() and _NAMES_PYTHON.fullmatch(rest) else "", rest, []
        else:
            lines.append(line)


def fenced(program: str) -> str:
    """A block from which `fenced_blocks` reads this program."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", program))])
    return f"{fence}python\n{program.rstrip()}\n{fence}"


def _opening_fence(line: str) -> str:
    """Words or a tag may come before backticks. With more of them after it, a fence is only quoted."""
    if found := _BACKTICKS.search(line):
        return "" if "`" in line[found.end() :] else found[0]
    return found[1] if (found := _TILDES.fullmatch(line.rstrip())) else ""


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
