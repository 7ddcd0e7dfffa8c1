"""An answer as people write it, made into LaTeX that math-verify reads rightly.

The library drops whatever looks like a unit and reads words as products. So units and words are taken out here first.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from reward_server.core.tokens import CONTROL_TOKEN
from reward_server.rewards.checks.units import Unit, is_scale, read_unit, unit_named

# Stands before each word that came out of \text{}, where even one letter is no variable.
_TEXT = "\ue000"
FULL_WIDTH = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_SIGNS = {
    **FULL_WIDTH,
    **str.maketrans({"−": "-", "–": "-", "—": "-", "、": ", ", "，": ", ", "。": ".", "’": "'", "“": '"', "”": '"'}),
    **str.maketrans({"×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": r"\div ", "±": r"\pm ", "π": r"\pi "}),
    **str.maketrans({"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∞": r"\infty ", "∈": r"\in "}),
    **str.maketrans({"∪": r"\cup ", "∩": r"\cap ", "∅": r"\emptyset ", "℃": "°", "º": "°", "∶": ":", "￥": "¥"}),
    **dict.fromkeys(map(ord, f"\u200b\ufeff`{_TEXT}")),
}
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁻]+")
_FRACTIONS = re.compile("[¼-¾⅐-⅞]")
_IN_TEXT = re.compile(
    r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)\s*+\{((?:\^\{-?\d\}|[^{}])*+)\}|\{\\rm\b([^{}]*+)\}"
)
_WORD_START = re.compile(rf"(?<![\\a-zA-Z{_TEXT}])(?=[a-zA-Z])")
_FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log|exp|sqrt|pi|infty|max|min|gcd|lcm"
_NUMBER = r"(?:\d++(?:\.\d++)?|\.\d++)"
_SET_BUILDER = r"\\\{ ?[a-z] ?(?:\\in ?(?:\\mathbb ?\{R\}|R) ?)?(?:\||\\mid|:)"
_NAMED = r"[a-zA-Z](?:_\{?\w\}?)? ?&? ?="
_COLOUR = r"\\(?:text)?color\s*+\{\w++\}"
_STYLE = rf"(?:\\(?:mathbf|boldsymbol|mathit|bm|underline)|{_COLOUR})"
# Text with braces up to four deep.
_BRACED = r"(?:[^{}]|\{" * 4 + r"[^{}]*+" + r"\})*+" * 4
_WHOLE_TEXT = re.compile(rf"\\text(?:bf)?\{{{_BRACED}\}}")
_MATHS_IN_TEXT = re.compile(r"(?<!\\)\$[^$]++(?<!\\)\$|\\\((?:[^\\]|\\[^()])++\\\)")
# In this order: what is only a matter of type, then plain spellings of LaTeX, then numbers.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\$", "¤"),
        (r"(?<![=+-])\$ \$(?![=+$-])", ", "),
        (r"^(-?)\$(?=[^$]*+$)", r"\1¤"),
        (rf"\$|(?<!\\)\\[()\[\]]|{CONTROL_TOKEN}|\\(?:begin|end)\{{(?:align|aligned|equation)\*?\}}", " "),
        (r"(?<=[0-9a-z)])\*\*(?=[0-9a-z(-])", "^"),
        (r"\*\*|^\s*+[*_\"]++|[*_\"]++\s*+$", ""),
        (r"(?<=\d)(?:\{, ?\}|, ?\\! ?|\\[,; ]\s?)(?=\d{3}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:display|text)style|\\!", ""),
        # Twice, as one style may be inside another.
        *[(rf"{_STYLE}\s*+\{{({_BRACED})\}}|\A\{{ ?{_COLOUR}({_BRACED})\}}\Z", r"\1\2")] * 2,
        (_COLOUR, ""),
        # A system of equations is a list.
        (
            rf"(?:\\\{{ ?)?\\begin\{{(?:cases|array)\}}(?:\{{[lcr]++\}})?(?= ?{_NAMED})(.*?)\\end\{{(?:cases|array)\}}",
            r"\1",
        ),
        (rf"(?<=[^, ]) ?(?:\\\\|\\q?quad\b) ?&?(?= ?{_NAMED})", ", "),
        (r"& ?=", "="),
        (r"\\q?quad\b|(?<!\\)\\[,;: ]|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\^\s*+(?:\\circ|\{\s*+\\circ\s*+\})|\\degree\b", "°"),
        (r"(?<=\d)\^\{\\(?:text|mathrm)\{(st|nd|rd|th)\}\}", r"\1"),
        (r"\\%", "%"),
        (r"\\(le|ge)q(?:slant)?(?![a-zA-Z])", r"\\\1 "),
        (r"\\ne(?![a-zA-Z])", r"\\neq "),
        (r"\\lor\b", " or "),
        (r"\\land\b", " and "),
        (r"\\AA\b", "Å"),
        (r"(?<=\d) *+\\Omega *+\Z", " Ω"),
        (r"\\mu *+(?=\\text|\\mathrm)", " μ"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\b([AaPp])\.\s?([Mm])\b\.?", r"\1\2"),
        (r"\b(?:np|math)\.(?=[a-z])", ""),
    )
)
_PLAIN_SPELLINGS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"(?<![\\a-zA-Z]){_TEXT}?({_FUNCTIONS})(?![a-zA-Z])(?:(?<=pi)|(?<=infty)|(?=\s*+[\w(\\{{^]))", r"\\\1 "),
        (rf"(?<![\\a-zA-Z]){_TEXT}?(?i:inf(?:inity)?)\b", r"\\infty "),
        (rf"{_TEXT}([eid])(?![a-zA-Z])", r"\1"),
        (rf"(?:√|\\sqrt(?=\s*+\())\s*+(?:\(((?:[^()]|\([^()]*+\))*+)\)|({_NUMBER}|[a-zA-Z]))", r"\\sqrt{\1\2}"),
        (rf"(\\(?:sin|cos|tan|cot|sec|csc) *+(?:\^\{{?\d\}}? ?)?[({{]? ?)({_NUMBER}) ?°", r"\1{\\frac{\2\\pi}{180}}"),
        (rf"_ ?\{{ ?(?:{_TEXT}|\\(?=m[ai][xn]))([a-zA-Z]++) *+\}}", r"_{\1}"),
        (r"(?<=\d)\.(?=[/*)])", ""),
        (rf",? ?{_TEXT}?for {_TEXT}?(?:all|any|every)\b.*", ""),
        (rf"\\\}} ?\\cup ?{_SET_BUILDER}", " or "),
        (rf"\A ?{_SET_BUILDER}(?!.*\\\{{)(.+)\\\}}(?=[ .]*+\Z)", r"\1"),
        (rf"\A ?(?i:{_TEXT}?all {_TEXT}?real(?:s| {_TEXT}?numbers)|全体实数)(?=[ .]*+\Z)", r"\\mathbb{R}"),
        (r", ?(?:\.\.\.|…|\\c?dots)", r", \\ldots"),
        (r"√", r"\\sqrt "),
        (r"\^\s*+(-\d++)", r"^{\1}"),
        (r"(?<=\d)[eE]\+?(-?\d++)(?![\w^.])", r"\\times 10^{\1}"),
        (r"(?<![\d.,])(\d{1,3}) (\d{3})(?: (\d{3}))?(?: (\d{3}))?(?![\d/])", r"\1\2\3\4"),
        (r"(?<![\w.^/])(\d++) (\d++)/(\d++)", r"\1\\frac{\2}{\3}"),
    )
)
_LEAD_IN = re.compile(rf"\A(?:=|\\approx\b|{_TEXT}?(?i:about|approximately|approx\.?|ca\.)(?= )|大?约)\s*+")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_DECIMAL_COMMA = re.compile(r"(-?¤?(?:\d++|\d{1,3}(?:\.\d{3})++)),(\d++)(\D*+)")
_BRACKET_OR_JOINER = re.compile(
    rf"(?P<opens>[(\[{{]|\\begin)|(?P<closes>[)\]}}]|\\end)|[,;]|{_TEXT}?(?<![a-zA-Z\\])(?:and|or)\b|或者?|和|且"
)
_JOINERS = {"and": "and", "且": "and", "or": "or", "或": "or", "或者": "or"}
_INEQUALITY = re.compile(r"[<>]|\\(?:[lg][et]|neq)(?![a-z])")
_CHOICE = re.compile(
    rf"(?:{_TEXT}?(?i:option|choice) |选项?)?"
    rf"(?:\( ?{_TEXT}?([A-J]) ?\)|\({_TEXT}?([a-j])\)$|{_TEXT}?([A-J])(?: ?[.):]|$))"
)
# Another option's letter, or an operator that makes the first letter a variable.
_NO_OPTIONS_TEXT = re.compile(
    r"(?:^|[,;/]|\b(?:and|or|maybe)|或)\s*+\(?[A-J](?:[.)]|$)|[a-z]\s[A-J]\)\s|\s\([A-J]\)|\s[A-J]\. "
    r"|^\s*+(?:is (?:wrong|incorrect|not)\b|[=+*/^,]|\\(?:cup|cap|times|cdot))"
)
# Letters after a backslash, in a subscript, or that name an environment or its columns are no words. Nor are two
# that make up an exponent or an argument, as in e^{at}.
_WORD = re.compile(
    rf"{_TEXT}[a-zA-Z]{{2,}}|(?!(?:(?<=\^\{{)|(?<=\^\{{-)|(?<=[a-z]\())[a-z]{{2}}[)}}])"
    rf"(?<![\\a-zA-Z])(?<!_\{{)(?<!begin\{{)(?<!end\{{)(?<!array\}}\{{)[a-zA-Z]{{2,}}+"
)
_SHORT_WORD = re.compile("a[mnst]|b[ey]|[dgnst]o|[hmw]e|i[fnst]|my|o[fnr]|u[ps]")
_UNIT_START = re.compile(
    rf"{_TEXT}|[%°¢€£¥¤μÅΩ\u3400-\u9fff]|(?<![\\a-zA-Z])[a-zA-Z]++|\((?= ?{_TEXT}?(?:[^\W\d_]{{2}}|\w-\w{{3}})|¤)|/"
)
_UNIT_TEXT = re.compile(rf"(?:\^ ?\{{? ?-?\d ?\}}?|\\cdot|\\mu|\\Omega|[^\W\d_]|[\s{_TEXT}%°¢€£¥¤/().'{{}}-])++")
# These read as a unit even right after a digit, where "2mg" is a product.
_GLUED_UNITS = ("cm", "mm", "km", "kg", "ml", "mL", "ft", "mph", "am", "pm", "AM", "PM", "st", "nd", "rd", "th")
_LONGEST_UNIT_CHARS, _NAME_WORDS = 80, 4
# Words that label a value, as in "Total area: 420". "AM:MB" and "boys:girls" are ratios.
_LABEL = re.compile(
    rf"\A(?!.*\b(?i:not|wrong|incorrect)\b)(?=[^:]*?(?:[a-z]{{2}}|[\u3400-\u9fff]))(?:{_TEXT}?[^\W\d_]++ ?){{1,4}}:"
    rf"(?! ?(?:=|{_TEXT}?[^\W\d_]{{3}}))(?=.*[\d\\=]) ?"
)
# Names of a value that cannot be parsed, such as P(X > 2).
_EVENT = re.compile(r"\A(?:[PE] ?[(\[][^()]{0,80}[)\]]|[A-Z](?: ?\\c[au]p ?[A-Z])++) ?= ?(?![^=]*+=)")
_FURTHER_VARIABLE = re.compile(r"\A ?[a-z]{1,2} ?(?:\^\{?\d\}?)? ?(?<![a-z])[a-z](?![a-zA-Z]| ?\^\{?-| [a-z]{3})")
_BASE = re.compile(r"(-?[\dA-F.]++)_\{?\s*+(\d++)\s*+\}?")
_CURRENCY = re.compile(r"^(-?)\s*+([¤€£¥])\s*+")
_ENDS_A_VALUE = re.compile(r"(?:[\w)\]}!|]|\\(?:pi|infty))\Z")
_ENDS_WITH_COMMAND = re.compile(r"\\(?!pi\Z|infty\Z)[a-zA-Z]++\Z")


class Value(NamedTuple):
    """One number, expression or relation, its unit, and what joins it to the one before: "and", "or" or a comma."""

    latex: str
    unit: Unit = Unit()
    joiner: str = ","


# A comparison needs the right answer and the question's formulas several times.
@functools.lru_cache(1024)
def tidy(text: str) -> str:
    """One spelling for all the ways to type the same thing."""
    text = _SUPERSCRIPTS.sub(lambda run: f"^{{{_decomposed(run)}}}", text)
    text = _FRACTIONS.sub(lambda sign: rf"\frac{{{_decomposed(sign).replace('⁄', '}{')}}}", text)
    text = " ".join(text.translate(_SIGNS).split())
    # Mathematics is moved out of \text{}, where its letters would be words.
    text = _WHOLE_TEXT.sub(lambda whole: _MATHS_IN_TEXT.sub(r"}\g<0>\\text{", whole[0]), text)
    text = _rewritten(text, _REWRITES)
    for _ in range(2):
        text = _IN_TEXT.sub(lambda inside: _WORD_START.sub(_TEXT, f" {inside[1] or inside[2] or ''} "), text)
    text = _rewritten(text, _PLAIN_SPELLINGS)
    return _LEAD_IN.sub("", " ".join(text.split()).rstrip(" .,;"))


def spelling(text: str) -> str:
    """Equal for tidy texts that differ only in spaces, in the case of words and in how a list or range is joined."""
    text = _WORD.sub(lambda word: word[0].lower() if _is_word(word[0]) else word[0], text)
    text = re.sub(r"(?<=\d) ?(?:to|\\sim|至|到) ?(?=\d)", "-", text.replace(_TEXT, ""))
    # Between inequalities, "and" is not "or".
    text = re.sub(r",? ?\b(and|or)\b", r",\1," if _INEQUALITY.search(text) else ",", text)
    return re.sub(r"(?<=\d) (?=\d)|\s", lambda space: "_" if _is_between_digits(space) else "", text)


def words_in(text: str) -> list[str]:
    """The words in a tidy text. Letters that look like a product of variables are none."""
    latin = [word.lstrip(_TEXT) for word in _WORD.findall(text) if _is_word(word)]
    return latin + re.findall(r"[^\W\d_a-zA-Z\u0370-\u03ff]{1,3}", text)


def as_latex(text: str) -> str:
    """A tidy text without the signs that only this module knows."""
    return re.sub(f"[°¤{_TEXT}]", "", text).replace("%", r"\%")


def sides_of(text: str) -> list[str]:
    """The sides of an equation. The sign in a sum's limits parts none."""
    return re.split(r"=(?![^{}]*+(?:\{[^{}]*+\}[^{}]*+)*+\})", text)


def choice_in(text: str) -> tuple[str, str] | None:
    """The letter and the rest of a tidy text such as "(C) 12". None if it names no option, or several."""
    if not (found := _CHOICE.match(text)) or _NO_OPTIONS_TEXT.search((rest := text[found.end() :]).replace(_TEXT, "")):
        return None
    return (found[1] or found[2] or found[3]).upper(), rest.strip(" .:")


def readings(text: str, is_reference: bool = False) -> Iterator[list[Value]]:
    """The values that a tidy text lists. A comma between digits can be read in two ways, and so can "2 m"."""
    joined = text if re.search(r"[(\[]\s*+-?\d|\\\{", text) else _THOUSANDS.sub(lambda n: n[0].replace(",", ""), text)
    members = _members(joined)
    yield (values := list(map(_with_unit, members)))
    if any(value.unit.measure and value.unit.measure.isalpha() for value in values):
        yield members
    # A response's bare "4,6" would pass for two answers.
    is_list = not is_reference and re.fullmatch(r"-?\d++,\d++", text)
    if joined == text and not is_list and (decimal := _DECIMAL_COMMA.fullmatch(text)):
        yield [_value(f"{decimal[1].replace('.', '')}.{decimal[2]}{decimal[3]}")]
    if is_reference and text.count("\\approx") == 1:
        yield from readings(text.partition("\\approx")[2].strip())
    if is_reference and joined != text and not re.search(r",0\d", text):
        yield list(map(_with_unit, _members(text)))


def _rewritten(text: str, rules: tuple[tuple[re.Pattern[str], str], ...]) -> str:
    for pattern, replacement in rules:
        # Few rules apply, and `sub` reads its replacement even where nothing matches.
        if pattern.search(text):
            text = pattern.sub(replacement, text)
    return text


def _decomposed(signs: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", signs[0])


def _is_between_digits(space: re.Match[str]) -> bool:
    return space.string[space.start() - 1].isdigit() and space.string[space.end() : space.end() + 1].isdigit()


def _is_word(letters: str) -> bool:
    lower = letters.lower()
    if letters.startswith(_TEXT) or len(letters) == 2:
        return letters.startswith(_TEXT) or bool(_SHORT_WORD.fullmatch(lower))
    is_run = "".join(sorted(lower)) in "abcdefghijklmnopqrstuvwxyz"
    is_cased = letters[1:].islower() or letters.isupper()
    return is_cased and not is_run and bool(re.search("[aeiou]|[^xz]y$", lower))


def _members(text: str) -> list[Value]:
    """Splits a list at its commas, and at "and" and "or"."""
    members, depth, start, joiner = [], 0, 0, ","
    for sign in _BRACKET_OR_JOINER.finditer(text):
        depth += bool(sign["opens"]) - bool(sign["closes"])
        # In "5 boys and girls" the word joins nothing.
        if depth <= 0 and not sign.lastgroup and not (sign[0].endswith("and") and _is_all_words(text[sign.end() :])):
            if member := text[start : sign.start()].strip():
                members.append(Value(member, joiner=joiner))
            start, joiner = sign.end(), _JOINERS.get(sign[0].lstrip(_TEXT), "," if member else joiner)
    return [*members, Value(text[start:].strip(), joiner=joiner)]


def _with_unit(member: Value) -> Value:
    return _value(member.latex)._replace(joiner=member.joiner)


def _is_all_words(text: str) -> bool:
    return len(text) <= _LONGEST_UNIT_CHARS and bool(words_in(text)) and not re.search(r"[\d\\=]", text)


def _value(text: str) -> Value:
    if (label := _LABEL.match(text)) and words_in(label[0]):
        text = text[label.end() :]
    name, equals, value = text.partition("=")
    if equals and 0 < len(words_in(name)) <= _NAME_WORDS and not re.search(r"[\d.]", name):
        text = value.strip()
    text = _EVENT.sub("", text)
    money = _CURRENCY.match(text)
    text = _CURRENCY.sub(r"\1", text)
    if base := _BASE.fullmatch(text):
        return Value(base[1], Unit(f"base {base[2]}"))
    for start in _UNIT_START.finditer(text, max(0, len(text) - _LONGEST_UNIT_CHARS)):
        head, tail = text[: start.start()].rstrip(" {"), text[start.start() :]
        if not (_ENDS_A_VALUE.search(head) and _UNIT_TEXT.fullmatch(tail)) or _ENDS_WITH_COMMAND.search(head):
            continue
        if (
            tail.count("(") == tail.count(")")
            and not words_in(head)
            and _starts_unit(head, text[len(head) :])
            and (unit := _unit(tail))
        ):
            scaled = head if unit.scale == 1 else rf"({head})\cdot {unit.scale}"
            return Value(scaled, unit._replace(scale=1, measure=unit.measure or (_money(money[2]) if money else "")))
    return Value(text, Unit(_money(money[2]) if money else ""))


def _money(sign: str) -> str:
    return unit_named(sign.replace("¤", "$"))


def _unit(tail: str) -> Unit | None:
    unit = read_unit(re.sub(r"\\mu\s*+", "μ", tail.replace(_TEXT, "")).replace("\\cdot", " ").replace("¤", "$"))
    # "6 (dozen)" counts dozens.
    return unit._replace(scale=1) if unit and tail.startswith("(") and unit.scale < 1000 else unit


def _starts_unit(head: str, tail: str) -> bool:
    """Whether letters after a value are words. Else they are variables."""
    if not (first := re.match(r"[ {]*+[(/]? ?(?:[a-zA-Z]-(?=[a-z]{3}))?([a-zA-Z]++)", tail)):
        return not tail.lstrip().startswith("/") or _TEXT in tail
    word, is_spaced = first[1], not tail[0].isalpha()
    follows_number = not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", head.rpartition("=")[2])
    if _FURTHER_VARIABLE.match(tail):
        return False
    if word in _GLUED_UNITS or is_scale(word):
        return follows_number
    if len(word) > 2:
        return bool(unit_named(word)) or (is_spaced and _is_word(word))
    return follows_number and is_spaced and (bool(unit_named(word)) or bool(words_in(tail[first.end() :])))
