"""A chat API whose prefix cache is primed.

DeepSeek caches a call's input as one unit, which a later call must start with in full. So a priming call has the prefix
and nothing after it. That also suits vLLM, SGLang and llama.cpp, which reuse any common start. OpenAI's newer models
cache only up to a breakpoint, so there every call marks where the prefix ends.
"""

import copy
from typing import Any
from urllib.parse import urlsplit

from reward_server.common.errors import quoted
from reward_server.common.urls import origin, scrub
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.types import digest
from reward_server.judges.backend import Call, Services
from reward_server.judges.backends.chat.backend import (
    LIMIT_KEYS,
    ChatBackend,
    ChatPayload,
    Dialect,
    may_have_breakpoints,
)
from reward_server.judges.backends.chat.replies import Completion
from reward_server.judges.ledger import Tokens, Usage
from reward_server.judges.options import JudgeOptions

# Some routes to OpenAI's models refuse a lower limit.
_OPENAI_OUTPUT_TOKENS = 16


class PrimingBackend(ChatBackend):
    """A chat backend that can also send a prefix alone."""

    def __init__(self, options: JudgeOptions, address: str, key: str, usage: Usage, services: Services) -> None:
        super().__init__(options, address, key, usage, services)
        is_openai = may_have_breakpoints(options.model, address)
        self._limit = _OPENAI_OUTPUT_TOKENS if is_openai else 1
        # None until a priming call has found out. No question is put at risk to learn it.
        self._takes_breakpoints: bool | None = None if is_openai else False

    async def prime(self, call: Call) -> None:
        """Has the judge read the call's prefix. Raises Fault."""
        chat, takes = self._priming_payload(call), self._takes_breakpoints
        try:
            await self._read_only(chat if takes is False else chat._replace(prefix=call.prefix))
            self._takes_breakpoints = takes is not False
        except Fault as fault:
            if fault.kind is not FaultKind.BAD_REQUEST or takes is not None:
                raise
            await self._read_only(chat)
            self._takes_breakpoints = bool(self._takes_breakpoints)
        self.metrics.calls("priming").inc()

    def most_to_prime(self, call: Call) -> Tokens:
        """The most that priming could be billed for."""
        return self._most_tokens(self._priming_payload(call), bytes_per_token=1)

    def report_priming(self, fault: Fault) -> None:
        """Counts and logs a failed priming call, apart from the questions."""
        self.metrics.calls("priming_failed").inc()
        words = scrub(fault.provider_text, self.key, urlsplit(self.address).query)
        cause = "It took too long." if fault.kind is FaultKind.DEADLINE else str(fault)
        said = f" {origin(self.address)}: {quoted(words, 300)}" if words else ""
        self._log.warning("priming", f"A priming call failed, so its group is asked without it. {cause}{said}")

    def _priming_payload(self, call: Call) -> ChatPayload:
        """All else is as in the questions, since a provider may render its parameters before the messages."""
        question, context = call.question, call.context
        messages = context.prompts[question.prompt].instructions if question.reply_key else "", call.prefix
        return ChatPayload(messages, question.schema, self._limit, context.origin.run, call.reserved, is_priming=True)

    async def _read_only(self, chat: ChatPayload) -> None:
        """It adapts a copy of the dialect, so that a complaint about a priming call cannot change the questions."""
        dialect = copy.deepcopy(self.dialect)
        while True:
            sent = self._parameters(chat, dialect)
            try:
                await self._post(sent, chat)
                return
            except Fault as fault:
                if fault.kind is FaultKind.INCOMPLETE:
                    return
                if fault.kind is FaultKind.BAD_REQUEST:
                    dialect.adapt(fault.provider_text, sent)
                if self._parameters(chat, dialect) == sent:
                    raise

    def _parameters(self, chat: ChatPayload, dialect: Dialect | None = None) -> dict[str, Any]:
        parameters = super()._parameters(chat, dialect)
        if not chat.is_priming:
            return parameters
        # The extra body may have raised the limit, or taken it away.
        limits = [key for key in LIMIT_KEYS if key in parameters] or ["max_tokens"]
        return parameters | dict.fromkeys(limits, chat.max_tokens)

    async def _adapted(self, chat: ChatPayload) -> Completion:
        return await super()._adapted(chat if self._takes_breakpoints else chat._replace(prefix=""))

    def _body(self, parameters: dict[str, Any], chat: ChatPayload) -> dict[str, Any]:
        """In explicit mode, OpenAI does not also bill a write for what follows the prefix."""
        body, (system, user) = super()._body(parameters, chat), chat.messages
        if not (chat.prefix and user.startswith(chat.prefix)):
            return body
        shared = {"type": "text", "text": chat.prefix, "prompt_cache_breakpoint": {"mode": "explicit"}}
        rest = user.removeprefix(chat.prefix)
        body["messages"][-1]["content"] = [shared, {"type": "text", "text": rest}] if rest else [shared]
        key = digest((system, chat.prefix))[:32]
        return {"prompt_cache_key": key, "prompt_cache_options": {"mode": "explicit"}} | body
