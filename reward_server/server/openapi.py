"""The OpenAPI page. `/reward` reads its own body, so its operation is put together here from the forms' models."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from reward_server.core.profile import Profile
from reward_server.engine.job import RequestOptions
from reward_server.rewards import KINDS
from reward_server.server.forms import FORMS
from reward_server.server.wire import ErrorReply

_ERRORS = {
    400: "Broken JSON.",
    401: "The key is missing or wrong.",
    408: "The body stopped before its end.",
    413: "The request is over a limit.",
    422: "An unknown form, key or profile, or an unusable option.",
    503: "The server is full or stopping, or the judge is not back yet. Try again after `Retry-After`.",
}


def document(app: FastAPI, profile: Profile) -> dict[str, Any]:
    """The whole description, with examples for this profile."""
    row = KINDS[profile.kind].tools.example(profile)
    label = {name: value for name, value in row.items() if name not in ("prompt", "response")}
    types: list[Any] = [ErrorReply, *(form.request for form in FORMS), *(form.reply_type for form in FORMS)]
    refs, shared = TypeAdapter.json_schemas(
        [(index, "validation", TypeAdapter(one)) for index, one in enumerate(types)],
        ref_template="#/components/schemas/{model}",
    )
    error, *schemas = refs.values()
    examples = {
        form.name: {"value": form.example(row.get("prompt", "Answer."), row["response"], label)} for form in FORMS
    }
    page = get_openapi(title=app.title, version=app.version, routes=app.routes)
    page["components"] = {
        "schemas": page["components"]["schemas"] | shared["$defs"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    page["security"] = [{}, {"key": []}]
    operation = {
        "summary": "Score rollouts",
        "description": "The body's keys tell its form. "
        "`/get_reward`, `/get_reward_task1` and `/get_reward_task2` are other names.",
        "operationId": "reward_reward_post",
        "parameters": [
            {"name": name, "in": "query", "description": option["description"], "schema": option["anyOf"][0]}
            for name, option in RequestOptions.model_json_schema()["properties"].items()
        ],
        "requestBody": {"required": True} | _json({"anyOf": schemas[: len(FORMS)]}, examples=examples),
        "responses": {
            "200": {"description": "Rewards, in the form of the request."} | _json({"anyOf": schemas[len(FORMS) :]})
        }
        | {str(code): {"description": about} | _json(error) for code, about in _ERRORS.items()},
    }
    page["paths"] = {"/reward": {"post": operation}} | page["paths"]
    return page


def _json(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema, **more}}}
