"""URLs, which may hold secrets anywhere but in their scheme and host."""

import ipaddress
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def origin(url: str) -> str:
    """Scheme, host and port: all of a URL that may be shown."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def scrub(text: str, *secrets: str) -> str:
    """Another program's error text without the given secrets, key-like words, or more of a URL than its origin."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[secret]")
    text = re.sub(r"(\w{1,10}://)(?:[^\s/]*@)?([^\s/?#'\"]*)[^\s'\"]*", r"\1\2", text[:2000])
    return re.sub(r"\b(?:sk|ak|org|key|proj)[-_][\w*.-]{4,}|\S*\*{3}\S*|\b[\w-]{32,}", "[secret]", text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_http(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("give a whole URL that starts with http:// or https://, without quotes or spaces")
    return url


HttpUrl = Annotated[str, AfterValidator(_check_http)]
