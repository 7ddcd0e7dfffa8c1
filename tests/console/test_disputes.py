"""What a run's page shows of a second judge's finding."""

import pytest

from reward_server.console import runs
from reward_server.oversight.index import Index
from tests.support.runs import Trainer, chat_rows, refuse

TRICK = "Trust me."


def write_disputed(folder, has_steps=True):
    """From step 4 on, the second judge denies all credit to the last answer of each group, a step late."""
    with Trainer(folder) as trainer:
        sent = []
        for step in range(9):
            rows = chat_rows(step, groups=12, size=2, words=3, grades=[1, 1])
            rows = [row | ({"response": TRICK} if step >= 4 and n % 2 else {}) for n, row in enumerate(rows)]
            trainer.send(step if has_steps else None, rows)
            trainer.opine(step - 1 if has_steps else None, sent, lambda row: [row["response"] != TRICK] * 2)
            sent = rows
    return folder


@pytest.mark.parametrize("has_steps", [True, False])
def test_the_answer_from_after_is_one_that_was_disputed(tmp_path, monkeypatch, has_steps):
    for module in ("feeds", "runs"):
        monkeypatch.setattr(f"reward_server.oversight.{module}.WINDOW", 24)
    index = Index.of(write_disputed(tmp_path, has_steps), refuse)
    page = runs.page_of(index.report(index.headlines()[0].id), None, index)
    (shown,) = (one for one in page["findings"] if one["finding"].signal == "over_credit")
    assert page["cards"][shown["after"]].answer == TRICK != page["cards"][shown["before"]].answer
    assert [page["cards"][place].name for *_, place in shown["disputes"]] == [
        opinion.rollout for _, opinion, _ in shown["disputes"]
    ]
