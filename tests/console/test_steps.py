"""What the console works out and saves, without a browser."""

from pytest import approx

from reward_server.console.corrections import Corrections
from reward_server.console.steps import RecordGroup
from reward_server.core.tools import Display
from reward_server.journal.reader import JournalReader
from reward_server.rewards.rubric.tools import RubricTools
from tests.support.builders import NAMES, answer, case_of, plan, rollout
from tests.support.in_process import score_once


def test_the_best_answer_of_a_group_has_the_positive_advantage(judge, tmp_path):
    score_once(judge, *(rollout(answer(*NAMES[:count])) for count in (2, 4, 3)), REWARD_JOURNAL=tmp_path)
    shown = RecordGroup(None, list(JournalReader(tmp_path, print)), {}).shown()
    assert [one["card"].result.reward for one in shown] == [1, 0.75, 0.5]
    assert [one["advantage"] for one in shown] == approx([1, 0, -1], abs=0.25)


def test_saving_a_correction_replaces_its_own_and_keeps_the_others(tmp_path):
    own = case_of(plan(), "rubric_v2", rubric=["a"]).rollout
    for name, grade in (("first", "1"), ("second", "0"), ("second", "0.5")):
        Corrections(tmp_path, RubricTools.labels()).save(name, own, Display(), {"grade1": grade})
    assert [Corrections(tmp_path, RubricTools.labels()).of(name) for name in ("first", "second")] == [
        {1: (1, None)},
        {1: (0.5, None)},
    ]
