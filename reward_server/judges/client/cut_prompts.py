"""A judge that cuts a long prompt to fit and says nothing, as Ollama does. Only its count of tokens shows it."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from reward_server.core.faults import Fault, Kind
from reward_server.judges.client.usage import Tokens

# No context is smaller, so a lower count is one that leaves out cached tokens, or no count at all.
_SMALLEST_CONTEXT = 500
_FAR_LESS = 0.7
# A text is looked at only if it has more characters a token than prose does.
_USUAL_CHARS_PER_TOKEN = 5
_SAME_CUT_TOKENS = 4
_IDEOGRAPHS = re.compile("[\u2e80-\ud7ff]{3}")


class CutPrompt(Fault):
    """An overflow that no lower limit on the output can mend."""


class CutPrompts:
    """Some providers leave cached tokens out of the count, so `tokens_read` tries as many new words before an alarm."""

    def __init__(self, tokens_read: Callable[[int], Awaitable[int]]) -> None:
        self._tokens_read = tokens_read
        self._most_read = 0
        self._cut_to: int | None = None
        self._trying = asyncio.Lock()

    async def check(self, texts: Sequence[str], tokens: Tokens) -> None:
        """Raises the fault OVERFLOW if the judge has read far less than these texts."""
        read = tokens.read
        self._most_read = max(self._most_read, read)
        if read < _SMALLEST_CONTEXT or (
            sum(map(len, texts)) < _USUAL_CHARS_PER_TOKEN * read and not self._is_cut(read)
        ):
            return
        fewest = sum(len(text.split()) + len(_IDEOGRAPHS.findall(text)) for text in texts)
        if read < _FAR_LESS * fewest:
            async with self._trying:
                if fewest > self._most_read and not self._is_cut(read):
                    if (fresh := await self._tokens_read(fewest)) < _FAR_LESS * fewest:
                        self._cut_to = read
                    self._most_read = max(self._most_read, fresh)
        if self._is_cut(read):
            raise CutPrompt(
                Kind.OVERFLOW,
                f"the judge cuts long prompts to {read:,} tokens without saying so; raise its context, as with "
                "OLLAMA_CONTEXT_LENGTH, or set JUDGE_DETECT_CUT_PROMPTS=0 if its counts are wrong",
            )

    def _is_cut(self, read: int) -> bool:
        return self._cut_to is not None and abs(read - self._cut_to) <= _SAME_CUT_TOKENS
