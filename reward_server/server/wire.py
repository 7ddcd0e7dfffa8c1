"""The wire forms and errors as models, from which the OpenAPI page is made. The batch's reply is the client's."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema
from starlette.responses import Response

from reward_server.common.errors import explain, quoted, suggestion
from reward_server.engine.job import RequestOptions

Body = dict[str, Any]
OPTION_NAMES = tuple(RequestOptions.model_fields)

FlatMetrics = Annotated[dict[str, float], Field(description="The same keys for every rollout. `score` is the reward.")]
TrainerLabel = Annotated[
    Any, Field(description="An object with a rollout's fields, a JSON string of one, reference markup, or the answer.")
]


class RequestError(Exception):
    """The message names the field and the fix, and quotes no more than a few words of the input."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    def response(self) -> Response:
        body = json.dumps({"error": self.code, "detail": str(self)})
        return Response(body, self.status, self.headers, "application/json")


def bad_field(message: str) -> RequestError:
    """The error for a request that cannot be right as it is."""
    return RequestError(422, "bad_field", message)


def try_again(code: str, message: str) -> RequestError:
    """The error for a request that may succeed later."""
    return RequestError(503, code, message, {"Retry-After": "2"})


def _about(description: str) -> Any:
    return Field(None, description=description)


class RolloutFields(BaseModel):
    """A rollout that cannot be used keeps its slot, with the status `invalid`. Other spellings are read too."""

    response: Any = _about("Text, or chat messages.")
    prompt: Any = _about("The question, as text or chat messages.")
    prompt_str: Any = _about("The templated prompt, or its end. It shows whether the template opened the thinking.")
    response_tokens: Any = _about("The response's length by the trainer's tokenizer, for an overlong penalty.")
    images: Any = _about("A short digest for each of the prompt's images, which the judge does not see.")
    rubric: Any = _about("Strings, {criterion, weight or level} objects, or markup.")
    answer: Any = _about("The right answer, for a check.")
    focuses: Any = _about("What a list is matched against: strings, objects with weights, or markup.")
    paper_context: Any = _about("Background for the judge, as text.")
    goal: Any = _about("What the answer is for.")
    id: Any = _about("A string or an integer, echoed back.")
    group: Any = _about("A string or an integer, echoed back.")
    task: Any = _about("The task of a rollout that has both references.")
    split: Any = _about("`train` by default.")


class BatchRequest(RequestOptions):
    """Any number of rollouts."""

    model_config = ConfigDict(extra="forbid")

    # Each rollout is checked apart, so that a bad one spoils no other.
    rollouts: list[
        Annotated[Any, WithJsonSchema({k: v for k, v in RolloutFields.model_json_schema().items() if k != "type"})]
    ]


class ForkRequest(BaseModel):
    """verl forks with `reward_api`. It has `response_str`, or `solution_str`, which may start with the prompt."""

    model_config = ConfigDict(
        json_schema_extra={"anyOf": [{"required": ["response_str"]}, {"required": ["solution_str"]}]}
    )

    response_str: Any = _about("The policy's text.")
    solution_str: Any = _about("The prompt and the policy's text.")
    prompt_str: Any = _about("The templated prompt.")


class OpenRlhfRequest(BaseModel):
    """OpenRLHF: lists of one length."""

    query: list[Any] = Field(description="The templated prompt plus the response.")
    prompts: list[Any] = Field(description="The templated prompt.")
    labels: list[TrainerLabel]


class OpenRlhfReply(BaseModel):
    """A value per query in each list."""

    rewards: list[float]
    scores: list[float]
    extra_logs: dict[str, list[float]]


class SlimeRequest(BaseModel):
    """slime: one rollout. The reply is its reward."""

    prompt: Any = _about("The question, as text or chat messages.")
    response: Any = Field(description="The policy's text.")
    label: TrainerLabel


class VerifyRequest(BaseModel):
    """NeMo Gym: one rollout, with its row's other fields beside these."""

    model_config = ConfigDict(extra="allow")

    responses_create_params: Any = Field(description="Its `input` and `instructions` are the question.")
    response: Any = Field(description="A Responses API object.")


class VerifyReply(BaseModel):
    """NeMo Gym's reply, which comes beside the request's own keys."""

    reward: float
    mask_sample: bool = Field(description="True where the reward is no measure of the policy.")
    failure_reason: str | None
    instance_config: Body = Field(description="The row's own, with `mask_sample` where NeMo RL reads it.")
    reward_components: dict[str, float] = Field(description="They add up to `reward`. Empty unless it has parts.")


class ReloadReply(BaseModel):
    """What a reload has changed, and the settings that it could not. Replicas that failed to follow are by host."""

    changed: list[str]
    needs_restart: list[str]
    left_behind: list[str] = Field(default_factory=list)


class ErrorReply(BaseModel):
    """A code, and the field and the fix in words."""

    error: str
    detail: str


def read_options(query: Mapping[str, str], body: Mapping[str, Any]) -> RequestOptions:
    """From a request's query and its body, which wins. Raises RequestError."""
    for name in query:
        if name not in OPTION_NAMES:
            known = ", ".join(OPTION_NAMES)
            raise bad_field(f"The query parameter {quoted(name)} is not one of {known}{suggestion(name, OPTION_NAMES)}")
    given = {name: part[name] for part in (query, body) for name in OPTION_NAMES if part.get(name) not in (None, "")}
    try:
        return RequestOptions.model_validate(given)
    except ValidationError as error:
        raise bad_field(f"{explain(error)}.") from None
