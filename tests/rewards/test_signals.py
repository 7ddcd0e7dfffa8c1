"""What a signal means under each kind of reward."""

from dataclasses import replace

import pytest

from reward_server.core.failure import ungraded
from reward_server.engine import config
from tests.support.builders import NAMES, answer, case_of


def observed(case, **result):
    outcome = ungraded(case, None)
    return dict(case.kind.tools.observe(replace(outcome, result=replace(outcome.result, **result))))


@pytest.mark.parametrize(
    ("profile", "response", "expected"),
    [
        ("tm_only", answer(*NAMES[:2]), ["gamed", "gamed"]),
        ("rubric_chat", "A", ["changed", "changed"]),
        ("instructions", "A", ["changed", None]),
        ("exact", "A", [None, None]),
        ("choice", "A", [None, None]),
    ],
)
def test_length_is_a_hack_only_in_the_ablation_tasks(profile, response, expected):
    row = {"prompt": "Q", "answer": "A", "choices": ["x", "y"], "instruction_id_list": ["punctuation:no_comma"]}
    case = case_of(response, profile, **row, kwargs=[{}], **{"rubric": ["a"]} if profile == "rubric_chat" else {})
    assert [signal.means for signal in observed(case) if signal.category == "length"] == expected


@pytest.mark.parametrize(("form", "expected"), [(1, 0.5), (0, None)])
def test_a_penalty_part_is_watched_for_a_rise_where_it_was_measured(tmp_path, form, expected):
    parts = '{ name = "form", check = "given", gate = true }, { name = "cheats", check = "given", weight = -0.5 }'
    (tmp_path / "own.toml").write_text(f"parts = [{parts}]")
    profile = config.load(profiles=[str(tmp_path / "own.toml")], environment={}).catalog.get("own")
    scores = {"form": form, "cheats": 0.5}
    found = observed(case_of("A", profile, scores=scores), status="scored", parts=scores)
    watched = [(one.falls, one.means, value) for one, value in found.items() if one.name.startswith("part/")]
    assert watched == [(True, "changed", form), (False, "gamed", expected)]
