import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance


@pytest.fixture(scope="module")
def operation(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")["/reward"]["POST"]


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_generated_requests_get_a_documented_reply(operation, mode, data):
    case = data.draw(operation.as_strategy(generation_mode=mode))
    case.call_and_validate(checks=[not_a_server_error, status_code_conformance, response_schema_conformance])


def test_each_form_has_an_example_that_scores(server):
    body = server.http.get("/openapi.json").json()["paths"]["/reward"]["post"]["requestBody"]
    examples = body["content"]["application/json"]["examples"].values()
    replies = [server.http.post("/reward", json=example["value"]).text for example in examples]
    assert len(replies) == 5 and all("0.666666666667" in reply for reply in replies)
