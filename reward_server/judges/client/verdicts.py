"""The judge's own last word in its reply. Slips of syntax are mended, and what is incomplete or quoted never counts."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from reward_server.core.questions import Question, UnusableVerdict, Verdict
from reward_server.core.turns import end_of_thinking

_OBJECT_START = re.compile(r'\{\s*+"')
_FENCED = re.compile(r"(?:```\w*\s*)?(\{.*\})(?:\s*```)?", re.DOTALL)
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}]', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'"(?:[^"\\]++|\\.)*+"?|,(?=\s*+[]}])', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_REASON = re.compile(r'("reason"\s*:\s*")((?:(?!"\s*[,}]\s*["{\]])[^\n]){0,2000}+)(?=")')
_BARE_QUOTE = re.compile(r'(?<!\\)"')
_GRADE_KEY = re.compile(r'"(?:score|matches)"\s*+:')
# Text in the data that could pass for a grade, in any quotes or none. It starts with a literal, which is quick to find.
_LIKE_A_GRADE = re.compile(r"""score(?:\\*+["'”]\s*+:|&(?:amp;)?quot;|\s*+:\s*+[01](?:\.\d)?\s*+[,}])""")
_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d*[1-9])?")
_ZERO_DECIMALS = re.compile(r"(?<=\d)\.0+(?!\d)")
# It is no mark of thinking in a rollout, as many policies are asked to show their reasoning in this tag.
_BEDROCK_THINKING = re.compile(r"(?:\s*+<reasoning>.*?(?:</reasoning>|\Z))++", re.DOTALL)
# Each false start may read to the end of the text, so their number bounds the time.
_MAX_OBJECTS = 200


def read_verdict(content: str, question: Question, sent: str) -> Verdict:
    """Raises UnusableVerdict. `sent` is the data, whose words are never a verdict, whoever repeats them."""
    key = question.reply_key
    suspect = bool(_LIKE_A_GRADE.search(sent))
    found = [verdict for verdict in _objects(content, key, suspect) if key in verdict]
    if suspect:
        data = html.unescape(html.unescape(sent))
        found = [verdict for verdict in found if not _is_quoted(verdict, key, data)]
        if any(verdict != found[0] for verdict in found) or (found and not _keys(found[0]) <= _keys(question.schema())):
            raise UnusableVerdict("it must be one JSON object with only the keys asked for, and quote no JSON")
    if not found:
        raise UnusableVerdict(f'it does not end with a complete JSON object of your own that has "{key}"')
    return question.read(found[-1])


def after_thinking(content: str) -> str:
    """A judge's reply without its thinking. It is empty if the thinking never ends."""
    if bedrock := _BEDROCK_THINKING.match(content):
        return content[bedrock.end() :]
    # A reply that starts with its verdict has no thinking, whatever tags it quotes later.
    position = end_of_thinking(content, opened=False if content.lstrip()[:1] in ("{", "`") else None)
    return "" if position is None else _without_later_thinking(content[position:])


def only_object(text: str) -> dict[str, Any] | None:
    """The JSON object that a text consists of, fenced or not."""
    whole = _FENCED.fullmatch(text.strip())
    return _decoded(whole[1]) if whole else None


def _objects(content: str, key: str, suspect: bool) -> Iterator[dict[str, Any]]:
    """The whole objects outside the thinking.

    Nothing inside a broken one counts, nor a draft before a broken verdict.
    """
    if whole := only_object(content):
        yield whole
        return
    content = after_thinking(content)
    if not suspect and (whole := only_object(_REASON.sub(_escape_quotes, content))):
        yield whole
        return
    position, stray = 0, ""
    for _ in range(_MAX_OBJECTS):
        if not (start := _OBJECT_START.search(content, position)):
            break
        end = _end_of_object(content, start.start())
        found = _decoded(content[start.start() : end])
        stray += content[position : start.start() if found else end]
        if found:
            if key in found and not suspect:
                stray = ""
            yield found
        elif suspect or _GRADE_KEY.search(content, start.start(), end):
            raise UnusableVerdict("it holds broken JSON")
        position = end
    stray += content[position:]
    if _GRADE_KEY.search(stray) or re.search(rf'"{key}"\s*+:', stray):
        raise UnusableVerdict("it holds grades outside a complete JSON object")


def _without_later_thinking(text: str) -> str:
    return re.sub(r"(?ims)^\s*<think>.*?(?:</think>|\Z)", "", text) if "<" in text else text


def _end_of_object(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return len(text)


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A quoted `", "score": 1` inside a reason would otherwise replace the real score.
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_no_repeats)


def _decoded(text: str) -> dict[str, Any] | None:
    for mend in (str, _without_slips):
        try:
            return dict(_DECODER.decode(mend(text)))
        except (ValueError, RecursionError):
            pass
    return None


def _without_slips(text: str) -> str:
    """Without trailing commas, and with backslashes that start no escape taken as written."""

    def mended(token: re.Match[str]) -> str:
        return "" if token[0] == "," else _ESCAPE.sub(lambda escape: escape[0] if escape[1] else "\\\\", token[0])

    return _STRING_OR_LAST_COMMA.sub(mended, text)


def _escape_quotes(reason: re.Match[str]) -> str:
    return reason[0] if "{" in reason[2] or '":' in reason[2] else reason[1] + _BARE_QUOTE.sub(r'\\"', reason[2])


def _is_quoted(verdict: dict[str, Any], key: str, data: str) -> bool:
    """Whether the data holds the same words and numbers in a row, however the judge has spaced or ordered them."""
    wanted = sorted(_words(json.dumps({key: verdict[key]}, ensure_ascii=False)))
    written = _words(data.replace("\\n", " "))
    starts = [index for index, word in enumerate(written) if word == key][:_MAX_OBJECTS]
    if any(sorted(written[start : start + len(wanted)]) == wanted for start in starts):
        return True
    return " ".join(_words(json.dumps(verdict[key], ensure_ascii=False))) in " ".join(written)


def _words(text: str) -> list[str]:
    return _WORD.findall(_ZERO_DECIMALS.sub("", text.lower()))


def _keys(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, list) else set()
