import pytest

from reward_server.core.faults import Fault
from reward_server.judges.backends.chat.errors import classify
from reward_server.judges.backends.chat.replies import read_completion
from tests.support.fake_judge import says


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


CASES = {
    "out_of_funds": [
        (402, "Payment required"),
        (429, error("You exceeded your current quota", type="insufficient_quota")),
        (403, error(metadata={"limit_source": "workspace_budget"})),
        (400, error("Your credit balance is too low to access the API")),
        (400, error("You have reached your specified API usage limits")),
        (429, error(details={"error_code": "enforced_spend_limit_reached"})),
        (429, [error("Your prepayment credits are depleted")]),
        (422, error(type="budget_exceeded")),
        (500, error("litellm.APIError: DeepseekException - Insufficient Balance")),
        (400, error(code="Arrearage")),
        (403, error(code="AllocationQuota.FreeTierOnly")),
        (429, error(type="exceeded_current_quota_error")),
        (403, {"code": 30001, "message": "Sorry, your account balance is insufficient"}),
        (200, error(code=402)),
        (429, error("余额不足或无可用资源包,请充值。", code="1113")),
        (429, error("您的账户已欠费")),
        (400, error("Provider returned error", metadata={"raw": '{"error": {"message": "Insufficient Balance"}}'})),
    ],
    "throttled": [
        (429, error("Your concurrency is limited based on your remaining balance")),
        (429, error("Check your quota and billing", code="rate_limit_exceeded")),
        (402, error(metadata={"limit_source": "openrouter_in_flight_budget"})),
        (429, [error("You exceeded your current quota", status="RESOURCE_EXHAUSTED")]),
        (429, error("See the page at #token-limit", type="insufficient_quota")),
        (429, error(type="rate_limit_reached_error")),
        (503, {"object": "error", "message": "The request queue is full."}),
        (503, [error("The model is overloaded. Please try again later.", status="UNAVAILABLE")]),
        (503, {"error": "server busy, please try again.  maximum pending requests exceeded"}),
        (529, ""),
        (500, error(type="overloaded_error")),
    ],
    "rejected": [(401, error()), (404, ""), (400, error("Model Not Exist"))],
    "server_error": [
        (408, ""),
        (409, ""),
        (503, error("No healthy upstream")),
        (502, "<html>"),
        (200, error("Upstream failed")),
    ],
    "overflow": [
        (400, error("This model's maximum context length is 4096 tokens")),
        (400, {"object": "error", "message": "Input length (9000 tokens) exceeds the maximum allowed length (8192)"}),
        (400, error("Provider returned error", metadata={"raw": {"code": "context_length_exceeded"}})),
    ],
    "refused": [(400, error("Content Exists Risk")), (400, error(code="content_filter"))],
    "bad_request": [(400, error("The billing quota field is unknown"))],
}


@pytest.mark.parametrize(("kind", "status", "body"), [(kind, *case) for kind, cases in CASES.items() for case in cases])
def test_each_providers_words_are_understood(kind, status, body):
    assert classify(status, {}, body).kind == kind


def test_a_rollout_that_an_error_echoes_cannot_start_an_outage():
    assert (
        classify(400, {}, error("Bad input: insufficient balance"), sent="Insufficient balance").kind == "bad_request"
    )


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, "", 0.25),
        ({"retry-after": "9"}, "", 9),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, "", 0),
        ({"retry-after": "soon"}, error(details=[{"retryDelay": "7s"}]), 7),
    ],
)
def test_a_stated_delay_is_read(headers, body, seconds):
    assert classify(429, headers, body).retry_after == seconds


@pytest.mark.parametrize("finish", ["content_filter", "content_filter: PROHIBITED_CONTENT", "SAFETY"])
def test_a_filter_that_ends_a_completion_is_a_refusal(finish):
    with pytest.raises(Fault, match="refused this content"):
        read_completion(200, {}, says("{", finish)[1])


def test_a_rollout_that_speaks_of_overload_is_not_blamed_for_one():
    assert classify(503, {}, error("Overloaded"), sent="The operator is overloaded.").kind == "throttled"
