"""The judges of a process by name, and which of them takes a request's questions."""

import asyncio
from collections.abc import Collection, Mapping

from reward_server.common.tasks import Background
from reward_server.judges.backend import Services
from reward_server.judges.judge import Judge
from reward_server.judges.options import JudgeOptions

# How long a judge that a reload has replaced goes on serving the steps that had begun.
_RETIRED_SECONDS = 4300.0


class Router:
    """Picks one judge for a whole request, as two judges differ and GRPO would learn the difference."""

    def __init__(self, options: Mapping[str, JudgeOptions], services: Services) -> None:
        self.services = services
        self.judges: dict[str, Judge] = {}
        self._retired: list[Judge] = []
        self._background = Background()
        self.update(options)

    def choose(self, wanted: JudgeOptions, patience: float, earlier: Collection[str] = ()) -> Judge:
        """The judge for a request. It is in an outage only if none can take over.

        One that has been silent for `patience` gives way, and a fallback among `earlier` keeps what it has taken.
        """
        chain = self._chain(wanted)
        usable = [judge for judge in chain if not judge.outage] or chain
        answering = [judge for judge in usable if not judge.is_silent(patience)] or usable
        return next((judge for judge in answering if judge.name in earlier and judge is not chain[0]), answering[0])

    def gives_way(self, judge: Judge, patience: float) -> bool:
        """Whether a judge has been silent for so long, and has a fallback that has not."""
        if not (judge.options.fallback and judge.is_silent(patience)):
            return False
        return any(not (other.outage or other.is_silent(patience)) for other in self._chain(judge.options))

    def _chain(self, wanted: JudgeOptions) -> list[Judge]:
        chain = [judge for judge in self._retired if judge.options == wanted][-1:]
        name: str | None = wanted.name
        while name in self.judges:
            chain.append(judge := self.judges[name])
            name = judge.options.fallback
        # A judge whose verdicts have not changed gives way to its new self at once.
        if len(chain) > 1 and chain[0].name == chain[1].name and chain[0].scope == chain[1].scope:
            del chain[0]
        return chain

    def update(self, options: Mapping[str, JudgeOptions]) -> None:
        """Keeps each judge whose settings are the same, with its health and its cache."""
        kept = {name: judge for name, judge in self.judges.items() if judge.options == options.get(name)}
        for judge in (judge for name, judge in self.judges.items() if name not in kept):
            judge.endpoints.alerts.retire()
            self._retired.append(judge)
            self._background.start(self._close_later(judge))
        self.judges = {name: kept.get(name) or Judge(own, self.services) for name, own in options.items()}
        self.services.changes.notify()

    async def close(self) -> None:
        await self._background.stop()
        for judge in (*self.judges.values(), *self._retired):
            await judge.close()

    async def _close_later(self, judge: Judge) -> None:
        await asyncio.sleep(_RETIRED_SECONDS)
        self._retired.remove(judge)
        await judge.close()
