"""Small builders for the JSON Schemas on the OpenAPI page."""

from typing import Any

from reward_server.core.types import METRICS

Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
TEXT_OR_NULL: Schema = {"type": ["string", "null"]}
LABEL: Schema = {"description": "An object with a rollout's fields, a JSON string of one, or the reference markup."}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def record(**properties: Schema) -> Schema:
    """An object that has all these keys, and may have more."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def per_metric(value: Schema) -> Schema:
    return record(**dict.fromkeys(METRICS, value))
