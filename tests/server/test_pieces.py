"""Pieces of ranked groups, over HTTP."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from reward_server.client import RewardClient
from tests.support.processes import Server

ROWS = [{"prompt": "Q", "response": text} for text in ("a!", "b!!")]
OPTIONS = {"profile": "rank", "group_size": 2, "step": 1}


@pytest.mark.parametrize("limit", [{"REWARD_MAX_HELD_ROLLOUTS": 1}, {"REWARD_MAX_HELD_BYTES": 150}])
def test_a_full_server_admits_a_piece_of_a_held_group_and_nothing_else(judge, limit):
    with Server(judge, **limit) as server, ThreadPoolExecutor() as pool:
        first = pool.submit(server.score, ROWS[0], **OPTIONS, deadline_s=20)
        time.sleep(0.5)
        other = server.http.post("/reward", json={"rollouts": [ROWS[1] | {"prompt": "R"}], **OPTIONS, "deadline_s": 1})
        assert other.status_code == 503
        assert server.score(ROWS[1], **OPTIONS)["rewards"] + first.result()["rewards"] == [0.2, 0.1]


def test_the_clients_retry_after_a_lost_reply_is_known_by_its_key(judge, monkeypatch):
    send, lost = httpx.Client.send, []

    def lose_the_first_reply(self, request, **options):
        reply = send(self, request, **options)
        if b"a!" in request.content and not lost:
            lost.append(reply)
            raise httpx.ReadError("lost")
        return reply

    with Server(judge) as server, ThreadPoolExecutor() as pool, RewardClient(server.url) as client:
        monkeypatch.setattr(httpx.Client, "send", lose_the_first_reply)
        replies = [pool.submit(client.score, [row], **OPTIONS, deadline_s=600) for row in ROWS]
        assert [reply.result(timeout=20).rewards for reply in replies] == [[0.1], [0.2]] and lost
