"""Supervised answers, rewritten with the reward's own parser."""

from collections.abc import Callable
from functools import partial

from reward_server.core.blocks import find_block
from reward_server.rewards.ablation.bullets import ListFormat, labelled_lines


def _canonical(block: str, form: ListFormat) -> str:
    parts, position = [], 0
    for line in labelled_lines(block, form):
        label = f"- {form.heading_label}" if line.is_heading else f"    - {form.question_label}"
        parts += [block[position : line.start], f"{label}: {line.text}".rstrip()]
        position = line.end
    return "".join(parts) + block[position:]


def _headings_only(block: str, form: ListFormat) -> str:
    parts, position, in_question = [], 0, False
    for line in labelled_lines(block, form):
        if line.is_heading and in_question:
            position = line.start
        elif not line.is_heading and not in_question:
            parts.append(block[position : line.start])
        in_question = not line.is_heading
    return ("".join(parts) + ("" if in_question else block[position:])).rstrip()


def _in_answer(rewrite: Callable[[str, ListFormat], str], text: str, form: ListFormat) -> str:
    """Rewrites the answer block, or bare bullets where there is none. Thinking stays as it is."""
    block = find_block(text, form.tag).text
    before, found, after = text.replace("\r\n", "\n").rpartition(block) if block else ("", "", "")
    rewritten = rewrite(found, form)
    return text if rewritten == found else before + rewritten + after


canonicalize = partial(_in_answer, _canonical)
drop_questions = partial(_in_answer, _headings_only)
