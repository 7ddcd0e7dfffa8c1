from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import OUT_OF_FUNDS
from tests.support.processes import Redis, Server, free_port, nginx, until

pytestmark = pytest.mark.slow


def test_a_step_survives_the_death_of_one_of_two_replicas(judge, tmp_path):
    judge.seconds = lambda _: 2
    rollouts = [rollout(answer(A, B), paper_context=f"Paper {n}. " + "text " * 5000) for n in range(32)]
    with (
        Redis() as store,
        Server(judge, REDIS_URL=store.url) as doomed,
        Server(judge, REDIS_URL=store.url) as survivor,
        nginx(tmp_path, free_port(), [doomed, survivor]) as front,
        httpx.Client(base_url=front.url, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(len(rollouts)) as pool,
    ):
        replies = pool.map(lambda one: http.post("/reward", json={"rollouts": [one]}), rollouts)
        until(lambda: len(judge.calls) == len(rollouts))
        doomed.kill()
        assert [reply.raise_for_status().json()["rewards"] for reply in replies] == [[0.5]] * len(rollouts)
    assert len(judge.calls) > len(rollouts), "the dead replica had no request under way"


@pytest.mark.parametrize("kills", [False, True])
def test_a_ranked_step_that_is_sent_one_by_one_is_ranked_in_whole_groups(judge, tmp_path, kills):
    """Each group's gated member is answered early, and its last member is sent only after the kill."""
    texts, rewards = ["", "Poor!", "Poor!", "Best!!!"], [0, 0.1, 0.1, 0.3]
    with (
        Redis() as store,
        Server(judge, REDIS_URL=store.url) as doomed,
        Server(judge, REDIS_URL=store.url, PYTHONHASHSEED="random") as second,
        Server(judge, REDIS_URL=store.url) as third,
        nginx(tmp_path, free_port(), [doomed, second, third]) as front,
        httpx.Client(base_url=front.url, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(48) as pool,
    ):

        def post(question, text):
            body = {"profile": "rank", "group_size": 4, "step": 1, "deadline_s": 40}
            return http.post("/reward", json=body | {"rollouts": [{"prompt": f"Q{question}", "response": text}]})

        sent = [[pool.submit(post, question, text) for text in texts[:3]] for question in range(12)]
        until(lambda: all(own[0].done() for own in sent))
        if kills:
            doomed.kill()
        sent = [[*own, pool.submit(post, question, texts[3])] for question, own in enumerate(sent)]
        assert [[one.result().json()["rewards"][0] for one in own] for own in sent] == [rewards] * 12
    assert len(judge.questions) == 12


def test_a_request_to_try_again_reaches_the_caller_from_the_first_replica(judge, tmp_path):
    judge.script = lambda _: OUT_OF_FUNDS
    with (
        Server(judge) as one,
        Server(judge) as other,
        nginx(tmp_path, free_port(), [one, other]) as front,
        httpx.Client(base_url=front.url, trust_env=False, timeout=60) as http,
    ):
        row = {"prompt": "P", "response": "R", "label": {"rubric": ["Is kind."]}}
        reply = http.post("/reward?profile=rubric_chat&on_outage=wait&deadline_s=1", json=row)
        tried = [replica for replica in (one, other) if 'code="503"' in replica.http.get("/metrics").text]
    assert (reply.status_code, len(tried)) == (503, 1)


def test_the_console_works_behind_nginx_and_other_pages_are_still_refused(judge, tmp_path):
    with (
        Server(judge, "--journal", tmp_path / "journal") as replica,
        nginx(tmp_path, free_port(), [replica]) as front,
        httpx.Client(base_url=front.url, trust_env=False, timeout=60) as http,
    ):

        def post_from(origin):
            body = {"rollouts": [rollout(answer(A, B))]}
            return http.post("/reward", json=body, headers={"Origin": origin}).status_code

        assert http.get("/").status_code == 200
        # A page's origin has the port, so the Host that is passed on needs it too.
        assert (post_from(front.url), post_from("http://127.0.0.1")) == (200, 403)
        assert http.get("/", headers={"Host": "other.example"}).status_code == 403
