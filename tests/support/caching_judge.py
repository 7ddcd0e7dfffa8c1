"""The fake judge with a prefix cache that follows the rules on DeepSeek's page "Context Caching"."""

import asyncio
import bisect
import time
from collections import Counter

from tests.support.fake_judge import FakeJudge, says


def _common_start(one, other):
    return one[: bisect.bisect(range(1, len(one) + 1), False, key=lambda size: one[:size] != other[:size])]


class CachingJudge(FakeJudge):
    """A call hits only a whole *unit* that it starts with. An answered call leaves two units: its whole input, and
    what that has in common with earlier inputs. DeepSeek also cuts units at intervals that it does not state, and this
    judge does not.

    A unit can be hit `delay` seconds later. With an `end_of_turn`, an input's own unit ends in that mark.
    `seconds` is given the tokens that were not cached and those that were written.
    """

    def __init__(self):
        super().__init__()
        self.seconds = lambda fresh, output: 0.05
        self.delay, self.end_of_turn = 0, ""
        self.usage, self.hits = Counter(), []
        self._inputs, self._units = [], {}

    @property
    def primings(self):
        return [call for call in self.calls if call.is_priming]

    async def reply_to(self, call):
        self.calls.append(call)
        if scripted := self.script(call):
            return scripted
        text, now = call.text + self.end_of_turn, time.monotonic()
        cached = max((len(unit) for unit, at in self._units.items() if at <= now and text.startswith(unit)), default=0)
        content, finish = ("{", "length") if call.is_priming else (self.verdict(call), "stop")
        usage = {"prompt_tokens": len(text) // 4, "prompt_cache_hit_tokens": cached // 4}
        usage["completion_tokens"] = max(1, len(content) // 4)
        self.usage.update(usage)
        if not call.is_priming:
            self.hits.append(cached > len(text) - len(call.user) / 2)
        await asyncio.sleep(self.seconds((len(text) - cached) // 4, usage["completion_tokens"]))
        self._keep(text)
        return 200, says(content, finish)[1] | {"usage": usage}

    def _keep(self, text):
        place = bisect.bisect(self._inputs, text)
        nearest = self._inputs[max(0, place - 1) : place + 1]
        for unit in (text, *(_common_start(text, other) for other in nearest)):
            self._units.setdefault(unit, time.monotonic() + self.delay)
        self._inputs.insert(place, text)
