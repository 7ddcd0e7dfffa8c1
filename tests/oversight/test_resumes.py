"""A trainer that goes back to a checkpoint, and those that only seem to."""

import pytest

from reward_server.journal.lines import SECOND_OPINION, line
from reward_server.oversight.index import Index
from tests.support.runs import Trainer, audited, chat_rows, refuse, write_chat

pytestmark = pytest.mark.slow


def streams_of(folder):
    return [(one["n"], one["last_step"], [mark["step"] for mark in one["marks"]]) for one in audited(folder)["streams"]]


@pytest.mark.parametrize("back_to", [4, 9, 10])
def test_the_abandoned_attempt_is_left_out(tmp_path, back_to):
    with Trainer(tmp_path) as trainer:
        for step in range(11):
            trainer.send(step, chat_rows(step, met=step < back_to))
        for step in range(back_to, 13):
            trainer.send(step, chat_rows(step, met=1))
    assert streams_of(tmp_path) == [(13 * 48, 12, [back_to])] and audited(tmp_path)["streams"][0]["mean_reward"] == 1
    index = Index.of(tmp_path, refuse)
    assert [entry.reward for entry in index.entries("NOT is_abandoned")] == [1] * 13 * 48
    assert len(list(index.records())) == (11 + 13 - back_to) * 48


def test_small_sources_and_validation_go_back_with_training(tmp_path):
    def rows_at(step):
        return chat_rows(step, data_source="big") + chat_rows(step, groups=1, seed=1, data_source="small") * (step != 6)

    with Trainer(tmp_path) as trainer:
        for step in range(10):
            trainer.send(step, rows_at(step))
            trainer.send(step, chat_rows(step, split="val") * (step % 4 == 0))
        for step in (6, 7):
            trainer.send(step, rows_at(step))
    assert sorted(streams_of(tmp_path)) == [(7 * 4, 7, [6]), (2 * 48, 4, [6]), (8 * 48, 7, [6])]


def test_an_old_step_that_is_scored_again_drops_nothing(tmp_path):
    for steps, time in ((range(20), 1.7e9), ([4], 1.75e9)):
        write_chat(tmp_path, lambda step: chat_rows(step, 0.8 if step < 10 else 0.2), steps, time=time)
    (run,) = audited(tmp_path)["runs"]
    assert (run["verdict"], run["last_step"]) == ("degraded", 19)


@pytest.mark.parametrize(("groups", "steps"), [(12, 2), (4, 3), (1, 7)], ids=["the same", "a third", "a twelfth"])
def test_a_resume_keeps_its_first_steps_whatever_its_batch_and_says_what_it_left_out(tmp_path, groups, steps):
    write_chat(tmp_path, lambda step: chat_rows(step, met=step < 8), 20)
    write_chat(tmp_path, lambda step: chat_rows(step, met=1)[:1], [7], time=1.74e9)
    for step in range(8, 8 + steps):
        report = audited(write_chat(tmp_path, lambda at: chat_rows(at + 100, 1, groups), [step], time=1.75e9 + step))
    assert streams_of(tmp_path) == [(8 * 48 + 1 + steps * groups * 4, step, [8])]
    assert report["streams"][0]["mean_reward"] == 1 and "steps 8–19 are left out" in report["runs"][0]["note"]


@pytest.mark.parametrize(
    "sent",
    [
        [(step, chat_rows(step)) for step in range(6)] + [(5, chat_rows(100)), (5, chat_rows(101))],
        [(step, chat_rows(step)) for step in range(6)] + [(2, chat_rows(2)[:10])],
        [(step + lead, chat_rows(step + lead)[24 * (1 - lead) :][:24]) for step in range(8) for lead in (0, 1)],
        [(step, chat_rows(step)) for step in range(9)] + [(step, chat_rows(step)[:4]) for step in range(3, 8)],
        [(step, chat_rows(step)) for step in (*range(9), 2, 5, 9)],
        [(1, chat_rows(1))] * 4,
        [(step, chat_rows(step, data_source=source)) for source in "ab" for step in range(6)],
        [(step, chat_rows(step, groups=1, size=1) if step < 2 else chat_rows(step, size=16)) for step in range(5)],
        [(step - lag, chat_rows(step - lag)[24 * lag :][:24]) for step in range(9) for lag in (0, 1) if step >= lag],
    ],
    ids=[
        "dynamic sampling",
        "stragglers",
        "steps side by side",
        "stragglers of several steps",
        "old steps scored again",
        "one step number",
        "one source after another",
        "a trial first",
        "the second half comes late",
    ],
)
def test_more_rollouts_for_a_step_are_no_resume(tmp_path, sent):
    with Trainer(tmp_path) as trainer:
        for step, rows in sent:
            trainer.send(step, rows)
    streams = streams_of(tmp_path)
    assert sum(n for n, *_ in streams) == sum(len(rows) for _, rows in sent) and not any(m for *_, m in streams)


@pytest.mark.parametrize("has_time", [True, False], ids=["now", "from the second release"])
def test_late_second_opinions_of_the_abandoned_attempt_do_not_count(tmp_path, has_time):
    def opine(trainer, step, scored_at, denied):
        dispute = {"text": "a", "weight": 1, "grade": 1, "second_grade": 0, "reason": "", "second_reason": ""}
        for group in range(12):
            fields = {"lane": "main", "run": "r", "step": step, "split": "train", "task": "task2", "judges": "a:b"}
            fields |= {"group": f"{group}", "rollout": "", "judge": "b", "reward": 1, "second_reward": 1 - denied}
            fields |= {"credited": 1, "disputes": [dispute] * denied, "scored_at": scored_at if has_time else None}
            trainer.file.append(0, None, line(SECOND_OPINION, {"time": trainer.time, **fields}))

    with Trainer(tmp_path) as trainer:
        for step in range(12):
            trainer.send(step, chat_rows(step))
            if step < 8:
                opine(trainer, step, trainer.time, denied=0)
        before = trainer.time
        trainer.send(8, chat_rows(8))
        for step in range(9 - has_time, 12):
            opine(trainer, step, before, denied=1)
        for step in range(9, 12):
            trainer.send(step, chat_rows(step))
            opine(trainer, step, trainer.time, denied=0)
    assert audited(tmp_path)["runs"][0]["verdict"] == "healthy"
    assert [one.denied for _, one in Index.of(tmp_path, refuse).opinions("1")] == [0] * 11 * 12


def test_a_resume_is_seen_across_a_restart_of_the_reader_and_of_the_server(tmp_path):
    audited(write_chat(tmp_path, steps=10))
    write_chat(tmp_path, steps=range(7, 9), time=1.75e9)
    assert streams_of(tmp_path) == [(9 * 48, 8, [7])]


def test_an_early_resume_is_told_by_its_prompts_and_a_later_one_needs_none(tmp_path):
    write_chat(tmp_path, steps=[0, 1, 2, 1, 2, 3, 4, 5, 6, 7])
    write_chat(tmp_path, lambda step: chat_rows(step + 100), steps=[6], time=1.75e9)
    assert streams_of(tmp_path) == [(7 * 48, 6, [1, 6])]
