"""Errors that are the user's to fix, and their wording."""

import difflib
import json
from collections.abc import Iterable
from typing import NoReturn

from pydantic import ValidationError


class UserError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""


def refuse(problem: str) -> NoReturn:
    raise UserError(problem)


def quoted(value: object, limit: int = 60) -> str:
    """Outside text as one short, inert line, safe for logs, terminals and replies."""
    text = str(value)
    literal = json.dumps(text[:limit] + "…" * (len(text) > limit), ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\u{ord(char):04x}" for char in literal)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message, with the nearest known name if one is near."""
    nearest = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else "."


def explain(error: ValidationError) -> str:
    """Names the faulty fields but never their values, which may be secret or huge."""
    problems = []
    for problem in error.errors(include_input=False)[:5]:
        field = quoted(".".join(map(str, problem["loc"]))) + ": " if problem["loc"] else ""
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown key; remove it or mend its spelling" if unknown else problem["msg"]
        problems.append(field + message.removeprefix("Value error, "))
    return "; ".join(problems)


def first_problem(error: ValidationError) -> str:
    """What is wrong with a single value, without the value."""
    return error.errors()[0]["msg"].removeprefix("Value error, ")
