import base64
import json
import pickle
import zlib

import pytest

from reward_server.core.rows import Row
from reward_server.core.tools import respond
from reward_server.engine.config import load
from reward_server.rewards import KINDS
from reward_server.rewards.code.fences import fenced, fenced_blocks
from tests.support.builders import outcomes, write_rows
from tests.support.programs import ADD, ASSERTS, PIPED, SUM, row, run, wrongly_graded


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


class CallsAFunction:
    def __reduce__(self):
        return list, (ASSERTS,)


SOLUTION = "class Solution:\n    def add(self, a: int, b: Optional[int]):\n        return a + b"
LINES = {"inputs": ["1\n2", "5\n5"], "outputs": ["3", "10"], "fn_name": "add"}
PAIRS = [{"input": "1 2\n", "output": "3\n"}]
HUMAN_EVAL = {
    "prompt": 'import math\n\ndef twice(n):\n    return 2 * n\n\ndef add(a, b):\n    """The sum."""\n',
    "test": "METADATA = {}\n\ndef check(candidate):\n    assert candidate(2, 2) == twice(2) == math.sqrt(16)\n"
    "    assert candidate(1, 2) == 3\n",
    "entry_point": "add",
}
UNITTEST = """import unittest
class Sums(unittest.TestCase):
    def setUp(self): self.two = 2
    def test_small(self): self.assertEqual(add(1, self.two), 3)
if __name__ == "__main__":
    unittest.main()
"""
# A right program, and the columns that test it.
FORMS = {
    "asserts": (ADD, {"tests": ASSERTS}),
    "a program": (ADD, {"tests": "for n in range(3):\n    assert add(n, 1) == n + 1"}),
    "a program that exits": (ADD, {"tests": "import sys\nsys.exit(add(1, 2) != 3)"}),
    "unittest": (ADD, {"tests": UNITTEST}),
    "functions that nothing calls": (ADD, {"test": "from solution import add\ndef test_a():\n  assert add(1, 2) == 3"}),
    "pytest for nothing": (ADD, {"test": "import pytest\ndef test_a():\n  assert add(1, 2) == 3\npytest.main()"}),
    "inputs and outputs": (SUM, {"tests": PIPED}),
    "verl": (SUM, {"reward_model": {"style": "rule", "ground_truth": json.dumps(PIPED)}}),
    "verl's function": (ADD, {"ground_truth": json.dumps(LINES)}),
    "verl's asserts": (ADD, {"ground_truth": {"inputs": [""], "outputs": [None], "assert_case": ASSERTS}}),
    "open-instruct": (ADD, {"dataset": ["code"], "ground_truth": [json.dumps(ASSERTS)]}),
    "open-instruct's pairs": (SUM, {"dataset": "code_stdio", "ground_truth": json.dumps(PAIRS)}),
    "open-instruct's packed pairs": (SUM, {"ground_truth": [packed(PAIRS)]}),
    "NeMo Gym": (SUM, {"verifier_metadata": {"unit_tests": PIPED | {"fn_name": None}}}),
    "NeMo Gym's class": (SOLUTION, {"verifier_metadata": {"unit_tests": LINES}}),
    "APPS": (ADD, {"input_output": json.dumps({"inputs": [[1, 2]], "outputs": [[3]], "fn_name": "add"})}),
    "MBPP": (ADD, {"test_list": ["assert add(ONE, 2) == 3"], "test_setup_code": "ONE = 1"}),
    "HumanEval": (ADD, HUMAN_EVAL),
    "HumanEval's body": ("    return a + b", HUMAN_EVAL),
}


def spoilt(program):
    return program.replace("a + b", "a * b").replace("sum(", "max(")


def rows_of(change):
    return {name: row(change(program), None) | columns for name, (program, columns) in FORMS.items()}


def test_in_every_form_a_right_program_gets_one_and_a_wrong_one_nothing():
    assert not wrongly_graded(rows_of(str), 1)
    assert not wrongly_graded(rows_of(spoilt), 0)


def test_every_form_is_exported_as_a_row_that_scores_the_same(command, tmp_path):
    rows = [*rows_of(str).values(), *rows_of(spoilt).values()]
    run(*rows, REWARD_JOURNAL=tmp_path / "journal")
    (tmp_path / "rows").write_text(command("export", tmp_path / "journal", "--as", "rows").out)
    scored = command("score", tmp_path / "rows", "--profile", "code").out.splitlines()
    assert [json.loads(line)["reward"] for line in scored] == [1] * len(FORMS) + [0] * len(FORMS)


def test_a_row_that_cannot_be_used_says_what_to_add():
    loop = []
    loop.append(loop)
    cases = [
        (None, "Add `tests`"),
        (7, "a list of asserts"),
        (["assert add(1, 2) == 3", 7], "no text"),
        (["assert add(1, 2 == 3"], "do not compile"),
        (["print(add(1, 2))"], "add `assert`"),
        (["assert 1 + 2 == 3"], "add `entry_point`"),
        (HUMAN_EVAL["test"], "Add `entry_point`"),
        ("def verify():\n    assert add(1, 2) == 3", "add the line that calls them"),
        ("import pandas\nassert add(1, 2) == 3", "the sandbox lacks: pandas"),
        ("assert add(pd.Series([1]), 2).equals(pd.Series([3]))", "the sandbox lacks: pandas"),
        ("assert add(1, 2) == pytest.approx(3)", "name it in the profile's `packages`"),
        ("def test_a(tmp_path):\n    assert add(1, 2) == 3", "test_a takes fixtures"),
        ("class TestA:\n  async def test_a(self):\n    assert add(1, 2) == 4\nassert add(1, 1)", "test_a is async"),
        ("async def test_a():\n    assert add(1, 2) == 4\nassert add(1, 1)", "test_a is async"),
        ({"inputs": ["1"], "outputs": []}, "one entry for each test"),
        ({"inputs": ["1"], "outputs": [None]}, "has a null"),
        ({"inputs": ["one"], "outputs": ["1"], "fn_name": "add"}, "a line of JSON"),
        (ASSERTS * 5001, "more than 10,000 tests"),
        (ASSERTS[0] + " + 0" * 50_000, "more than 200,000 characters"),
        ({"inputs": ["1" * 16_000_000], "outputs": ["1"]}, "more than 16,000,000 characters"),
        (packed(["1" * 16_000_001]), "more than 16,000,000 characters"),
        (packed(["1" * 1_000_000] * 17), "packed tests hold more than"),
        (packed(loop), "packed tests hold more than"),
        (packed(CallsAFunction()), "send them as JSON"),
        (packed(ASSERTS)[:20], "send them as JSON"),
    ]
    results = run(*(row(ADD, tests) for tests, _ in cases))
    said = [
        (one.status, fix if fix in (one.detail or "") else one.detail)
        for one, (_, fix) in zip(results, cases, strict=True)
    ]
    assert said == [("invalid", fix) for _, fix in cases]


def test_doctor_finds_tests_that_cannot_run_in_rows_with_no_solution(command, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"tests": ASSERTS}, {"tests": ["import pandas", *ASSERTS]}])
    done = command("doctor", rows, "--profile", "code", "--json")
    (source,) = done.json()["sources"]
    assert done.status == source["unusable"] == 1 and "lacks: pandas" in source["problems"][0]["first"]


def test_a_missing_package_makes_a_row_invalid_whatever_the_answer():
    right = row(ADD, [*ASSERTS, "import pandas\nassert add(1, 1) == 2"])
    results = run(right, right | {"response": fenced(spoilt(ADD))}, right | {"response": "No idea."})
    assert outcomes(results) == [("invalid", 0)] * 3


def test_an_answer_with_no_program_or_a_huge_one_is_gated():
    thought = f"<think>{fenced(ADD)}</think>That is it."
    results = run(row(ADD) | {"response": ADD}, row(ADD) | {"response": thought}, row(f"{ADD}\n#{'x' * 100_000}"))
    assert [(one.status, one.reward, one.reason) for one in results] == [
        ("gated", 0, reason) for reason in ("no_program", "no_program", "too_long")
    ]


@pytest.mark.parametrize("keys", ["", '[answer]\ntag = "answer"'])
def test_the_last_block_of_the_answer_is_the_program(keys):
    right, wrong = fenced(ADD), fenced(spoilt(ADD))
    texts = [f"{wrong}\nOr better:\n{right}", f"{right}\n{wrong}", right]
    rows = [row("") | {"response": f"<think>{wrong}</think><answer>{text}</answer>"} for text in texts]
    assert outcomes(run(*rows, keys=keys)) == [("scored", 1), ("scored", 0), ("scored", 1)]


def test_a_command_an_output_or_an_example_may_follow_the_program():
    def followed(change, after):
        return {name: one | {"response": f"{one['response']}\n{after}"} for name, one in rows_of(change).items()}

    after = "```python\nprint(add(1, 2))\n```\n```\n  3\n```\n```bash\nadd=1 python a.py < /dev/stdin\n```"
    assert not wrongly_graded(followed(str, after), 1)
    assert not wrongly_graded(followed(spoilt, after), 0)
    texts = {"a wrong tag": f"```text\n{ADD}\n```", "a mended one": f"{fenced(spoilt(ADD))}\n```\n{ADD}\n```"}
    assert not wrongly_graded({name: row("") | {"response": text} for name, text in texts.items()}, 1)


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("Call `f`: ```py\r\nf()\r\n```", ["f()\n"]),
        ("1. Run:\n   ```\n   if a:\n     b\n   ```", ["if a:\n  b\n"]),
        ("~~~python\na\n~~~\n```\nunclosed", ["a\n"]),
        ("```\nprint(1)```", ["print(1)\n"]),
        ("```\ntext = '```'\n```", ["text = '```'\n"]),
        (fenced('"""\n```\n"""'), ['"""\n```\n"""\n']),
        pytest.param("~~~" + " " * 1_000_000 + "!\n" + "`a" * 500_000, [], id="a long line"),
    ],
)
def test_fences(text, blocks):
    assert fenced_blocks(text) == blocks


def test_partial_credit_is_the_share_of_the_tests():
    tests = ["import math", "assert add(2, 2) == 4", "assert add(0, 0) == 0", "assert add(1, 2) == 3", "add(1, 1) == 2"]
    rows = row(spoilt(ADD), tests), row("print(3)", PIPED)
    assert [one.reward for one in run(*rows, keys="partial_credit = true")] == [0.5, 0.5]
    assert [one.items[0].reason for one in run(*rows)] == [
        "Test 3 of 4 failed: AssertionError.",
        "Test 2 of 2 failed: the output is wrong.",
    ]


def test_a_rows_own_solution_is_its_right_answer():
    selection, tools = load(environment={}).selection(None, "code"), KINDS["check:code"].tools

    def right_answer(data):
        given = Row(data | {"response": ""})
        return tools.right_answer(given, selection.read(given.data, given.reading))

    rows = [
        HUMAN_EVAL | {"canonical_solution": "    return a + b\n"},
        {"test_list": ASSERTS, "code": ADD},
        {"tests": PIPED, "solutions": json.dumps(["print 3", SUM])},
    ]
    answered = [data | {"response": respond(right_answer(data), selection.named)} for data in rows]
    assert outcomes(run(*answered)) == [("scored", 1)] * 3
    assert right_answer({"tests": ASSERTS}) is right_answer({"tests": ASSERTS, "solution": "Add them up."}) is None
