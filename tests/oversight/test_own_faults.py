"""A fault in our own code is never blamed on the journal."""

import pytest

from reward_server.journal.files import segments_of
from reward_server.oversight.curves import curves_of
from reward_server.oversight.index import Index
from reward_server.oversight.runs import Run
from tests.support.runs import Trainer, chat_rows


def broken(*_):
    raise KeyError("ours")


@pytest.fixture
def journal(tmp_path):
    with Trainer(tmp_path) as trainer:
        trainer.send(0, rows := chat_rows(0, groups=1))
        trainer.opine(0, rows, lambda _: [0, 0])
    return tmp_path


@pytest.mark.parametrize("method", ["add", "hear"])
def test_the_index_raises_it_and_is_whole_once_it_is_mended(journal, monkeypatch, method):
    problems = []
    with monkeypatch.context() as patch, pytest.raises(KeyError, match="ours"):
        patch.setattr(Run, method, broken)
        Index.of(journal, problems.append)
    assert (Index.of(journal, problems.append).size, problems) == (4, [])


def test_a_segment_does_not_give_way_to_curves_that_lack_its_rollouts(journal, monkeypatch):
    monkeypatch.setattr(Run, "add", broken)
    with pytest.raises(KeyError, match="ours"):
        list(curves_of(segments_of(journal)[0]))
