"""The templates of the console and of `audit --html`. They escape every value."""

import functools
import time
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from reward_server.console.cards import excerpt, pieces, readable
from reward_server.oversight.findings import unit_of

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def at_time(moment: float) -> str:
    """Empty for a data file's rows, which have no time."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC") if 1e9 < moment < 1e11 else ""


def ago(moment: float) -> str:
    seconds = time.time() - moment
    name, size = next(((name, size) for name, size in _UNITS if seconds >= size), ("", 0))
    return f"{(count := int(seconds // size))} {name}{'s' * (count > 1)} ago" if size else "under a minute ago"


@functools.cache
def templates() -> Environment:
    found = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {
        "excerpt": excerpt,
        "readable": readable,
        "pieces": pieces,
        "ago": ago,
        "at_time": at_time,
        "unit": unit_of,
    }
    found.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return found
