"""Asking a chat API: the parameters that it accepts, the limit on its output, and the call itself."""

import asyncio
import logging
import math
import re
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from reward_server.common.files import json_bytes
from reward_server.core.faults import REFUSALS, Fault, FaultKind
from reward_server.core.questions import MIN_OUTPUT_TOKENS
from reward_server.core.schemas import QuotedVerdict, Schema, UnusableVerdict, read_number, record_schema
from reward_server.judges.backend import Call, JudgeResult, Response, Services
from reward_server.judges.backends.chat import replies
from reward_server.judges.backends.chat.replies import Completion, CutPrompts
from reward_server.judges.backends.http import HttpBackend
from reward_server.judges.budgets import PROBES
from reward_server.judges.ledger import Tokens, Usage, tokens_in
from reward_server.judges.options import JudgeOptions

_TEMPLATE_TOKENS = 200
_ROLES = "system", "user"
_KEPT_REPLY_CHARS = 20_000
# A probe has a usual size, as a tiny call can succeed on an empty account.
_USUAL_CHARS, _SMALLEST_CHARS = 21_000, 1000
_FILLER = "This text gives the call its usual length, and there is nothing in it to grade. "
_NO_SECOND_PROBE = (FaultKind.TIMEOUT, FaultKind.THROTTLED, FaultKind.OUT_OF_FUNDS, FaultKind.DROPPED)
_PROBE_REQUEST = 'This is a health check. Reply with the json object {"ok": true} and nothing else.'

log = logging.getLogger(__name__)
_PLAINER_FORMAT = {"json_schema": "json_object", "json_object": "none"}
_DROPPED = ("thinking", "temperature", "reasoning")
_FORMAT_WORDS = ("response_format", "json_schema", "json_object", "response_schema", "responseschema")
_SCHEMA_WORDS = ("schema", "prefixitems", "minitems", "maxitems", "maxlength", "grammar")
_TOKEN_KEYS = ("max_tokens", "max_completion_tokens")
LIMIT_KEYS = (*_TOKEN_KEYS, "max_output_tokens", "max_new_tokens")
# What is reserved where the extra body takes the limit away.
_UNLIMITED_TOKENS = 65_536
_SMALLEST_TOKEN_CAP = 512
_MAX_TOKENS_REFUSED = re.compile(
    r"max_completion_tokens|(unsupported|unknown|unrecognized)\D{0,40}max_tokens|max_tokens\W{0,3}is not supported"
)
_GPT_WITH_BREAKPOINTS = re.compile(r"\bgpt-(5\.([6-9]|\d\d)|[6-9])")
Exactness = Literal["ordered", "counted", "plain"]
LOOSER: dict[Exactness, Exactness] = {"ordered": "counted", "counted": "plain"}
# So that a small model cannot spend its tokens on one reason.
_MAX_TEXT_CHARS = 400
# The first wave of calls is sent before any has ended. A limit costs nothing unless it is used, and waiting would.
FIRST_LIMIT = 8000
_FIRST_VERDICTS, _RECENT_VERDICTS = 16, 256
_HIGHEST_LIMIT = 32_000


class ChatPayload(NamedTuple):
    """The system's message, if any, and the user's, with the run that pays and what a budget has reserved.

    `prefix` is the start of the user's message that other calls share.
    """

    messages: tuple[str, str]
    schema: Callable[[], Schema]
    max_tokens: int
    run: str | None
    reserved: Tokens | None = None
    temperature: float = 0
    prefix: str = ""
    is_priming: bool = False

    def input_tokens(self, bytes_per_token: int = 4) -> int:
        return tokens_in(self.messages, bytes_per_token)


def _merged(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict) and key != "response_format":
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged


def later_defaults(options: JudgeOptions, address: str) -> dict[str, Any]:
    """Parameters that the first release did not send. They are part of the cache key, as they change verdicts."""
    is_openrouter = (urlsplit(address).hostname or "").endswith("openrouter.ai")
    return {"reasoning": {"enabled": False}} if is_openrouter and "deepseek" in options.model.lower() else {}


def may_have_breakpoints(model: str, address: str) -> bool:
    """From GPT-5.6 on, OpenAI caches only up to a breakpoint, and bills the write. Azure's names hide the model."""
    return bool(_GPT_WITH_BREAKPOINTS.search(model.lower())) or (urlsplit(address).hostname or "").endswith("azure.com")


class Dialect:
    """What one address accepts."""

    def __init__(self, options: JudgeOptions, address: str) -> None:
        self._extra = options.extra_body
        self._format: str = options.response_format
        self._exactness = exactness_for(address)
        self._token_key = "max_tokens"
        self._token_cap: int | None = None
        # DeepSeek thinks by default, which ignores the temperature and eats the token limit.
        no_thinking = later_defaults(options, address)
        if not no_thinking and "deepseek" in f"{urlsplit(address).hostname} {options.model}".lower():
            no_thinking = {"thinking": {"type": "disabled"}}
        self._fixed: dict[str, Any] = {"model": options.model, "temperature": 0}
        self._fixed |= {key: value for key, value in no_thinking.items() if key == "thinking" or key not in self._extra}

    def named_in(self, complaint: str) -> list[str]:
        """The words in a complaint that could make calls adapt."""
        return [word for word in (*_DROPPED, *_FORMAT_WORDS, *_SCHEMA_WORDS, *_TOKEN_KEYS) if word in complaint.lower()]

    def parameters(self, schema: Callable[[], Schema], max_tokens: int, temperature: float = 0) -> dict[str, Any]:
        """All of a call's body but its messages."""
        parameters = self._fixed | {self._token_key: min(max_tokens, self._token_cap or max_tokens)}
        if "temperature" in parameters:
            parameters["temperature"] = temperature
        if self._format == "json_schema":
            named = {"name": "verdict", "strict": True, "schema": fitted(schema(), self._exactness)}
            parameters["response_format"] = {"type": "json_schema", "json_schema": named}
        elif self._format == "json_object":
            parameters["response_format"] = {"type": "json_object"}
        return _merged(parameters, self._extra)

    def output_limit(self, parameters: dict[str, Any]) -> int:
        """The most output tokens that these parameters allow, whoever set them."""
        limits = [int(limit) for key in LIMIT_KEYS if (limit := read_number(parameters.get(key)) or 0) > 0]
        return max(limits, default=_UNLIMITED_TOKENS) * max(1, int(read_number(parameters.get("n")) or 1))

    def adapt(self, complaint: str, sent: dict[str, Any]) -> str | None:
        """Changes the first parameter that the complaint names, and says how. What the extra body sets stays."""
        complaint = complaint.lower()
        ours = set(sent) - set(self._extra)
        if "max_tokens" in ours and _MAX_TOKENS_REFUSED.search(complaint):
            self._token_key, change = "max_completion_tokens", "max_completion_tokens in place of max_tokens"
        elif refused := [key for key in _DROPPED if key in ours and key in complaint]:
            del self._fixed[refused[0]]
            change = f"no {refused[0]}"
        elif "response_format" in ours and self._can_loosen(complaint, sent):
            self._exactness = LOOSER[self._exactness]
            change = "a simpler schema"
        elif "response_format" in ours and any(w in complaint for w in _FORMAT_WORDS):
            self._format = _PLAINER_FORMAT[self._format]
            change = f"the response format {self._format}"
        elif self._token_key in ours and self._token_key in complaint and sent[self._token_key] > _SMALLEST_TOKEN_CAP:
            self._token_cap = sent[self._token_key] * 2 // 3
            change = f"a token limit of at most {self._token_cap}"
        else:
            return None
        return change

    def _can_loosen(self, complaint: str, sent: dict[str, Any]) -> bool:
        is_exact = self._exactness in LOOSER and "maxItems" in str(sent["response_format"])
        return is_exact and any(word in complaint for word in _SCHEMA_WORDS)


def exactness_for(address: str) -> Exactness:
    """OpenAI's strict mode has no `prefixItems`, and Anthropic's has no array sizes. Others say so if they differ."""
    host = urlsplit(address).hostname or ""
    if host.endswith("anthropic.com"):
        return "plain"
    return "counted" if host.endswith(("openai.com", "azure.com", "openrouter.ai")) else "ordered"


def fitted(schema: Any, exactness: Exactness) -> Any:
    """Questions give the counted form. In the ordered one, each id has its own row, so none can come twice."""
    if not isinstance(schema, dict):
        return schema
    own = {key: fitted(value, exactness) for key, value in schema.items()}
    if exactness == "plain":
        return {key: value for key, value in own.items() if key not in ("minItems", "maxItems")}
    if exactness == "ordered" and own == {"type": "string"}:
        return own | {"maxLength": _MAX_TEXT_CHARS}
    if exactness == "ordered" and own.get("minItems"):
        row = own.pop("items")
        name, ids = next(iter(row["properties"].items()))
        fixed_ids = ({name: ids | {"enum": [one]}} for one in ids["enum"])
        own["prefixItems"] = [row | {"properties": row["properties"] | fixed} for fixed in fixed_ids]
    return own


class RecentNeed:
    """The output tokens that one address's recent verdicts took. With a `stated` limit, it starts from that."""

    def __init__(self, stated: bool) -> None:
        self._stated = stated
        self._needs: deque[int] = deque(maxlen=_RECENT_VERDICTS)
        # Twice the most that was needed.
        self.limit = 0 if stated else FIRST_LIMIT

    def learn(self, written: int, too_few: int) -> None:
        """Takes a verdict's tokens, and the highest limit that cut it off, if one did."""
        self._needs.append(max(written, too_few) if too_few or not self._stated else 0)
        first = FIRST_LIMIT if len(self._needs) < _FIRST_VERDICTS and not self._stated else 0
        self.limit = max(first, min(_HIGHEST_LIMIT, 2 * max(self._needs)))


class Dialogue:
    """One question's output limit and its note to the judge, over its attempts. `least` is the lowest limit to try."""

    def __init__(self, least: int) -> None:
        self.least = self._wanted = least
        self.too_few = 0
        self._most = math.inf
        # The limit that a budget has reserved for the next attempt.
        self.reserved_limit = 0
        self.correction, self._corrections = "", 0
        # By the number of shortenings, the tokens that the judge read when it was sent no correction.
        self.read_at_first: dict[int, int] = {}

    def next(self, need: RecentNeed | None = None) -> int:
        """The limit for the next attempt. Without the `need` of others, it has no room to spare."""
        return int(max(self.least, min(self._most, max(self._wanted, need.limit if need else 0))))

    def cut_off(self, limit: int, has_begun: bool) -> None:
        """The reply reached this limit. If its verdict had not begun, far more thinking may be to come."""
        highest = max(_HIGHEST_LIMIT, limit)
        self.too_few, self.least = limit, min(highest, limit * 3 // 2)
        self._wanted = min(highest, limit * (2 if has_begun else 4))

    def correct(self, problem: Exception) -> None:
        """At temperature 0 the same text would bring the same reply. A further message could push the data out."""
        self._corrections += 1
        note = f"Reply {self._corrections} was unusable: {problem}. Give the whole verdict as one json object, briefly."
        self.correction = f"\n\n{note}"

    def lower(self, limit: int) -> bool:
        """The input and this limit overflowed the context. Says whether a lower one can be tried."""
        self._most = limit // 2
        return limit > self.least


class ChatBackend(HttpBackend):
    """Sends a prompt as the system message and a question's data as the user's, and reads a JSON verdict."""

    path = "/chat/completions"

    def __init__(self, options: JudgeOptions, address: str, key: str, usage: Usage, services: Services) -> None:
        super().__init__(options, address, key, usage, services)
        self.dialect = Dialect(options, address)
        self.need = RecentNeed(stated=bool(options.max_output_tokens))
        self._cut_prompts = CutPrompts(self._tokens_read) if options.detect_cut_prompts else None
        self._adapting = asyncio.Lock()
        self._longest_answered, self._asked_for_json = 0, set[bool]()
        # The output of recent calls whose thinking was billed beside the completion, where a limit may not hold it.
        self._recent_unlimited: deque[int] = deque(maxlen=256)
        self._bills_writes = may_have_breakpoints(options.model, address)

    async def send(self, call: Call) -> Response:
        dialogue = _dialogue_of(call, self.options)
        self._asked_for_json.add(bool(call.question.reply_key))
        chat = _payload(call, dialogue.reserved_limit if call.reserved else dialogue.next(self.need))
        try:
            completion = await self._adapted(chat)
        except Fault as fault:
            fault.is_mended = fault.kind is FaultKind.OVERFLOW and dialogue.lower(chat.max_tokens)
            raise
        if self._cut_prompts:
            await self._cut_prompts.check(chat.messages, completion.tokens)
        self._longest_answered = max(self._longest_answered, sum(map(len, chat.messages)))
        self.usage.answered_by(completion.model)
        return Response(self._read(call, chat, completion), completion.tokens)

    async def probe(self) -> None:
        """Sends a harmless question. It takes two failures to fail, as one may be chance or its size."""
        chars, failed_before = _USUAL_CHARS, False
        while True:
            try:
                chat = self._harmless(chars)
                async with self.probing(partial(self._most_tokens, chat)) as reserved:
                    await self._adapted(chat._replace(reserved=reserved))
                return
            except Fault as error:
                fault = error
            if fault.kind is FaultKind.OVERFLOW and chars:
                chars //= 4
            elif fault.kind is not FaultKind.ADAPTED:
                if failed_before or fault.kind in _NO_SECOND_PROBE:
                    raise fault
                failed_before = True
                if fault.kind in REFUSALS:
                    chars = min(chars, max(self._longest_answered, _SMALLEST_CHARS))

    def most_tokens(self, call: Call) -> Tokens:
        dialogue = _dialogue_of(call, self.options)
        for limit in (dialogue.next(self.need), dialogue.next()):
            dialogue.reserved_limit, most = limit, self._most_tokens(_payload(call, limit), bytes_per_token=1)
            # Room to spare must not be why a call does not fit.
            if 2 * most.cost(self.options) <= self.budgets.left(call.context.origin.run):
                break
        return most

    def _read(self, call: Call, chat: ChatPayload, completion: Completion) -> JudgeResult:
        """Where a reply is unusable, the next attempt is changed."""
        dialogue, read = _dialogue_of(call, self.options), completion.tokens.read
        if not dialogue.correction:
            dialogue.read_at_first = {call.shortenings: read}
        elif not completion.cut_off and 0 < read < dialogue.read_at_first.get(call.shortenings, 0):
            # The correction may have made the judge cut the question, so the next attempt goes without one.
            fault = Fault(FaultKind.UNUSABLE, "the judge read less of the question when it was asked again")
            dialogue.correction, fault.is_mended = "", True
            return fault
        reply = completion.content[-_KEPT_REPLY_CHARS:]
        try:
            if completion.cut_off:
                has_begun = f'"{call.question.reply_key}"' in replies.after_thinking(completion.content)
                dialogue.cut_off(chat.max_tokens, has_begun)
                raise UnusableVerdict("it was cut off at the token limit")
            verdict = replies.read_verdict(completion.content, call.question, chat.messages[1])
        except UnusableVerdict as problem:
            dialogue.correct(problem)
            is_quoted = isinstance(problem, QuotedVerdict)
            return Fault(FaultKind.UNUSABLE, str(problem), caused_by_input=is_quoted, reply=reply)
        self.need.learn(completion.tokens.output, dialogue.too_few)
        return replace(verdict, model=completion.model, shortened=bool(call.shortenings), reply=reply)

    def _parameters(self, chat: ChatPayload, dialect: Dialect | None = None) -> dict[str, Any]:
        parameters = (dialect or self.dialect).parameters(chat.schema, chat.max_tokens, chat.temperature)
        return parameters if chat.messages[0] else _merged(parameters, {"response_format": None})

    def _most_tokens(self, chat: ChatPayload, bytes_per_token: int = 3) -> Tokens:
        """The server's own text is known to be plain, and takes few tokens."""
        parameters = self._parameters(chat)
        output = max(self.dialect.output_limit(parameters), 2 * max(self._recent_unlimited, default=0))
        read = chat.input_tokens(bytes_per_token) + len(json_bytes(parameters)) + _TEMPLATE_TOKENS
        return Tokens(read, 0, output, read * self._bills_writes)

    def _harmless(self, chars: int, prefix: str = "") -> ChatPayload:
        """A judge that is only ever asked under a template may refuse a system message or a response format."""
        request, filler = prefix + _PROBE_REQUEST, _FILLER * max(1, chars // len(_FILLER))
        if self._asked_for_json == {False}:
            return ChatPayload(("", f"{request} {filler}"), dict, MIN_OUTPUT_TOKENS, PROBES)
        return ChatPayload((request, filler), lambda: record_schema(ok={"type": "boolean"}), MIN_OUTPUT_TOKENS, PROBES)

    async def _aside(self, send: Callable[[ChatPayload], Awaitable[Completion]], chat: ChatPayload) -> Completion:
        async with self.aside(partial(self._most_tokens, chat)) as reserved:
            return await send(chat._replace(reserved=reserved))

    async def _adapted(self, chat: ChatPayload) -> Completion:
        """Raises the fault ADAPTED if another attempt would have other parameters."""
        sent = self._parameters(chat)
        try:
            return await self._post(sent, chat)
        except Fault as fault:
            if fault.kind is not FaultKind.BAD_REQUEST:
                raise
            async with self._adapting:
                # A call that was sent before an adaptation prompts no second one.
                if self._parameters(chat) == sent:
                    complaint = await self._own_complaint(fault.provider_text, sent, chat)
                    if change := self.dialect.adapt(complaint, sent):
                        log.warning("The judge refused a parameter, so calls now have %s.", change)
            if self._parameters(chat) == sent:
                raise
            raise Fault(FaultKind.ADAPTED) from None

    async def _own_complaint(self, complaint: str, sent: dict[str, Any], chat: ChatPayload) -> str:
        """An error may echo the data. Where the data has the words that would adapt, ask again without the data."""
        data = " ".join(chat.messages).lower()
        if not any(word in data for word in self.dialect.named_in(complaint)):
            return complaint
        plain = self._harmless(_SMALLEST_CHARS)._replace(max_tokens=chat.max_tokens)
        try:
            await self._aside(partial(self._post, sent), plain)
        except Fault as fault:
            return fault.provider_text if fault.kind is FaultKind.BAD_REQUEST else ""
        return ""

    async def _tokens_read(self, words: int) -> int:
        """How many tokens the judge says that it read, of a text that no prefix cache can know."""
        chat = self._harmless(len(_FILLER) * (words // len(_FILLER.split()) + 1), f"{uuid.uuid4().hex} ")
        return (await self._aside(self._adapted, chat)).tokens.read

    def _body(self, parameters: dict[str, Any], chat: ChatPayload) -> dict[str, Any]:
        messages = [{"role": role, "content": text} for role, text in zip(_ROLES, chat.messages, strict=True) if text]
        return parameters | {"messages": messages}

    async def _post(self, parameters: dict[str, Any], chat: ChatPayload) -> Completion:
        reply = await self.post(self._body(parameters, chat), chat.input_tokens, chat.reserved, chat.run)
        # Any reply may have been billed, usable or not.
        tokens, is_unlimited = replies.billed_tokens(reply.body)
        if any(tokens):
            self.usage.charge(tokens, chat.run)
            self._recent_unlimited.append(tokens.output * is_unlimited)
            self._bills_writes |= bool(tokens.cache_write)
        elif reply.may_be_billed:
            is_completion = isinstance(reply.body, dict) and "choices" in reply.body
            likely = Tokens(chat.input_tokens(), 0, tokens_in([str(reply.body)])) if is_completion else Tokens()
            self.usage.presume(likely, chat.reserved, chat.run)
        completion = replies.read_completion(*reply, sent=chat.messages[1])
        if not (any(tokens) or reply.may_be_billed):
            # OpenAI's error for thinking that has reached the limit has no usage, though the call was read.
            self.usage.presume(Tokens(chat.input_tokens(), 0, chat.max_tokens), chat.reserved, chat.run)
        return completion._replace(tokens=tokens)


def _dialogue_of(call: Call, options: JudgeOptions) -> Dialogue:
    dialogue: Dialogue = call.state or Dialogue(options.max_output_tokens or call.question.output_tokens)
    call.state = dialogue
    return dialogue


def _payload(call: Call, limit: int) -> ChatPayload:
    question, correction = call.question, call.state.correction
    message, temperature = question.message(call.shortenings), question.temperature
    if question.reply_key:
        messages = call.context.prompts[question.prompt].instructions, message + correction
    else:
        # A trained judge's prompt must not change, so only chance can bring another reply.
        messages, temperature = ("", message), 1 if correction else temperature
    return ChatPayload(
        messages, question.schema, limit, call.context.origin.run, call.reserved, temperature, call.prefix
    )
