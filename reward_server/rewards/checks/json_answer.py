"""The field `answer` of a JSON object in a response. Models leave LaTeX unescaped, so no JSON parser can read it."""

import json
import re
from typing import NamedTuple

KEY = r'"[^"\n]{1,40}+"\s*+:'
_OPENING = re.compile(rf"\{{\s*+{KEY}")
# A string that is never closed runs to the end, which keeps the time linear.
_TOKEN = re.compile(
    r'(?P<key>"(?:final[ _]?)?answer"\s*+:)|"(?:[^"\\]|\\.)*+"?|[{}\[\]]|,(?=\s*+["}])', re.IGNORECASE | re.DOTALL
)
# JSON would take the start of \boxed, \frac, \neq, \right and \times for an escape.
_ESCAPED = re.compile(r'"(?:[^"\\]|\\(?:["\\/]|u[\da-fA-F]{4}|[rt](?![a-z])|n(?!(?:eq?|u|abla|ot|otin)(?![a-z]))))*+"')


class AnswerField(NamedTuple):
    """What the field holds, and where its object starts and ends."""

    text: str
    start: int
    end: int


def answer_field(text: str) -> AnswerField | None:
    """The field of the last object that has one. An object inside another does not count."""
    found, position = None, 0
    while opening := _OPENING.search(text, position):
        depth, value_at, value = 0, 0, None
        for token in _TOKEN.finditer(text, opening.start()):
            if depth == 1 and token["key"]:
                value_at = token.end()
            elif depth == 1 and value_at and token[0] in (",", "}"):
                value_at, value = 0, text[value_at : token.start()].strip()
            if not (depth := depth + (token[0] in ("{", "[")) - (token[0] in ("}", "]"))):
                position = token.end()
                break
        else:
            break
        if value is not None:
            found = AnswerField(_unquoted(value), opening.start(), position)
    return found


def _unquoted(value: str) -> str:
    if _ESCAPED.fullmatch(value):
        # Half of a surrogate pair could not be written to the journal.
        return str(json.loads(value, strict=False)).encode(errors="replace").decode()
    return value[1:-1] if value.startswith('"') and value.endswith('"') else value
