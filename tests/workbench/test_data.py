import json

import pytest

from reward_server.core.meta_leaks import find_leaks
from tests.support.builders import write_rows

THINKING = "<Think>\n* **Target Module:** draft\n</Think>\n"
MESSY = f"""{THINKING}<Result>
* **Target Module:** X
  - **Research Question**: Why,
    and how?
- Target Module: **Y**
- Research Question: So?
</Result>"""


def test_canonicalize_and_tm_only_rewrite_the_answer_alone(command, tmp_path):
    messages = [{"role": "user", "content": MESSY}, {"role": "assistant", "content": MESSY}]
    rows = write_rows(tmp_path / "rows", [{"data": {"messages": messages}, "keep": "é"}, {"other": 1}])
    done = command("data", "canonicalize", rows, "--field", "data.messages", "--out", tmp_path / "bare", "--json")
    assert done.json() == {"n": 2, "changed": 1, "bad_rows": 1} and "line 2" in done.err
    bare = json.loads((tmp_path / "bare").read_text().splitlines()[0])["data"]["messages"][1]["content"]
    assert "\n- Target Module: X\n    - Research Question: Why,\n    and how?\n- Target Module: Y\n" in bare

    first, second = map(
        json.loads, command("data", "tm-only", tmp_path / "bare", "--field", "data.messages").out.splitlines()
    )
    expected = f"{THINKING}<Result>\n- Target Module: X\n- Target Module: Y\n</Result>"
    assert [message["content"] for message in first["data"]["messages"]] == [MESSY, expected]
    assert (first["keep"], second) == ("é", {"other": 1})


def test_the_input_is_never_written_over_and_a_wrong_field_writes_nothing(command, tmp_path):
    rows = write_rows(tmp_path / "rows", [{"response": MESSY}])
    (link := tmp_path / "link").symlink_to(rows)
    before = rows.read_bytes()
    assert "is the input" in command("data", "tm-only", rows, "--out", link).err and rows.read_bytes() == before
    assert '"response"' in command("data", "tm-only", rows, "--field", "text", "--out", tmp_path / "out").err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "rows"]


def test_leaks_are_counted_or_dropped(command, tmp_path):
    rows = write_rows(
        tmp_path / "rows", [{"response": text} for text in ("Clean.", "My draft lacks the Target Plan's step.")]
    )
    assert command("data", "leaks", rows, "--json").json()["phrases"] == {"my draft": 1, "target plan": 1}
    assert command("data", "leaks", rows, "--drop").out == '{"response": "Clean."}\n'


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("The improvement notes and the feedback say more than my initial\ndraft.", 3),
        ("The ground truth mentions a third variant.", 1),
        ("According to the ground truth, we need a control.", 1),
        ("My plan should match the ground truth.", 1),
        ("The ground-truth plan has four variants.", 1),
        ("We compare predictions with the ground truth.", 0),
        ("Replace predicted boxes with ground-truth boxes, according to the ground truth labels.", 0),
        ("The ground truth answer lists a shuffled control.", 1),
        ("The loss favours the span of the ground-truth answer.", 0),
        ("Remove the feedback loop from the target planner.", 0),
    ],
)
def test_what_counts_as_a_leak(text, phrases):
    assert len(find_leaks(text)) == phrases
