"""A chat API's reply, read into a verdict.

The verdict is the judge's own last word. Slips of syntax are mended, and what is incomplete or quoted never counts.
"""

import asyncio
import html
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reward_server.core.faults import Fault, FaultKind
from reward_server.core.fields import well_formed
from reward_server.core.questions import TEXT, JudgeRequest, Verdict
from reward_server.core.schemas import UnusableVerdict
from reward_server.core.thinking import Thinking, end_of_thinking
from reward_server.judges.backends.chat.errors import classify
from reward_server.judges.ledger import Tokens

# Gemini adds its own cause, as in "content_filter: PROHIBITED_CONTENT".
_FILTERED = ("content_filter", "refusal", "safety", "prohibited_content", "sensitive")
# OpenAI says this in a 400 when the thinking has used up the limit.
_NEEDS_TOKENS = "try again with higher max_"
_ABORTED = ("error", "aborted", "abort", "insufficient_system_resource")
# No context is smaller, so a lower count is one that leaves out cached tokens, or no count at all.
_SMALLEST_CONTEXT = 500
_FAR_LESS = 0.7
# A text is looked at only if it has more characters a token than prose does.
_USUAL_CHARS_PER_TOKEN = 5
_SAME_CUT_TOKENS = 4
_IDEOGRAPHS = re.compile("[\u2e80-\ud7ff]{3}")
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
_LATER_THINKING = re.compile(r"(?ims)^[^\S\n]*+<think>.*?(?:</think>|\Z)")
# Each false start may read to the end of the text, so their number bounds the time.
_MAX_OBJECTS = 200


class Completion(NamedTuple):
    """What the judge said. `cut_off` means that it reached the token limit."""

    content: str
    model: str
    cut_off: bool
    tokens: Tokens = Tokens()


def read_completion(status: int, headers: Mapping[str, str], body: Any, sent: str = "") -> Completion:
    """The completion in an HTTP reply. Raises Fault. `sent` is the data, which an error may echo."""
    if not 200 <= status < 300:
        fault = classify(status, headers, body, sent)
        if _NEEDS_TOKENS in fault.provider_text.lower() and _NEEDS_TOKENS not in sent.lower():
            return Completion("", "", cut_off=True)
        raise fault
    choices = body.get("choices") if isinstance(body, dict) else None
    if not isinstance(choices, list) or not choices or not isinstance(choice := choices[0], dict) or body.get("error"):
        # Text that is no JSON may be a torn completion, whose words say nothing about the account.
        raise classify(200, headers, None if isinstance(body, str) else body, sent)
    if choice.get("error"):
        raise classify(200, headers, choice, sent)
    message = choice["message"] if isinstance(choice.get("message"), dict) else {}
    finish, content = str(choice.get("finish_reason")).lower(), message.get("content")
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and type(part.get("text")) is str)
        content = "".join(part["text"] for part in parts if part.get("type") not in ("thinking", "reasoning"))
    content = content.strip() if isinstance(content, str) else ""
    if finish.startswith(_FILTERED) or (message.get("refusal") and not content):
        raise Fault(FaultKind.REFUSED)
    cut_off = finish in ("length", "max_tokens")
    thinking = message.get("reasoning_content") or message.get("reasoning")
    # A server's reasoning parser takes all for thinking where the model does not think.
    if finish == "stop" and not content and isinstance(thinking, str) and only_object(thinking):
        content = thinking.strip()
    if finish in _ABORTED or not (content or cut_off):
        raise Fault(FaultKind.INCOMPLETE)
    return Completion(well_formed(content), model_in(body), cut_off)


def model_in(body: dict[str, Any]) -> str:
    """The name that a reply gives its model."""
    return well_formed(model[:200]) if isinstance(model := body.get("model"), str) else ""


class CutPrompts:
    """Notices a judge that silently cuts long prompts.

    Some providers leave cached tokens out of the count, so `tokens_read` tries as many new words before an alarm.
    """

    def __init__(self, tokens_read: Callable[[int], Awaitable[int]]) -> None:
        self._tokens_read = tokens_read
        self._most_read = 0
        self._cut_to: int | None = None
        self._trying = asyncio.Lock()

    async def check(self, texts: Sequence[str], tokens: Tokens) -> None:
        """Raises the fault OVERFLOW if the judge has read far less than these texts."""
        read = tokens.read
        self._most_read = max(self._most_read, read)
        is_dense = sum(map(len, texts)) < _USUAL_CHARS_PER_TOKEN * read
        if read < _SMALLEST_CONTEXT or (is_dense and not self._is_cut(read)):
            return
        fewest = sum(len(text.split()) + len(_IDEOGRAPHS.findall(text)) for text in texts)
        if read < _FAR_LESS * fewest:
            async with self._trying:
                if fewest > self._most_read and not self._is_cut(read):
                    if (fresh := await self._tokens_read(fewest)) < _FAR_LESS * fewest:
                        self._cut_to = read
                    self._most_read = max(self._most_read, fresh)
        if self._is_cut(read):
            raise Fault(
                FaultKind.OVERFLOW,
                f"the judge cuts long prompts to {read:,} tokens without saying so; raise its context, as with "
                "OLLAMA_CONTEXT_LENGTH, or set JUDGE_DETECT_CUT_PROMPTS=0 if its counts are wrong",
            )

    def _is_cut(self, read: int) -> bool:
        return self._cut_to is not None and abs(read - self._cut_to) <= _SAME_CUT_TOKENS


def read_verdict(content: str, question: JudgeRequest, sent: str) -> Verdict:
    """The judge's own verdict, never one from the data that was `sent`. Raises UnusableVerdict."""
    if not (key := question.reply_key):
        return question.read({TEXT: after_thinking(content).strip()})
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
    position = end_of_thinking(content, Thinking.NOT_OPENED if content.lstrip()[:1] in ("{", "`") else Thinking.TRUSTED)
    return "" if position is None else _LATER_THINKING.sub("", content[position:])


def only_object(text: str) -> dict[str, Any] | None:
    """The JSON object that a text consists of, fenced or not."""
    whole = _FENCED.fullmatch(text.strip())
    return _decoded(whole[1]) if whole else None


def _objects(content: str, key: str, suspect: bool) -> Iterator[dict[str, Any]]:
    """The whole objects outside the thinking, but none inside a broken one, nor a draft before a broken verdict."""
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
    # A lone grade says nothing of where it comes from, so there the reason counts too.
    is_lone = not isinstance(verdict[key], list | dict)
    own = verdict if is_lone else {key: verdict[key]}
    wanted, written = sorted(_words(json.dumps(own, ensure_ascii=False))), _words(data.replace("\\n", " "))
    starts = [index for index, word in enumerate(written) if word in own][:_MAX_OBJECTS]
    if any(sorted(written[start : start + len(wanted)]) == wanted for start in starts):
        return True
    return " ".join(_words(json.dumps(verdict if is_lone else verdict[key], ensure_ascii=False))) in " ".join(written)


def _words(text: str) -> list[str]:
    return _WORD.findall(_ZERO_DECIMALS.sub("", text.lower()))


def _keys(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, list) else set()


def billed_tokens(body: Any) -> tuple[Tokens, bool]:
    """What a reply says that it cost, and whether thinking was billed beside its completion."""
    usage = body.get("usage") if isinstance(body, dict) else None
    details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
    cached = _count(usage, "prompt_cache_hit_tokens") or _count(details, "cached_tokens")
    read = Tokens(_count(usage, "prompt_tokens"), cached or _count(usage, "cached_tokens"))
    # Gemini and Grok bill their thinking, and count it in the total alone.
    written, rest = _count(usage, "completion_tokens"), _count(usage, "total_tokens") - read.read
    return read._replace(output=max(written, rest), cache_write=_count(details, "cache_write_tokens")), rest > written


def _count(table: Any, key: str) -> int:
    value = table.get(key) if isinstance(table, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e9 else 0
