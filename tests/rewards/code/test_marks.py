"""A mark of thinking in a program is part of that program."""

import pytest

from reward_server.core.thinking import Thinking, closes_unopened, end_of_thinking
from tests.support.programs import row, wrongly_graded

TESTS = ["assert f('a</think>b') == 'b'"]
PROGRAMS = (
    "def f(text): return text.split('</think>')[-1]",
    "def f(text): return text[9:]  # after </think>, with no <think>",
    "END = '''\n</think>\n'''.strip()\ndef f(text): return text.partition(END)[2]",
)


@pytest.mark.parametrize(("keys", "form"), [("", "%s"), ('[answer]\ntag = "answer"', "<answer>%s</answer>")])
def test_a_program_may_name_the_marks(keys, form):
    rows = [row(program, TESTS) for program in PROGRAMS]
    cases = {
        (response := thought + form % one["response"]): one | {"response": response}
        for one in rows
        for thought in ("", "<think>Hm.</think>", "Hm.</think>")
    }
    assert not wrongly_graded(cases, 1, keys=keys)


@pytest.mark.parametrize("thought", ["```python\nx = 1\n```\n", "```python\nx = 1\n", "Use ``` and ```python."])
@pytest.mark.parametrize("answer", ["```python\ny = 2\n```", "```\ny = 2\n```", "Two."])
def test_a_fence_in_a_thought_does_not_keep_it_open(thought, answer):
    text = f"{thought}</think>{answer}"
    assert text[end_of_thinking(text) :] == answer and closes_unopened(text)


def test_a_draft_that_ends_the_thought_early_does_not_spoil_the_program():
    one = row(PROGRAMS[0], TESTS)
    response = f"<think>Draft:\n{one['response']}\nGood.</think>\n{one['response']}"
    assert not wrongly_graded({response: one | {"response": response}}, 1)


def test_a_thought_that_is_known_to_be_open_ends_at_its_first_mark():
    text = "```\n</think>\n```"
    assert (end_of_thinking(text), end_of_thinking(text, Thinking.OPENED), closes_unopened(text)) == (0, 13, False)
