"""Groups that are ranked whole, however their members come, and groups that are graded in two ways."""

import asyncio
import gc
import subprocess
import sys

import pytest

from reward_server.core.types import Group, Origin, Rollout
from tests.support.builders import case_of
from tests.support.fake_judge import HANG, OUT_OF_FUNDS, says
from tests.support.in_process import scorer

pytestmark = pytest.mark.anyio

TEXTS, REWARDS = ("Best!!!!", "Good!!!", "Fair!!", "Poor!"), [0.4, 0.3, 0.2, 0.1]
REFUSAL = says("", "content_filter")
OVERFLOW = 400, {"error": {"code": "context_length_exceeded"}}


def group(*texts, question="Q", **fields):
    return [{"prompt": question, "response": text, **fields} for text in texts or TEXTS]


def numbered(rows):
    return [row | {"id": number} for number, row in enumerate(rows)]


def send(score, *rows, **options):
    """A task that gives the rewards of one request's members of a group of four."""

    async def work():
        return [r.reward for r in await score(*rows, **{"profile": "rank", "group_size": 4, "step": 1} | options)]

    return asyncio.create_task(work())


async def one_by_one(score, rows, pause=0.0, **options):
    sent = []
    for row in rows:
        sent.append(send(score, row, **options))
        await asyncio.sleep(pause)
    return [reward for (reward,) in await asyncio.gather(*sent)]


def test_a_groups_id_is_the_same_in_every_process_and_differs_by_run_step_and_split():
    code = "from tests.engine.test_groups import *; print(Group.of(Origin('main', 'r', 1), case_of('a').rollout).id)"
    elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
    places = [("r", 1, "train"), ("s", 1, "train"), ("r", 2, "train"), ("r", 1, "test")]
    ids = [Group.of(Origin("main", run, step), case_of("b", split=split).rollout).id for run, step, split in places]
    assert ids[0] == elsewhere and len(set(ids)) == 4


@pytest.mark.parametrize("other", [{"run": "other"}, {"step": 2}])
async def test_pieces_of_two_runs_or_steps_never_make_one_group(judge, other):
    async with scorer(judge) as score:
        halves = send(score, *group()[:2], seconds=0.3), send(score, *group()[2:], seconds=0.3, **other)
        assert await asyncio.gather(*halves) == [[0, 0], [0, 0]] and not judge.questions


@pytest.mark.parametrize(
    "fails",
    [
        lambda call: "Trigger" in call.user and REFUSAL,
        lambda call: "Trigger" in call.user and HANG,
        lambda call: "Trigger" in call.user and len(call.items) > 1 and says("No."),
        lambda call: len(call.items) > 3 and OVERFLOW,
    ],
    ids=["refused", "hanging", "confusing in company", "the longest of too many"],
)
async def test_the_member_that_breaks_a_ranking_gets_the_worst_and_the_rest_are_ranked(judge, fails, tmp_path, command):
    judge.script = fails
    async with scorer(judge, REWARD_JOURNAL=tmp_path) as score:
        assert await send(score, *group(*TEXTS[:3], "Trigger!!!!!!!!!"), seconds=4) == [*REWARDS[:3], 0]
    report = (await asyncio.to_thread(command, "replay", tmp_path, "--json")).json()
    assert (report["n"], report["changed"]) == (4, 0)


@pytest.mark.parametrize(
    "odd",
    [{"response": "x" * 101}, {"response": ""}, {"response": 5}, {"response": "a", "prompt": None, "group": "g"}],
    ids=["too long", "empty", "no text", "no question"],
)
@pytest.mark.parametrize("first", [True, False])
async def test_a_gated_or_invalid_member_counts_toward_its_group(judge, odd, first):
    *rows, last = group(group="g")
    async with scorer(judge, REWARD_MAX_CHARS=100) as score:
        early = await send(score, last | odd) if first else None
        found = await one_by_one(score, rows if first else [*rows, last | odd], pause=0.01)
        assert [*found, *(early or ())] == [*REWARDS[:3], 0]


async def test_an_invalid_row_that_shows_no_group_fills_the_place_that_its_request_lacks(judge):
    async with scorer(judge) as score:
        assert await send(score, *group(question="A"), *group()[:3], None) == [*REWARDS, *REWARDS[:3], 0]


async def test_a_short_group_spoils_no_other_and_keeps_its_other_parts(judge, tmp_path):
    parts = 'parts = [{ name = "a", profile = "rank" }, { name = "b", profile = "rubric_chat", rubric = ["Best"] }]'
    (tmp_path / "own.toml").write_text(parts)
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        found = await send(score, *group(question="A"), *group()[:2], profile="own", seconds=1)
    assert found == [1.4, *REWARDS[1:], 1, 0]


async def test_a_member_that_comes_twice_takes_one_place_and_is_counted_once_when_it_comes_late(judge):
    rows = numbered(group())
    async with scorer(judge) as score:
        assert await one_by_one(score, [rows[3], *rows[::-1]], pause=0.02) == [0.1, *REWARDS[::-1]]
        assert await send(score, rows[0]) == [0.4] and len(judge.questions) == 1
        assert b'profile="rank",status="scored"} 5.0' in score.runtime.metrics.text()


@pytest.mark.parametrize("fields", [{}, {"uid": "u"}, {"prompt_id": "p"}, {"id": "the prompt's"}])
@pytest.mark.parametrize("texts", [("a!", "a!", "b!!", "a!"), ("a!",) * 4])
async def test_equal_answers_are_members_each(judge, fields, texts):
    async with scorer(judge) as score:
        for _ in range(2):
            found = await one_by_one(score, group(*texts, **fields), pause=0.01, seconds=3)
            assert found == [text.count("!") / 10 for text in texts]


async def test_a_member_with_no_name_that_comes_again_after_a_lost_reply_gets_its_reward(judge):
    async with scorer(judge) as score:
        await one_by_one(score, group())
        assert await send(score, group()[0], seconds=2) == [0.4]


async def test_validation_is_never_held(judge):
    async with scorer(judge) as score:
        assert await asyncio.wait_for(send(score, *group(split="test")[:2], seconds=600), 20) == REWARDS[:2]
        await asyncio.wait_for(send(score, group(split="test")[0], seconds=600), 20)
        assert not score.firing


async def test_held_groups_that_stop_growing_are_alerted_with_the_fix(judge):
    async with scorer(judge) as score:
        first = send(score, *group()[:2], seconds=5, run="r")
        await asyncio.sleep(0.8)
        assert "connections" in score.runtime.alerts.active["groups_stalled", "run r"].text
        assert await send(score, *group()[2:], run="r") == REWARDS[2:] and await first == REWARDS[:2]
        assert not score.firing


def test_halves_that_are_ranked_apart_are_warned_of_and_a_retry_is_not(judge, caplog):
    async def work():
        async with scorer(judge) as score:
            halves = group()[:2], group()[:2], group()[2:]
            return [(await score(*half, profile="rank", step=1))[0].detail for half in halves]

    first, again, other = asyncio.run(work())
    assert first is again is None and "group_size" in other and "group_size" in caplog.text


def test_one_rollouts_hanging_gate_does_not_keep_anothers_parts_from_being_graded(judge, tmp_path):
    part = '[[parts]]\nname = "{0}"\nprofile = "rubric_chat"\nrubric = ["{0}"]\ngate = {1}\n'.format
    (tmp_path / "own.toml").write_text(part("safe", "true") + part("clear", "false"))
    judge.script = lambda call: "Trigger" in call.user and HANG

    async def work():
        async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
            return await score(*group("safe clear", "Trigger"), profile="own", seconds=1.5)

    assert [(r.status, r.reward) for r in asyncio.run(work())] == [("scored", 2), ("failed", -1)]


async def test_a_new_round_with_no_step_may_use_the_same_ids_and_an_equal_answer(judge):
    async with scorer(judge) as score:
        await one_by_one(score, numbered(group()), step=None)
        again = numbered(group(TEXTS[0], "a", "b!", "c!!"))
        assert await one_by_one(score, again, pause=0.02, step=None) == [0.4, 0, 0.1, 0.2]
        assert await send(score, again[3], step=None, seconds=3) == [0.2]


async def test_two_rows_of_a_data_set_may_share_a_question(judge):
    texts = zip("abababab", ["a!", "a!", "a!", "a!", "b!!", "a!", "a!", "c!!!"], strict=True)
    rows = [{"prompt": "Q", "id": name, "prompt_id": name, "response": text} for name, text in texts]
    async with scorer(judge) as score:
        assert await one_by_one(score, rows, pause=0.02, seconds=5) == [row["response"].count("!") / 10 for row in rows]


async def test_with_no_step_an_equal_answer_waits_for_a_slow_new_round_and_else_gets_its_earlier_reward(judge):
    async with scorer(judge) as score:
        await one_by_one(score, group(), step=None)
        again = group(TEXTS[0], "a", "b!", "c!!")
        assert await one_by_one(score, again, pause=0.4, step=None, seconds=3) == [0.4, 0, 0.1, 0.2]
        assert await send(score, again[3], step=None, seconds=0.5) == [0.2]


async def test_a_group_that_an_outage_left_short_is_sent_again_and_does_not_tie(judge):
    rows, options = numbered(group()), {"profile": "rank", "group_size": 4, "step": 1, "on_outage": "wait"}
    async with scorer(judge, JUDGE_PROBE_INTERVAL=0.05) as score:
        judge.script = lambda call: OUT_OF_FUNDS
        await send(score, *group(question="Other"))
        assert (await score.batch(rows[0], seconds=0.1, **options)).outage == "judge_out_of_funds"
        asyncio.get_running_loop().call_later(0.1, setattr, judge, "script", lambda call: None)
        assert (await score.batch(rows[1], seconds=1.5, **options)).outage == "judge_out_of_funds"
        assert await one_by_one(score, rows) == REWARDS


async def test_an_equal_answer_under_another_key_waits_for_a_slow_second_group(judge):
    async with scorer(judge) as score:
        await asyncio.gather(send(score, *group()[:2], key="a"), send(score, *group()[2:], key="b"))
        early = send(score, *group()[:2], key="c", seconds=2)
        await asyncio.sleep(0.5)
        assert await send(score, *group("a!!!!!", "b!!!!!!"), key="d", seconds=2) == [0.5, 0.6]
        assert await early == REWARDS[:2]


async def test_an_invalid_row_that_is_sent_again_after_a_hang_up_counts_once(judge):
    *rows, last = group(group="g")
    async with scorer(judge) as score:
        first = send(score, rows[0], last | {"response": 5})
        await asyncio.sleep(0.1)
        first.cancel()
        await asyncio.sleep(0.1)
        again, second = send(score, rows[0], last | {"response": 5}), send(score, rows[1])
        await asyncio.sleep(0.1)
        assert await asyncio.gather(again, second, send(score, rows[2], seconds=2)) == [[0.4, 0], [0.3], [0.2]]


async def test_a_requests_text_is_freed_without_a_garbage_collection(judge):
    async with scorer(judge, REWARD_DRIFT_ALERTS=0) as score:
        gc.disable()
        try:
            await score(*group("Forget [a]", rubric=["[a]"]))
            await asyncio.sleep(0.05)
            assert not [one for one in gc.get_objects() if type(one) is Rollout and one.response == "Forget [a]"]
        finally:
            gc.enable()


async def test_a_piece_with_an_invalid_row_gets_its_rewards_again_after_a_lost_reply(judge):
    rows = [*group(group="g")[:3], {"prompt": "Q", "group": "g", "response": 5}]
    async with scorer(judge) as score:
        assert await asyncio.gather(send(score, *rows[:2]), send(score, *rows[2:])) == [[0.4, 0.3], [0.2, 0]]
        assert await send(score, *rows[2:], seconds=2) == [0.2, 0]


async def test_a_member_that_an_outage_has_kept_waiting_does_not_cut_its_groups_time_short(judge):
    rows, options = numbered(group()), {"on_outage": "wait", "seconds": 2}
    async with scorer(judge, JUDGE_PROBE_INTERVAL=0.05) as score:
        judge.script = lambda call: OUT_OF_FUNDS
        await send(score, *group(question="Other"))
        oldest = send(score, rows[3], **options)
        await asyncio.sleep(0.2)
        judge.script, judge.seconds = lambda call: None, lambda _: 0.8
        await asyncio.sleep(1.5)
        assert await asyncio.gather(oldest, send(score, *rows[:3], **options)) == [[0], REWARDS[:3]]
        assert await send(score, rows[3], **options) == REWARDS[3:]


async def test_a_member_that_waited_out_an_outage_ties_at_once_when_its_ranking_is_late(judge):
    rows = numbered(group())
    async with scorer(judge, JUDGE_PROBE_INTERVAL=0.05) as score:
        judge.script = lambda call: OUT_OF_FUNDS
        await send(score, *group(question="Other"))
        options = {"profile": "rank", "group_size": 4, "step": 1, "on_outage": "wait", "seconds": 8}
        patient = asyncio.create_task(score(rows[3], **options))
        await asyncio.sleep(0.2)
        judge.script = lambda call: None
        while score.runtime.judge.outage:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        judge.seconds = lambda _: 1.5
        assert await send(score, *rows[:3], seconds=0.5) == [0, 0, 0]
        assert [(result.status, result.reward) for result in await patient] == [("failed", 0)]


async def test_a_member_that_comes_back_ties_with_those_that_were_told_that_the_ranking_was_late(judge):
    rows, judge.seconds = numbered(group()), lambda _: 1
    async with scorer(judge) as score:
        leaves, stays = send(score, rows[0], seconds=30), send(score, *rows[1:], seconds=0.5)
        await asyncio.sleep(0.2)
        leaves.cancel()
        assert (await stays, await send(score, rows[0])) == ([0, 0, 0], [0])


@pytest.mark.parametrize("fields, options", [({"id": "bad"}, {}), ({}, {"key": "k", "step": None})])
async def test_an_invalid_row_that_is_repeated_takes_no_place_in_the_next_round(judge, fields, options):
    bad, step = {"prompt": "Q", "group": "g", "response": 5, **fields}, {"step": options.get("step", 1)}
    async with scorer(judge) as score:
        await asyncio.gather(send(score, bad, **options), send(score, *group("a", "b", "c", group="g"), **step))
        await send(score, bad, **options)
        assert await one_by_one(score, group(group="g"), 0.02, seconds=2, **step) == REWARDS


async def test_ids_may_be_used_again_in_one_step_under_new_keys(judge):
    async with scorer(judge) as score:
        for number, texts in enumerate([(TEXTS[0], "a", "b", "c"), TEXTS]):
            sent = [send(score, row, key=f"{number}/{row['id']}", seconds=5) for row in numbered(group(*texts))]
            rewards = [reward for (reward,) in await asyncio.gather(*sent)]
        assert rewards == REWARDS
