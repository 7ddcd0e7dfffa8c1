"""The final answer in a response, for every check that compares answers.

It is found without a look at the right answer, and there is only ever one. So a policy gains nothing by giving several.
Only the last few marks are read, which keeps the time linear.
"""

import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise, permutations
from typing import NamedTuple

from reward_server.core.calls import blank_calls
from reward_server.core.scanning import Scanner
from reward_server.rewards.checks.json_answer import answer_field


class Mark(Enum):
    """A way to say that something is the answer."""

    BOX = auto()
    TAG = auto()
    HASHES = auto()
    LABEL = auto()
    PHRASE = auto()
    # "The answer is correct" speaks of an answer, unless that word is what was asked for.
    REMARK = auto()


class FinalAnswer(NamedTuple):
    """What a mark holds. Boxes in one sentence are its `parts`, and a mark that breaks off has none.

    Where one mark has an option's letter and the one before it a value, `with_option` has both, as in "(C) 12".
    `as_list` has several boxes with what their sentence adds: their names, their repeats and any "or".
    `guesses` are the parts that stand beside the boxes, as the 4 does in "4 or \\boxed{5}".
    """

    mark: Mark
    parts: tuple[str, ...]
    with_option: str = ""
    as_list: str = ""
    guesses: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return ", ".join(self.parts)


# Signs that only decorate an answer. A cross or a question mark says something of it.
_CHEERS = "✅✔✓☑🎉🎯👉👍➡⭐✨💡📌🔹😊\ufe0f"
_LINE_START = rf"^[ \t>#*_{_CHEERS}-]{{0,12}}+"
_BOLD = r"[*_]{0,3}+"
# What the writer may call an answer that it stands by.
_FINAL = (
    r"(?:final|correct(?:ed)?|right|revised|updated|new|actual|true|real|exact|complete|full|overall|total|combined"
    r"|integer|numeric(?:al)?|simplified|intended) "
)
_MARKS = (
    (Mark.BOX, r"\\(?:boxed|fbox|framebox)(?![a-z])[ \t\n]{0,8}+"),
    (Mark.HASHES, r"^#{4,}+|(?<!#)####(?!#)"),
    (Mark.LABEL, rf"{_LINE_START}(?:(?:the )?(?:{_FINAL})?answers?|(?:最终|正确)?答案){_BOLD} ?(?:[:：]|$)"),
    (Mark.LABEL, rf"(?:\bfinal answers?|(?<=[.!*] )(?-i:Answer)|(?<=[.!] \*\*)(?-i:Answer)){_BOLD} ?[:：]"),
    (Mark.LABEL, r"答案[:：]|【答案】"),
    (Mark.LABEL, r"^(?-i:A:(?![A-Z]\b))(?![^\n]{0,500}+\n++B:)"),
    (
        Mark.PHRASE,
        rf"\b(?:(?:the|my|our) {_BOLD}(?:{_FINAL}){{0,2}}|final )answer"
        rf"(?:s{_BOLD} are|{_BOLD} (?:is|would be|should be))\b{_BOLD}[:：,]?",
    ),
    (Mark.PHRASE, r"(?:答案应?[是为选]|故选)[:：]?"),
)
# Every mark has one of these cues, at most `lead` characters after its start.
_AFTER_ANSWER = r"(?i:ers?[*_]{0,3}+(?: ?(?:[:：\n]|\Z)| (?:is|are|would|should)))"
_ANY_MARK = Scanner(
    re.compile("|".join(f"({pattern})" for _, pattern in _MARKS), re.IGNORECASE | re.MULTILINE),
    ["b(?i:ox)", "B(?i:ox)", f"w{_AFTER_ANSWER}", f"W{_AFTER_ANSWER}", "####", "A:", "答案", "故选"],
    lead=32,
)
_TAG = Scanner(re.compile("<answer>", re.IGNORECASE), ["<[aA]"])
_TAG_END = re.compile("</answer>", re.IGNORECASE)
_MOST_MARKS = 32
_LONGEST_GAP_CHARS = 80
# The most that `_MINUS` and `_GUESS_BEFORE` can match.
_MINUS_CHARS, _GUESS_CHARS = 5, 38
_CLAUSE_CHARS = 200
_SENTENCE_WORDS = 4
_LONGEST_CHARS = 4000

_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# A label at the start of a box. The first group is a \text{ that goes on after the label.
_LABEL = rf" *+(?:(?:the )?(?:{_FINAL})?answer|(?:最终|正确)?答案)(?: is\b:?| ?[:：]|(?=\}} ?:)) *+"
_LABEL_IN_BOX = re.compile(
    rf"\A(?:\\text\w{{0,2}}\{{{_LABEL}\}} ?:?|(\\text\w{{0,2}}\{{)?{_LABEL})(?:[ ~]|\\[ ,;]|\\quad\b)*+", re.IGNORECASE
)
_UNBRACED = re.compile(r"[^\s$]{1,40}")
# A dollar sign before a digit is money, and closes nothing.
MATHS = (
    r"\$\$.{1,2000}?\$\$|\\\[(?:[^\\]|\\[^\[\]])++\\\]|\\\((?:[^\\]|\\[^()])++\\\)"
    r"|\\begin\{.{1,2000}?\\end\{[a-zA-Z*]++\}"
    r"|(?<![\\\d])\$(?:\\.|[^$\\\n]|\n(?!\n)){1,2000}+\$(?!\d)"
)
_ABBREVIATIONS = ("[A-Z]", "St", "Mr", "Mrs", "Ms", "Dr", "Mt", "Jr", "No", "v", "vs", "sq", "cu", "Rs", "approx")
_STOP = "".join(rf"(?<!\b{short})" for short in _ABBREVIATIONS) + r"(?<!\\right)\.(?=[*$]*+\s++(?![a-z]|Or\b))|。"
_EXPLANATION = (
    r",? (?:because|since|which)\b|, (?:as|where|i\.e\.|so)\s|, not [-$\\\d]|，(?:因为|即|故|所以)"
    r"| \((?!or |maybe |not )(?=[^()\n\\]{0,80}\d[^()\n\\]{0,80} [a-z]{3,}+\b)"
)
_EQUATION_ABOVE_ANOTHER = r"\$[^$\n=]{1,40}+=[^$\n]{1,2000}+\$,?\n{1,2}(?=\$[^$\n=]{1,40}+=)"
_END = re.compile(rf"{_EQUATION_ABOVE_ANOTHER}|{MATHS}|(?P<end>\n(?![Oo]r )|{_STOP}|{_EXPLANATION})", re.DOTALL)
_SENTENCE_BREAK = re.compile(rf"{_STOP}|[?!？！]\s|\n")
_JOINED_LINES = re.compile(r"[\s$\\\[\]()]*+(?:,|,?\s*+(?:and|or)\b|[，和或])[^.\n]{0,20}+[\s$\\\[\]()]*+(?:\w ?= ?)?")
_JOINER = re.compile(r"\b(?:and|or)\b|[和或]")
_FILLER = re.compile(
    r"(?:\s++|[*`:](?! )|[*`:](?<!\n[*]) |(?:indeed|actually|really|still|simply|just|thus|therefore|then"
    r"|probably|likely|exactly|equal to|(?P<rounded>about|approximately))\b,?(?= ))*"
)
_LIST_ITEMS = re.compile(r"(?:[-*•] [^\n]++\n?)++")
# The next item of a list, with no words before its box.
_NEXT_ITEM = re.compile(r"[\s$\\)\].,;]*\n[ *]*+(?:[-•]|\(?\w[.)])?(?<!\n)[\s*$\\(\[]*+(?:\w{1,3} ?= ?)?")
_OR = r"(?:\$|\\\))?(?:,? or(?: maybe| perhaps)? | ?或 ?)(?:\$|\\\()?"
_GUESS = r"-?\d{1,9}+(?:\.\d{1,9}+)?|[A-J]\b"
_GUESS_BEFORE = re.compile(rf"(?:^|(?<![-+*/^]) |[$(=是为])({_GUESS}){_OR}\Z", re.MULTILINE)
_GUESSES_AFTER = re.compile(rf"(?:{_OR}(?:{_GUESS})(?![.,/]\d| ?[%\\a-zA-Z](?<!o)(?!\))))++")
# A sign, and not the dash of a list or the minus of "5 - 3".
_MINUS = re.compile(r"(?:(?:^|[a-zA-Z]{2} |[,是为] ?)(?=[-−]\Z)|[=$(\[] ?)([-−] ?)\Z", re.MULTILINE)
# A name that is the whole left side, so not the y of "x + y =".
_BOX_NAME = re.compile(
    r"(?:^|[$,:，\u3400-\u9fff]|\\[(\[]|(?<![\\a-zA-Z])[a-zA-Z]{2,}+ ) *+([a-zA-Z](?:_\{?\w\}?)? ?=)[ $]*+\Z",
    re.MULTILINE,
)
# The words before what the writer does not believe.
DOUBT = r"(?:(?:\bnot|n['’]t) (?:think|believe|say|mean|true)|\bI doubt|\bno way)(?: that)? "
DOUBTED_VALUE = rf"{DOUBT}(?:it['’]s|(?:\w++ ){{1,3}}(?:is|be))"
_DOUBTED = re.compile(rf"{DOUBT}\Z", re.IGNORECASE)
_DENIED = re.compile(
    rf"(?:\b(?:not|isn't|instead of|rather than)|\banswer cannot be|不是|{DOUBTED_VALUE})(?:[\s$*]|\\[(\[])*+\Z",
    re.IGNORECASE,
)
# The words before what somebody else might answer, or before a part of the answer.
_NOT_ITS_OWN = re.compile(
    r"\b(?:(?:(?:you|one|it) (?:might|may|could)|(?:some|many|others|people|students)(?: would| might| may| often)?"
    r"|tempt\w++ to) (?:think|say|guess|expect|believe|assume|conclude|seem|appear)(?: that)?|of|to) \Z",
    re.IGNORECASE,
)
_OPTION = re.compile(r"(?:\\text\w{0,2}\{)?\(?([A-J])\)?\}?")
_EMPTY_MARK = Scanner(
    re.compile(r"\\boxed\{\s*+\}|<answer>\s*+</answer>", re.IGNORECASE), [r"\{\s*+\}", "<[aA]"], lead=len(r"\boxed")
)
_SUPPOSED = re.compile(r"(?:\b(?:if|whether|suppose|assume|assuming)(?: that)? |(?:如果|假设|若))\Z", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:if|had|were|unless|without|otherwise|suppose)\b", re.IGNORECASE)
_NOTE = re.compile(r"[\s*_(>]*+(?:note|remark|aside)(?:[*_]*+:| that\b)", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|mistake)\b", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:(?:in)?correct|right|wrong|verified|confirmed|consistent|reasonable|(?:in)?valid|unique|not|that|given|as|in|to"
    r"|also|always|asked|expected|required|supposed|rounded|expressed|based)\b|正确|对的|合理|唯一|否(?=\w)|什么|多少"
)
_STARTS_WITH_WORD = re.compile(r"[^\W\d_]{2,}+(?![\d(^_])(?! ?[=+\\])|(?:an?|I) [a-z]{2}")
_HAS_VALUE = re.compile(r"[\d\\$√π]")
_NUMBERED_TITLE = re.compile(r"[ *]{0,4}+\(?\d++[.)、] ?[*]*+[^\W\d_]{2}")
_OPTIONS_TITLE = re.compile(r"[*(]{0,3}+[A-J][.)．、] ?\S")
_HAS_WORDS = re.compile(r"(?<![\\a-z])[a-z]{3}|[\u3400-\u9fff]{2}", re.IGNORECASE)


def final_answer(text: str, is_in_tag: bool = False) -> FinalAnswer | None:
    """What the last mark holds, or None if there is none. With `is_in_tag`, the text is a tag's content."""
    # An empty mark is only mentioned.
    if _EMPTY_MARK.search(text := blank_calls(text)):
        text = _EMPTY_MARK.regex.sub(" ", text)
    opening = max(_TAG.finditer(text), key=re.Match.start, default=None)
    if not opening or ((field := answer_field(text)) and field.start < opening.start() < field.end):
        found = _last_mark(text, None)
        return FinalAnswer(Mark.TAG, _held(text)) if is_in_tag and (not found or found.mark == Mark.REMARK) else found
    if not (closing := _TAG_END.search(text, opening.end())):
        # A tag that is never closed may only have been mentioned, and a box says so.
        found = _last_mark(text[opening.end() :], None)
        return found if found and found.mark == Mark.BOX else FinalAnswer(Mark.TAG, ())
    return _last_mark(text[closing.end() :], final_answer(text[opening.end() : closing.start()], is_in_tag=True))


class _Box(NamedTuple):
    start: int
    end: int
    content: str | None


def _last_mark(text: str, found: FinalAnswer | None) -> FinalAnswer | None:
    """`found` is the answer that was given before this text."""
    if field := answer_field(text):
        # The object is one mark, whatever its other fields hold.
        found, text = (
            _last_plain_mark(field.text, None) or FinalAnswer(Mark.LABEL, _held(field.text)),
            text[field.end :],
        )
    return _last_plain_mark(text, found)


def _last_plain_mark(text: str, found: FinalAnswer | None) -> FinalAnswer | None:
    matches = deque(_ANY_MARK.finditer(text), _MOST_MARKS)
    openings = [match for match in matches if _mark_of(match) == Mark.BOX]
    boxes = [_with_sign(text, box) for box in _boxes(text, openings)]
    if boxes:
        found = _in_one_sentence(text, boxes)
    is_firm = bool(found)
    for match in matches:
        if (mark := _mark_of(match)) == Mark.BOX or (boxes and match.start() < boxes[-1].end):
            continue
        before = _SENTENCE_BREAK.split(text[max(0, match.start() - _CLAUSE_CHARS) : match.start()] + "X")[-1][:-1]
        sentence = _rest_of_sentence(text, match.end())
        is_aside = mark == Mark.PHRASE and _is_aside(before, match[0], sentence.held)
        if _SUPPOSED.search(before) or (is_aside and is_firm):
            continue
        if _DOUBTED.search(before):
            # It takes back the same answer, and leaves another standing.
            is_other = found and not _restates(sentence.held, found)
            found = found if is_other else FinalAnswer(mark, ())
        elif later := _after(found, mark, sentence):
            found, is_firm = later, not is_aside and later.mark != Mark.REMARK
    return found


def _is_aside(before: str, phrase: str, held: str) -> bool:
    """Whether it answers another question, as "If 0 counted, the answer would be 5" does."""
    if _NOT_ITS_OWN.search(before):
        return True
    is_unreal = "would" in phrase or _NOTE.match(before)
    return bool(is_unreal and _CONDITION.search(f"{before} {held}") and not _CORRECTION.search(before))


def _mark_of(match: re.Match[str]) -> Mark:
    return _MARKS[(match.lastindex or 1) - 1][0]


def _boxes(text: str, openings: list[re.Match[str]]) -> Iterator[_Box]:
    """The boxes that hold no other. One that is never closed has no content."""
    for opening, following in pairwise([*openings, None]):
        assert opening
        start, limit = opening.end(), following.start() if following else len(text)
        if not text.startswith("{", start):
            if opening[0][-1].isspace() and (word := _UNBRACED.match(text, start)) and _HAS_VALUE.match(word[0]):
                yield _Box(opening.start(), word.end(), word[0])
            continue
        depth = 0
        for brace in _BRACE.finditer(text, start, limit):
            if not (depth := depth + (brace[0] == "{") - (brace[0] == "}")):
                content = _LABEL_IN_BOX.sub(r"\1", text[start + 1 : brace.start()].strip())
                yield _Box(opening.start(), brace.end(), content)
                break
        else:
            if not following:
                yield _Box(opening.start(), limit, None)


def _just_before(pattern: re.Pattern[str], text: str, box: _Box, chars: int) -> re.Match[str] | None:
    """The pattern is tried at each of so many places, for every box."""
    return pattern.search(text, max(0, box.start - chars), box.start)


def _with_sign(text: str, box: _Box) -> _Box:
    if not (box.content and (minus := _just_before(_MINUS, text, box, _MINUS_CHARS))):
        return box
    return _Box(minus.start(1), box.end, f"-({box.content})" if re.search("[-+]", box.content) else f"-{box.content}")


def _in_one_sentence(text: str, boxes: list[_Box]) -> FinalAnswer:
    first = len(boxes) - 1
    while first and _joins(text[boxes[first - 1].end : boxes[first].start]):
        first -= 1
    is_denied = _just_before(_DENIED, text, boxes[-1], _LONGEST_GAP_CHARS)
    if is_denied and (others := boxes[first:-1]) and all(box.content != boxes[-1].content for box in others):
        return _in_one_sentence(text, others)
    if is_denied or not boxes[-1].content:
        return FinalAnswer(Mark.BOX, ())
    boxed = dict.fromkeys(box.content for box in boxes[first:] if box.content)
    guesses = dict.fromkeys(guess for guess in _guesses(text, boxes[first], boxes[-1]) if guess not in boxed)
    as_list = _as_list(text, boxes[first:]) if first < len(boxes) - 1 and not guesses else ""
    return FinalAnswer(Mark.BOX, (*boxed, *guesses), as_list=as_list, guesses=tuple(guesses))


def _guesses(text: str, first: _Box, last: _Box) -> Iterator[str]:
    """What "or" offers beside the boxes. A value of another shape is a step, as in "0.75 or \\boxed{75}%"."""
    before = _just_before(_GUESS_BEFORE, text, first, _GUESS_CHARS)
    if before and _shape(before[1]) == _shape(first.content or ""):
        yield before[1]
    if after := _GUESSES_AFTER.match(text, last.end, last.end + _LONGEST_CHARS):
        offered = re.findall(_GUESS, after[0])
        yield from (one for one in offered if _shape(one) in (_shape("0"), _shape(last.content or "")))


def _shape(value: str) -> str:
    """The same for all whole numbers, for all decimals, and for all options' letters."""
    return re.sub(r"-?\d++", "0", re.sub("[A-J]", "A", value))


def _as_list(text: str, boxes: list[_Box]) -> str:
    gaps = [text[: boxes[0].start], *(text[one.end : following.start] for one, following in pairwise(boxes))]
    names = [name[1] for gap in gaps if (name := _BOX_NAME.search(gap, max(0, len(gap) - _LONGEST_GAP_CHARS)))]
    # A value with no name would be read as one more for the name before it.
    names = names if len(names) == len(boxes) else [""] * len(boxes)
    joiners = ["", *(" or " if re.search(r"\bor\b|或", gap) else ", " for gap in gaps[1:])]
    return "".join(
        f"{joiner}{name}{box.content}" for joiner, name, box in zip(joiners, names, boxes, strict=True) if box.content
    )


def _joins(gap: str) -> bool:
    """Whether the boxes on both sides are one answer. "…, but the answer is" starts another."""
    if _ANY_MARK.search(gap) and not _JOINER.search(gap):
        return False
    return not _SENTENCE_BREAK.search(gap + "X") or (len(gap) < _LONGEST_GAP_CHARS and _joins_lines(gap))


def _joins_lines(gap: str) -> bool:
    return bool(_JOINED_LINES.fullmatch(gap) or _NEXT_ITEM.fullmatch(gap))


class _Sentence(NamedTuple):
    """What follows a mark that has no end of its own. `rest` is the text after that."""

    held: str
    rest: str
    is_rounded: bool
    is_numbered: bool


def _rest_of_sentence(text: str, start: int) -> _Sentence:
    filler = _FILLER.match(window := text[start : start + _LONGEST_CHARS])
    assert filler
    window, is_rounded = window[filler.end() :], bool(filler["rounded"])
    if "\n" in filler[0] and (items := _LIST_ITEMS.match(window)):
        held = ", ".join(line[2:].strip() for line in items[0].splitlines())
        return _Sentence(held, window[items.end() :], is_rounded, is_numbered=False)
    end = next((stop.start() for stop in _END.finditer(window) if stop["end"]), len(window))
    return _Sentence(window[:end].strip(), window[end:], is_rounded, bool(_NUMBERED_TITLE.match(window)))


def _after(earlier: FinalAnswer | None, mark: Mark, sentence: _Sentence) -> FinalAnswer | None:
    """The answer that a sentence gives, if it gives one."""
    if not sentence.held or not _gives_answer(mark, sentence, earlier):
        return None
    if mark == Mark.PHRASE and _REMARK.match(sentence.held):
        return None if earlier and earlier.mark != Mark.REMARK else FinalAnswer(Mark.REMARK, _held(sentence.held))
    # At the end of a sentence, "42!" is no factorial.
    found = FinalAnswer(mark, _held(sentence.held.rstrip("!！") if mark == Mark.PHRASE else sentence.held))
    for letter, value in permutations((earlier.text, found.text) if earlier else (), 2):
        if (option := _OPTION.fullmatch(letter)) and not _OPTION.fullmatch(value) and _HAS_VALUE.search(value):
            return found._replace(with_option=f"({option[1]}) {value}")
    return found


def _gives_answer(mark: Mark, sentence: _Sentence, earlier: FinalAnswer | None) -> bool:
    """Headings, the start of the working, and sentences on an earlier answer look like marks, and give none."""
    held, is_last = sentence.held, not sentence.rest.partition("\n")[2].strip()
    starts_with_word = bool(_STARTS_WITH_WORD.match(held))
    follows_value = bool(earlier and _HAS_VALUE.search(earlier.text))
    if (sentence.is_numbered and mark != Mark.PHRASE and (earlier or not is_last)) or (
        sentence.is_rounded and _is_exact(earlier)
    ):
        return False
    is_prose = starts_with_word and (len(held.split()) >= _SENTENCE_WORDS or held.startswith(("a ", "an ")))
    if is_prose and re.search(r"\d", sentence.rest):
        return False
    if mark == Mark.HASHES:
        if _OPTIONS_TITLE.match(held + sentence.rest) and not is_last:
            return False
        if follows_value and (starts_with_word or not _HAS_VALUE.search(held)):
            return False
        return is_last or not (starts_with_word or (earlier and _HAS_WORDS.search(held)))
    if mark == Mark.PHRASE:
        return not (starts_with_word and follows_value)
    return not (starts_with_word and earlier and _restates(held, earlier))


def _is_exact(earlier: FinalAnswer | None) -> bool:
    """Whether "the answer is about 10.39" may only round it."""
    return bool(earlier and re.search(r"[\\√π/.]", earlier.text))


def _restates(sentence: str, earlier: FinalAnswer) -> bool:
    return all(re.search(rf"(?<![\d.]){re.escape(part[:200])}(?!\.?\d)", sentence) for part in earlier.parts)


def _held(text: str) -> tuple[str, ...]:
    """A mark's content without its emphasis."""
    text = _uncheered(text).removesuffix(".").strip()
    text = _uncheered(text.removeprefix("**").removesuffix("**"))
    return (text,) if text else ()


def _uncheered(text: str) -> str:
    """A sign that stands alone is the answer."""
    return text.strip().strip(f"{_CHEERS} ") or text.strip()
