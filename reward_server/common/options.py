"""The base of every part's settings. A field's name is its variable's name in lower case."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class SettingsGroup(BaseModel):
    """Settings that are checked, and cannot be changed afterwards."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


def _check_key(key: str) -> str:
    if not (key.isascii() and key.isprintable()) or set(key) & set(" \"'"):
        raise ValueError("a key has no spaces, quotes or characters beyond ASCII; paste it again")
    return key


Key = Annotated[str, AfterValidator(_check_key), Field(repr=False)]
Positive = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Amount = Annotated[float, Field(ge=0)]
