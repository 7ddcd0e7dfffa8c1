"""JSON for the hot paths."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json


def json_bytes(value: Any) -> bytes:
    """Pydantic's encoder is several times quicker. Only the standard one can write a lone surrogate."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        return json.dumps(value, default=vars, separators=(",", ":")).encode()
