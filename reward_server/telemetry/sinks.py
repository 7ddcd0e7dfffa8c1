"""Where alerts go: a webhook, Alertmanager and a command."""

import asyncio
import contextlib
import json
import re
import shlex
import socket
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx
from pydantic import AfterValidator

from reward_server.common.options import SettingsGroup
from reward_server.common.urls import HttpUrl, origin
from reward_server.telemetry.alerts import DeliveryError, Notice, Sink

_POST_SECONDS = 10.0
_COMMAND_SECONDS = 60.0
_DISCORD_CHARS = 2000


def _check_command(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("name a program")
    return command


class AlertSettings(SettingsGroup):
    """Where alerts go."""

    reward_alert_webhook_url: HttpUrl | None = None
    reward_alertmanager_url: HttpUrl | None = None
    reward_alert_command: Annotated[str, AfterValidator(_check_command)] | None = None
    reward_alert_command_advisory: bool = False


async def _post(http: httpx.AsyncClient, url: str, body: Any) -> None:
    try:
        async with asyncio.timeout(_POST_SECONDS):
            reply = await http.post(url, json=body, timeout=None)
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise DeliveryError(f"no reply ({type(error).__name__})") from None
    if not reply.is_success:
        raise DeliveryError(f"it answered HTTP {reply.status_code}")
    # Feishu, DingTalk and WeCom refuse inside a 200.
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        answer = reply.json()
        if (code := int(answer.get("errcode") or answer.get("code") or 0)) not in (0, 200):
            raise DeliveryError(f"it refused with the code {code}; check the bot's keyword and signature settings")


def _chat_body(url: str, text: str) -> dict[str, Any] | None:
    """The body that a known chat service needs. Its path tells it, so that a relay or a private host works too."""
    path = urlsplit(url).path.rstrip("/")
    if "/open-apis/bot/" in path:  # Feishu and Lark
        return {"msg_type": "text", "content": {"text": text}}
    if path.endswith(("/robot/send", "/cgi-bin/webhook/send")):  # DingTalk, WeCom
        return {"msgtype": "text", "text": {"content": text}}
    if re.search(r"/api(/v\d+)?/webhooks/\d+/[^/]+$", path):  # Discord
        return {"content": text[:_DISCORD_CHARS], "allowed_mentions": {"parse": []}}
    return None


class Webhook(Sink):
    """A POST to a chat service, or to anything else."""

    shared_by_replicas = True

    def __init__(self, http: httpx.AsyncClient, url: str) -> None:
        self._http, self._url, self.name = http, url, f"the webhook at {origin(url)}"

    async def send(self, notice: Notice) -> None:
        # Chat services read <!channel> and <url|label> as markup, and run names come from users.
        text = notice.text.replace("<", "‹").replace(">", "›").replace("@", "＠")
        await _post(self._http, self._url, _chat_body(self._url, text) or notice.to_json() | {"text": text})


class Alertmanager(Sink):
    """Alertmanager's API."""

    forgets = True

    def __init__(self, http: httpx.AsyncClient, url: str) -> None:
        self._http = http
        self._url = url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        self.name = f"Alertmanager at {origin(url)}"

    async def send(self, notice: Notice) -> None:
        alert = {
            "labels": {"alertname": notice.alert, "job": "reward-server", "instance": socket.gethostname()}
            | ({"subject": notice.subject} if notice.subject else {}),
            "annotations": {"summary": notice.text},
            "startsAt": notice.since.isoformat(),
        }
        if notice.state == "resolved":
            alert["endsAt"] = datetime.now(UTC).isoformat()
        await _post(self._http, self._url, [alert])


class CommandSink(Sink):
    """A program that gets the notice on its input."""

    name = "REWARD_ALERT_COMMAND"

    def __init__(self, command: str, takes_advisory: bool) -> None:
        self._words, self.takes_advisory = shlex.split(command), takes_advisory

    async def send(self, notice: Notice) -> None:
        try:
            process = await asyncio.create_subprocess_exec(*self._words, stdin=asyncio.subprocess.PIPE)
        except OSError as error:
            raise DeliveryError(f"it cannot start ({error.strerror})") from None
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                # A command is free to exit without reading its input.
                with contextlib.suppress(RuntimeError, ConnectionError):
                    await process.communicate(json.dumps(notice.to_json()).encode() + b"\n")
                await process.wait()
        except TimeoutError:
            process.kill()
            raise DeliveryError(f"it ran for more than {_COMMAND_SECONDS:g} s") from None
        if process.returncode:
            raise DeliveryError(f"it exited with status {process.returncode}")


def configured_sinks(settings: AlertSettings, http: httpx.AsyncClient) -> list[Sink]:
    sinks: list[Sink] = []
    if settings.reward_alert_webhook_url:
        sinks.append(Webhook(http, settings.reward_alert_webhook_url))
    if settings.reward_alertmanager_url:
        sinks.append(Alertmanager(http, settings.reward_alertmanager_url))
    if settings.reward_alert_command:
        sinks.append(CommandSink(settings.reward_alert_command, settings.reward_alert_command_advisory))
    return sinks
