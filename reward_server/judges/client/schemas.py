"""A verdict's JSON schema, from the most exact form to the plainest, as providers accept different keywords."""

from typing import Any, Literal
from urllib.parse import urlsplit

Exactness = Literal["ordered", "counted", "plain"]
LOOSER: dict[Exactness, Exactness] = {"ordered": "counted", "counted": "plain"}
# So that a small model cannot spend its tokens on one reason.
_MAX_TEXT_CHARS = 400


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
        own["prefixItems"] = [
            row | {"properties": row["properties"] | {name: ids | {"enum": [one]}}} for one in ids["enum"]
        ]
    return own
