"""What the judge is sent."""

from html import escape
from typing import Any

from reward_server.core.types import Question, Task

MIN_OUTPUT_TOKENS = 1500


def _tagged(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(text, quote=False)}</{tag}>"


def user_message(question: Question, paper_chars: int | None = None) -> str:
    """Only data, from the most shared to the least, so that a provider's prefix cache covers as much as it can."""
    lines = [_tagged("paper_context", question.paper.text[:paper_chars])]
    if question.task is Task.FOCUSES:
        lines += [_tagged("focus", text, f' id="{n}"') for n, text in enumerate(question.items, 1)]
        for n, (heading, asked) in enumerate(question.candidates, 1):
            asked = "" if asked is None else _tagged("question", asked)
            lines.append(f'<bullet id="{n}">{_tagged("target", heading)}{asked}</bullet>')
    else:
        lines.append(_tagged("goal", question.goal))
        for index, text in enumerate(question.items):
            fault = ' fault="true"' if index in question.faults else ""
            lines.append(_tagged("criterion", text, f' id="{index + 1}"{fault}'))
        lines.append(_tagged("plan", question.plan))
    return "\n".join(lines)


def output_tokens(question: Question) -> int:
    """Room for a reason per item, and for each bullet to match a few of them."""
    return max(MIN_OUTPUT_TOKENS, 300 + 120 * len(question.items) + 40 * len(question.candidates))


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


_ID, _REASON, _SCORE = {"type": "integer"}, {"type": "string"}, {"type": "number", "enum": [0, 0.5, 1]}
SCHEMAS = {
    Task.FOCUSES: _object(
        focuses=_array(_object(id=_ID, reason=_REASON, matches=_array(_object(bullet=_ID, score=_SCORE)))),
        umbrella=_array(_ID),
    ),
    Task.RUBRIC: _object(criteria=_array(_object(id=_ID, reason=_REASON, score=_SCORE))),
}
