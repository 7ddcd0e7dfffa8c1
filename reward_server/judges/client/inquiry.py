"""A question put to the API until it has a usable verdict: retries, second asks and a shortened paper."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from reward_server.common.logs import SparingLog
from reward_server.core.types import Origin, Prompt, Question, Verdict
from reward_server.judges.client.completions import Completion
from reward_server.judges.client.endpoint import Endpoint, Message
from reward_server.judges.client.exchange import output_tokens, user_message
from reward_server.judges.client.provider_errors import LOW_BALANCE_HINT
from reward_server.judges.client.verdicts import UnusableVerdict, read_verdict
from reward_server.judges.faults import OUTAGES, UNAVAILABLE, JudgeFault, Kind
from reward_server.judges.health.balance import Balance
from reward_server.judges.health.limiter import Limiter
from reward_server.judges.health.watchdog import Watchdog
from reward_server.judges.options import JudgeSettings
from reward_server.telemetry.metrics import Metrics

_FIRST_BACKOFF_SECONDS = 0.5
_FIRST_THROTTLE_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 10.0
_SHORTEST_PAPER_CHARS = 1000
_ECHOED_REPLY_CHARS = 2000
# An outage's reply comes back here only if its call began before a recovery, and is then out of date.
_RETRIED = UNAVAILABLE | {Kind.INCOMPLETE, Kind.ADAPTED, *OUTAGES}


@dataclass
class _Inquiry:
    """One question's progress through its attempts."""

    question: Question
    origin: Origin
    max_tokens: int
    paper_chars: int | None = None
    correction: list[Message] = field(default_factory=list)
    errors: int = 0
    throttles: int = 0
    next_wait: float = 0.0

    def note(self, fault: JudgeFault) -> None:
        if fault.kind is Kind.THROTTLED:
            self.throttles += 1
            backoff = _FIRST_THROTTLE_SECONDS * 2 ** min(self.throttles - 1, 16)
        elif fault.kind is Kind.ADAPTED or fault.kind in OUTAGES:
            backoff = 0.0
        else:
            self.errors += 1
            backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(self.errors - 1, 16)
        jittered = min(backoff, _LONGEST_BACKOFF_SECONDS) * random.uniform(0.5, 1)
        self.next_wait = max(jittered, fault.retry_after or 0.0)

    def shorten_paper(self) -> bool:
        length = len(self.question.paper.text) if self.paper_chars is None else self.paper_chars
        self.paper_chars = length // 2 if length > _SHORTEST_PAPER_CHARS else 0
        return length > 0


@dataclass
class ApiJudge:
    settings: JudgeSettings
    prompts: Mapping[str, Prompt]
    endpoint: Endpoint
    limiter: Limiter
    watchdog: Watchdog
    balance: Balance
    metrics: Metrics
    _log: SparingLog = field(default_factory=lambda: SparingLog(__name__))

    async def verdict(self, question: Question, origin: Origin) -> Verdict:
        """Raises JudgeFault when there is none to be had."""
        inquiry = _Inquiry(question, origin, self.settings.judge_max_output_tokens or output_tokens(question))
        for ask in range(1, self.settings.judge_validation_retries + 2):
            completion = await self._fitting_completion(inquiry)
            try:
                if completion.cut_off:
                    inquiry.max_tokens *= 2
                    raise UnusableVerdict("it was cut off at the token limit")
                verdict = read_verdict(completion.content, question, completion.model, inquiry.paper_chars is not None)
            except UnusableVerdict as problem:
                fault = JudgeFault(Kind.UNUSABLE, str(problem))
                self.metrics.calls.labels(fault.kind).inc()
                self._log.warning(fault.kind, str(fault))
                # At temperature 0 the same messages would bring the same reply.
                request = f"Reply {ask} was unusable: {problem}. Give the whole verdict as one json object, briefly."
                inquiry.correction = [
                    {"role": "assistant", "content": completion.content[:_ECHOED_REPLY_CHARS] or "…"},
                    {"role": "user", "content": request},
                ]
            else:
                self.metrics.calls.labels("ok").inc()
                return verdict
        raise fault

    async def _fitting_completion(self, inquiry: _Inquiry) -> Completion:
        def out_of_attempts(_: RetryCallState) -> bool:
            return inquiry.errors >= max(1, self.settings.judge_max_retries)

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, JudgeFault) and error.kind in _RETRIED),
            stop=out_of_attempts,
            wait=lambda _: inquiry.next_wait,
            sleep=self.watchdog.sleep_unless_outage,
            reraise=True,
        )
        while True:
            try:
                return await retrying(self._attempt, inquiry)
            except JudgeFault as fault:
                if fault.kind is not Kind.OVERFLOW or not inquiry.shorten_paper():
                    raise
            finally:
                # This state is a cycle, which would keep the paper alive until the collector runs.
                retrying.iter_state.reset()

    async def _attempt(self, inquiry: _Inquiry) -> Completion:
        question = inquiry.question
        async with self.limiter:
            if self.watchdog.outage:
                raise JudgeFault(Kind.DROPPED)
            began = self.watchdog.epoch
            # Built only now, so that queued calls hold no copy of their paper.
            messages = [
                {"role": "system", "content": self.prompts[question.prompt].instructions},
                {"role": "user", "content": user_message(question, inquiry.paper_chars)},
                *inquiry.correction,
            ]
            try:
                completion = await self.endpoint.complete(question.task, messages, inquiry.max_tokens)
            except JudgeFault as fault:
                inquiry.note(fault)
                if fault.kind is Kind.THROTTLED:
                    self.limiter.throttled()
                    if LOW_BALANCE_HINT in fault.provider_text.lower():
                        self.balance.hinted_low()
                self.watchdog.failed(fault, began, inquiry.origin)
                raise
            self.limiter.succeeded()
            self.watchdog.succeeded(began)
            return completion
