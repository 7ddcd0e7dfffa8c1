"""The backends: each sends one question to one kind of judge, and answers a probe."""

from dataclasses import replace

from reward_server.core.profile import Api
from reward_server.judges.backend import Backend, Call, Response
from reward_server.judges.backends.chat.backend import ChatBackend
from reward_server.judges.backends.chat.priming import PrimingBackend
from reward_server.judges.backends.classify import ClassifyBackend
from reward_server.judges.backends.sandbox.bubblewrap import BubblewrapBackend
from reward_server.judges.backends.sandbox.fusion import FusionBackend
from reward_server.judges.ledger import Tokens
from reward_server.judges.options import EMBEDDED, JudgeOptions


class EmbeddedBackend(Backend):
    """The judge that needs no key, for trying things out. Each question guesses its own verdict from the wording."""

    async def send(self, call: Call) -> Response:
        return Response(replace(call.question.guess(), model=EMBEDDED))

    async def probe(self) -> None:
        pass

    def most_tokens(self, call: Call) -> Tokens:
        return Tokens()


def backend_for(options: JudgeOptions) -> type[Backend]:
    """The backend that a judge's settings call for."""
    if options.api == Api.CLASSIFY:
        return ClassifyBackend
    if options.is_sandbox:
        return FusionBackend if options.api_base else BubblewrapBackend
    if options.primes:
        return PrimingBackend
    return ChatBackend if options.api_base else EmbeddedBackend
