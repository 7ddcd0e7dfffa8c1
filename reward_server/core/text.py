"""Control tokens, thinking and the answer block. Every scan is linear, as collapsed policies emit megabytes."""

import functools
import re
from dataclasses import dataclass

from reward_server.core.profile import Gate
from reward_server.core.types import Format

_NAMED_TOKENS = (
    *("<s>", "</s>", "<pad>", "<bos>", "<eos>", "<unk>", "<sep>", "<cls>", "<eod>", "<eot>", "<eop>", "<sop>"),
    *("<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<seed:bos>", "<seed:eos>", "<seed:pad>"),
    *("[PAD]", "[BOS]", "[EOS]", "[UNK]", "[SEP]", "[CLS]", "[INST]", "[/INST]", "[gMASK]", "[|endofturn|]"),
)
_BARRED_NAME = r"[|｜][^|｜<>\n]{1,64}+[|｜]"
CONTROL_TOKEN = "|".join([f"<{_BARRED_NAME}>", *map(re.escape, _NAMED_TOKENS)])
_REVERSED_TOKEN = "|".join([f">{_BARRED_NAME}<", *(re.escape(token[::-1]) for token in _NAMED_TOKENS)])
_LEADING = re.compile(rf"(?:\s++|\ufeff|{CONTROL_TOKEN})*+", re.IGNORECASE)
# Matched against the reversed text: searching for a run that ends the text would be quadratic.
_TRAILING = re.compile(rf"(?:\s++|{_REVERSED_TOKEN})*+", re.IGNORECASE)

_TAG_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL
_THINK_TAG = re.compile("<(/?)think>", _TAG_FLAGS)
_THINK_CLOSE = re.compile("</think>", _TAG_FLAGS)


def tokens(text: str) -> int:
    return max(len(text.split()), (len(text) + 3) // 4)


def _matched_length(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0


def clean(response: str) -> str:
    """The response without control tokens and white space at its ends, and with LF line ends."""
    text = response[_matched_length(_LEADING, response) :].rstrip()
    if _matched_length(_TRAILING, text[:-80:-1]):
        text = text[: len(text) - _matched_length(_TRAILING, text[::-1])]
    return text.replace("\r\n", "\n")


def _split_thinking(text: str) -> tuple[str, str]:
    """The text outside closed thinking: up to an unclosed <Think>, and from it on."""
    kept: list[str] = []
    position = 0
    while tag := _THINK_TAG.search(text, position):
        if tag[1]:
            kept.clear()
            position = tag.end()
            continue
        kept.append(text[position : tag.start()])
        close = _THINK_CLOSE.search(text, tag.end())
        if not close:
            return "".join(kept), text[tag.start() :]
        position = close.end()
    return "".join(kept) + text[position:], ""


@dataclass(frozen=True, slots=True)
class Block:
    """The answer block or, where `format` says that there is none, the response without its thinking."""

    text: str
    format: Format = Format.OK
    unclosed_think: bool = False
    follows_another: bool = False
    trailing_chars: int = 0

    def breach(self, gate: Gate) -> Format | None:
        """The optional gate rule that the text around the answer breaks."""
        if gate.unclosed_think and self.unclosed_think:
            return Format.UNCLOSED_THINK
        if gate.multiple_blocks and self.follows_another:
            return Format.MULTIPLE_BLOCKS
        if gate.max_trailing_chars is not None and self.trailing_chars > gate.max_trailing_chars:
            return Format.TRAILING_TEXT
        return None


@functools.cache
def _tag_patterns(tag: str) -> tuple[re.Pattern[str], ...]:
    opening, closing = re.escape(f"<{tag}>"), re.escape(f"</{tag}>")
    return tuple(re.compile(p, _TAG_FLAGS) for p in (opening, closing, f".*({opening})", f".*{closing}"))


def find_block(text: str, tag: str) -> Block:
    """The answer in a cleaned response. With no tag, all that is not thinking is the answer."""
    visible, unclosed = _split_thinking(text)
    if not tag:
        return Block(visible.strip(), unclosed_think=bool(unclosed))
    opening, closing, to_last_opening, to_last_closing = _tag_patterns(tag)
    rest = visible + unclosed
    start = to_last_opening.match(rest, 0, _matched_length(to_last_closing, rest))
    end = start and closing.search(rest, start.end())
    if not start or not end:
        missing = Format.NO_RESULT_CLOSE if opening.search(visible) else Format.NO_RESULT_OPEN
        return Block(visible.strip(), missing, bool(unclosed))
    first = opening.search(rest) or start
    return Block(
        rest[start.end() : end.start()].strip(),
        unclosed_think=bool(unclosed),
        follows_another=bool(closing.search(rest, first.end(), start.start(1))),
        trailing_chars=len(rest[end.end() :].strip()),
    )
