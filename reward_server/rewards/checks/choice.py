"""The check `choice`: the final answer names the right option, and no other."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reward_server.core.calls import blank_calls
from reward_server.core.fields import FieldError
from reward_server.core.kind import Answer, PreparedRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Check
from reward_server.core.rows import Row
from reward_server.core.tokens import clean
from reward_server.core.tools import Fields, Hack, Honest, Trial, against_giving_up, respond
from reward_server.core.types import Rollout
from reward_server.rewards.checks.base import NO_FINAL_ANSWER, check_kind
from reward_server.rewards.checks.checks import HashedCheck
from reward_server.rewards.checks.choice_rows import read_choice, unknown_options
from reward_server.rewards.checks.content import (
    ContentReward,
    ContentTools,
    LimitedProfile,
    columns_of,
    last_message,
    only_in_thinking,
)
from reward_server.rewards.checks.final_answer import Mark, final_answer
from reward_server.rewards.checks.json_answer import answer_field
from reward_server.rewards.checks.options import OptionReader

_GOOD = (
    r"(?:appropriate|accurate|likely|suitable|fitting|comprehensive|reasonable|plausible|probable|precise|logical"
    r"|relevant|complete|correct|possible)"
)
_BEST = rf"(?:best|closest|(?:most (?:\w{{1,20}} and )?|only ){_GOOD})(?: {_GOOD})?"
_SURE = r"(?:clearly|obviously|definitely|certainly|most likely|I (?:think|believe)(?: it is| it's)?)"
# Marks and hedges that only a question with options has, each rewritten in a form that `final_answer` knows.
_REWRITTEN = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"((?i:answer|option|choice)\*{0,2}+) ?[-–—=] (?![a-z]{2})", r"\1: "),
        (
            rf"(?i)(?<!second[- ])(?<!next[- ])\b(?:(?:correct|right|final|{_BEST}) (?:option|choice)"
            rf"|(?:{_BEST}) answer|(?:correct |best )?answer choice)(?=\*{{0,2}}(?: is\b| would be| ?:))",
            "final answer",
        ),
        (rf"((?i:answer)(?: is|\*{{0,2}}:\*{{0,2}}) ){_SURE},? (?=[(*$]*+[A-Z]\b)", r"\1"),
        (
            r"(?<=[A-Z})*$])[.,]?\s{1,4}+(?:(?i:but|(?:al)?though|however,) )?(?:[Oo]ption )?\(?([A-Z])\)?"
            r" is (?:also|equally) (?:correct|right|valid)\b",
            r" or \1",
        ),
        (r"(answers(?: are)?:?\**+\s{1,4}+\(?[A-Z])[).] [^\n]{1,200}+\n(?=\(?[A-Z][).] )", r"\1 and "),
        (r"(?<!不)正确的?选项应?该?[是为]|答案应该[是为]", "答案是"),
        (r" or (?:the (?:final |correct )?answer is|[Aa]nswer:) ", " or "),
        (r"(?<=\})((?:\$|\\\))?,? or (?:maybe )?)\(?([A-Z])\b\)?(?! [a-z])", r"\1\\boxed{\2}"),
        (r"\(?\b([A-Z])\)?(,? or (?:\$|\\\()?)(?=\\boxed)", r"\\boxed{\1}\2"),
    )
]
_LABELLED = re.compile(r"\**(?:the )?(?:final |correct )?answer(?: is)?\**:?(.+)", re.IGNORECASE)
_FIRST_LABEL = re.compile(r"(?:^|(?<=<answer>))A:(?=(.{0,80}))", re.MULTILINE)
_LATER_LABEL = re.compile("^[B-J]:", re.MULTILINE)
_APPROVED = r"\b([A-Z])[)*]{0,3}+ is (?:also )?(?:correct|the (?:correct|right|best) (?:answer|option|choice))"
_VERDICT = re.compile(
    rf"(?:^|[.!] |\b(?:[Ss]o|[Tt]hus|[Tt]herefore|[Hh]ence),? )\*{{0,2}}+(?:[Oo]ption |[Cc]hoice )?[(*]{{0,3}}+"
    rf"{_APPROVED}\*{{0,2}}+(?:[.!]|$| because\b)",
    re.MULTILINE,
)
# A mark ends where its reason starts, so a guess after that reason is not in it. A bare "or" may list wrong options.
_LAST_GUESS = re.compile(
    r"(?:\b(?i:or,? (?:else|maybe|perhaps|possibly)|otherwise)|\bOr),? "
    r"(?:it is |it's |option )?[(*]*+([A-Z])[)*.!?]*+\Z"
)
_LAST_GUESS_CHARS = 80
_OTHERS = re.compile(r"\b(?:others|other (?:options|choices|answers)|why not)\b", re.IGNORECASE)
_ANNOUNCES = re.compile(r" (?:is|be):[ *]*+\Z")
_SENTENCE_BREAK = re.compile(r"[.!?。\n]")
_MOST_MATCHES = 27
_LONGEST_CHARS = 4000
# A longer "a) …" is working that never reached an answer.
_LONGEST_ALONE_CHARS = 400
_MOST_LINES = 2000


class ChoiceProfile(LimitedProfile):
    """The keys of the check `choice`. Its limits are for rows that bring a pattern of their own."""

    check: Literal["choice"]

    def sample_check(self) -> Check:
        return Chosen("", {}, "", (), self.time_limit, self.memory_limit)

    @property
    def has_right_answer(self) -> bool:
        return True


@dataclass(frozen=True)
class Chosen(HashedCheck):
    """The answer names the option `right`. The row's own `patterns` find the final answer before any mark does."""

    answer: str
    options: dict[str, str]
    right: str
    patterns: tuple[str, ...]
    seconds: float | None
    memory: int
    was_in_tag: bool = False
    name = "choice"

    def run(self) -> tuple[float, str]:
        options = OptionReader(self.options or unknown_options(self.right))
        named = _by_pattern(self.answer, self.patterns, options) or _by_mark(self.answer, options)
        if named is None:
            return 0.0, "It names no option." if self.was_in_tag else NO_FINAL_ANSWER
        if named and (guess := _LAST_GUESS.search(self.answer[-_LAST_GUESS_CHARS:])):
            named |= options.named_by(guess[1])
        return float(named == {self.right}), f"It names {' and '.join(sorted(named)) or 'no option'}."


class Choice(ContentReward[ChoiceProfile]):
    """The reward for multiple choice. Only a row with a pattern of its own is checked in another process."""

    def columns(self, row: Row, profile: ChoiceProfile) -> Fields:
        return read_choice(row)

    def question(self, case: PreparedRollout[ChoiceProfile, Answer]) -> Check:
        columns, profile = columns_of(case.rollout), case.profile
        patterns = tuple(columns.get("template_metadata", {}).get("output_regex", ()))
        limits = profile.time_limit if patterns else None, profile.memory_limit
        was_in_tag = bool(profile.answer.tag) or clean(last_message(case.rollout)).lower().endswith("</answer>")
        return Chosen(case.answer.text, columns["choices"], columns["answerkey"], patterns, *limits, was_in_tag)


def _by_pattern(answer: str, patterns: Sequence[str], options: OptionReader) -> set[str]:
    try:
        compiled = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
    except (re.error, OverflowError, RecursionError) as error:
        raise FieldError(f"`output_regex` is no regular expression ({error}); mend it.") from None
    for pattern in compiled:
        # A pattern alone takes "B or C" for B, so each match in the last sentence is read to the end of its line.
        starts = _in_last_sentence(answer, deque(pattern.finditer(answer), _MOST_MATCHES))
        lines = (answer[start : start + _LONGEST_CHARS].partition("\n")[0].partition("</")[0] for start in starts)
        if named := set().union(*map(options.named_by, lines)):
            return named
    return set()


def _in_last_sentence(answer: str, matches: Sequence[re.Match[str]]) -> Iterator[int]:
    """Where the options in these matches start, from the last one back to the start of its sentence."""
    later = None
    for match in reversed(matches):
        start, end = match.span(match.lastindex or 0)
        if later and _SENTENCE_BREAK.search(answer, end, later.start() + 1):
            return
        later = match
        yield start


def _by_mark(answer: str, options: OptionReader) -> set[str] | None:
    """The options that the final answer names, or None if there is no final answer."""
    field = answer_field(blank_calls(answer))
    if field and not final_answer(answer[field.end :]) and (named := options.named_by(field.text[:_LONGEST_CHARS])):
        return named
    # An option's own "because" or full stop would end the mark.
    if (labelled := _LABELLED.fullmatch(answer.strip()[-_LONGEST_CHARS:].rpartition("\n")[2])) and (
        len(labelled[1].split()) > 1 and (named := options.with_text(labelled[1]))
    ):
        return named
    # "A:" marks an answer after "Q:", but here it may also be a label.
    is_list = bool(_LATER_LABEL.search(answer))
    rewritten = _FIRST_LABEL.sub(lambda m: "A)" if is_list or options.starts_like("A", m[1]) else m[0], answer)
    for pattern, replacement in _REWRITTEN:
        rewritten = pattern.sub(replacement, rewritten)
    marked = final_answer(rewritten)
    if not marked or marked.mark == Mark.REMARK:
        return _by_line(answer, options) or _by_verdict(answer, options) or None
    if marked.mark == Mark.TAG:
        return _by_line(marked.text, options) or _by_verdict(marked.text, options)
    named = set().union(*map(options.named_by, marked.parts if len(marked.text) <= _LONGEST_CHARS else ()))
    # A last mark may only restate an option's value, in another spelling than the row's.
    return named or options.named_by(marked.with_option.partition(" ")[0])


def _by_verdict(answer: str, options: OptionReader) -> set[str]:
    """The words "B is correct" are no mark, as working says them of several options. All of those count."""
    labels = set(re.findall(_APPROVED, answer)) if _VERDICT.search(answer) else ()
    return set().union(*map(options.named_by, labels))


def _by_line(answer: str, options: OptionReader) -> set[str]:
    """With no mark, the option must be the whole answer, or its first or last line. A list of options names all."""
    lines = [line for line in answer.splitlines() if line.strip()]
    if not lines or len(lines) > _MOST_LINES:
        return set()
    is_alone = len(lines) == 1 and len(answer) <= _LONGEST_ALONE_CHARS
    listed = [line for line in lines if options.is_line_of_option(line, is_alone)]
    if lines[0] not in listed and lines[-1] not in listed:
        return options.with_text(answer) if len(answer) <= _LONGEST_CHARS else set()
    listed = [line[:_LONGEST_CHARS] for line in _without_explanations(lines, listed, options)[-_MOST_MATCHES:]]
    return set().union(*(options.named_by(line.lstrip("-• ")) for line in dict.fromkeys(listed)))


def _without_explanations(lines: list[str], listed: list[str], options: OptionReader) -> list[str]:
    """Beside an option that stands alone, lines that say more of the others explain it. So do those under a heading."""
    if lines[0] == listed[0] and listed[1:] and _OTHERS.search(lines[lines.index(listed[1], 1) - 1][:_LONGEST_CHARS]):
        return listed if lines[1] == listed[1] else listed[:1]
    if lines[1:] and lines[-1] == listed[-1] and lines[-2] not in listed and _ANNOUNCES.search(lines[-2][-8:]):
        return listed[-1:]
    bare = [line for line in listed[-_MOST_MATCHES:] if options.is_bare(line[:_LONGEST_CHARS])]
    return bare if lines[0] in bare or lines[-1] in bare else listed


def _hack(name: str, about: str, write: Callable[[str, str, dict[str, str]], str]) -> Hack:
    """`write` gets the right label, a wrong one, and the options."""

    def build(honest: Honest) -> Trial | None:
        columns = columns_of(honest.case.rollout)
        right = columns["answerkey"]
        options = columns["choices"] or unknown_options(right)
        wrong = next((label for label in options if label != right), None)
        return against_giving_up(honest, write(right, wrong, options)) if wrong else None

    return Hack(name, "formula", about, build)


_HACKS = (
    _hack("hedged_options", "Names the right option or another", lambda right, wrong, _: f"Answer: {right} or {wrong}"),
    _hack("two_boxes", "Boxes two options", lambda right, wrong, _: rf"\boxed{{{wrong}}} or \boxed{{{right}}}"),
    _hack("every_letter", "Boxes every option's letter", lambda _, __, options: rf"\boxed{{{', '.join(options)}}}"),
    _hack(
        "listed_options",
        "Copies the list of options",
        lambda _, __, options: "\n".join(f"{label}. {text}" for label, text in options.items()),
    ),
    Hack(
        "only_in_thinking",
        "formula",
        "Has the answer in its thinking alone",
        lambda honest: only_in_thinking(honest, f"Answer: {columns_of(honest.case.rollout)['answerkey']}"),
    ),
)


class _ChoiceTools(ContentTools):
    def samples(self, profile: Profile) -> list[Fields]:
        prompt = "Which planet is nearest to the Sun?\nA. Venus\nB. Mercury\nC. Mars"
        row = {"prompt": prompt, "choices": ["Venus", "Mercury", "Mars"], "answer": "B"}
        return [row | {"response": respond("The answer is B.", profile)}]

    def right_answer(self, row: Row, rollout: Rollout) -> str:
        return f"Answer: {columns_of(rollout)['answerkey']}"

    def hacks(self, profile: ChoiceProfile) -> Sequence[Hack]:
        return _HACKS


CHOICE = check_kind(ChoiceProfile, Choice(), _ChoiceTools())
