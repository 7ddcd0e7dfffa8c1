"""The options of a reward request, from its query and its body."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from reward_server.common.errors import explain, quoted, suggestion
from reward_server.core.fields import well_formed
from reward_server.server.errors import bad_field


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("send a number, not a boolean")
    return value


def _text(value: Any) -> Any:
    return well_formed(str(value)) if type(value) in (str, int) else value


class Options(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    run: Annotated[str, Field(max_length=200), BeforeValidator(_text)] | None = None
    step: Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_no_boolean)] | None = None
    profile: str | None = None
    on_outage: Literal["zero", "wait"] | None = None
    deadline_s: Annotated[float, Field(gt=0, le=3600), BeforeValidator(_no_boolean)] | None = None


NAMES = tuple(Options.model_fields)


def read_options(query: Mapping[str, str], body: Mapping[str, Any]) -> Options:
    for name in query:
        if name not in NAMES:
            raise bad_field(
                f"The query parameter {quoted(name)} is not one of {', '.join(NAMES)}{suggestion(name, NAMES)}"
            )
    given = {name: source[name] for source in (query, body) for name in NAMES if source.get(name) not in (None, "")}
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise bad_field(f"{explain(error)}.") from None
