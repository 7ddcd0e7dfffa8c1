"""The ABForge reference markup. It is not well-formed XML, so it is scanned rather than parsed."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from reward_server.core.fields import FieldError

_FOCUS_TAG = re.compile(r"<(/?)(investigation_focus|description_text)(\s[^<>]*+)?>", re.IGNORECASE | re.ASCII)
_ITEM_TAG = re.compile(r"<(/?)(item)(\s[^<>]*+)?>", re.IGNORECASE | re.ASCII)
_NEW_HOLDER = re.compile(r"</?candidate\b|<id>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<!\w)(\w++)\s*+=\s*+(?:["“]([^"”]*+)["”]?|'([^']*+)'?|([^\s"']++))""")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class _Element(NamedTuple):
    name: str
    attributes: str
    text: str
    text_before: str


def has_focuses(text: str) -> bool:
    """Whether a text is Task 1's markup."""
    return _FOCUS_TAG.search(text) is not None


def has_criteria(text: str) -> bool:
    """Whether a text is Task 2's markup."""
    return _ITEM_TAG.search(text) is not None


def _elements(markup: str, pattern: re.Pattern[str]) -> Iterator[_Element]:
    tags = pattern.finditer(markup)
    position = 0
    for opening in tags:
        closing = next(tags, None)
        # Skipping a broken element would change the denominator of every score without a word.
        if opening[1] or not closing or not closing[1] or closing[2].lower() != opening[2].lower():
            raise FieldError(f"The reference has an unpaired {opening[2]} tag at character {opening.start()}; mend it.")
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), markup[opening.end() : closing.start()])
        yield _Element(opening[2].lower(), opening[3] or "", text, markup[position : opening.start()])
        position = closing.end()


def focuses(markup: str) -> list[tuple[str, str]]:
    """Each focus with its description, which may stand before or after it in their holder."""
    holders: list[dict[str, str]] = []
    for element in _elements(markup, _FOCUS_TAG):
        if not holders or element.name in holders[-1] or _NEW_HOLDER.search(element.text_before):
            holders.append({})
        holders[-1][element.name] = element.text
    return [(h["investigation_focus"], h.get("description_text", "")) for h in holders if "investigation_focus" in h]


def criteria(markup: str) -> list[dict[str, str]]:
    """Each rubric item in the form of a criterion object."""
    return [
        {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(item.attributes)}
        | {"criterion": item.text}
        for item in _elements(markup, _ITEM_TAG)
    ]
