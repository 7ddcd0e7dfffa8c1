"""The judges of a process by name, and which of them takes a request's questions."""

from collections.abc import Mapping

from reward_server.judges.judge import Judge
from reward_server.judges.options import JudgeOptions
from reward_server.judges.surroundings import Surroundings


class Router:
    """Owns the judges."""

    def __init__(self, options: Mapping[str, JudgeOptions], around: Surroundings) -> None:
        self.around = around
        self.judges = {name: Judge(own, around) for name, own in options.items()}

    def choose(self, name: str) -> Judge:
        """The judge for a whole request. It is in an outage only if none can take over."""
        return self.judges[name]

    async def close(self) -> None:
        """Closes every judge."""
        for judge in self.judges.values():
            await judge.close()
