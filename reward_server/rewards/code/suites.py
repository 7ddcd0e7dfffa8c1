"""A row's tests, in the forms of verl, open-instruct, NeMo Gym, APPS, TACO, MBPP and HumanEval."""

import contextlib
import json
from typing import Any

from reward_server.core.fields import FieldError, OverLimit, is_empty, kind_of, unwrap_json
from reward_server.core.programs import Suite
from reward_server.core.rows import Row
from reward_server.core.types import USER
from reward_server.rewards.code.packed import is_packed, unpack
from reward_server.rewards.code.sources import source_suite

MAX_TESTS = 10_000
MAX_SUITE_CHARS = 16_000_000
# Python is compiled when a row is read, which holds up other requests.
MAX_SOURCE_CHARS = 200_000
_COLUMNS = ("tests", "test", "test_list", "unit_tests", "test_cases", "input_output", "assert_case")
_FORMS = "a list of asserts, a test program, or an object with `inputs` and `outputs`"


def read_suite(row: Row, packages: tuple[str, ...]) -> dict[str, Any]:
    """The row's `Suite` as text, and the names that it calls, which the rows of a group share. Raises FieldError."""
    entry_point = row.checked_text(row.get("entry_point", "fn_name"), "entry_point").strip()
    setup = "\n".join(_lines(row.get(name), name) for name in ("test_imports", "test_setup_code")).strip()
    stated = _stated(row), setup, entry_point, _prompt(row) if entry_point else "", packages
    return row.reading.once("code", stated, lambda _: _to_keep(_suite(*stated)))


def _to_keep(suite: Suite) -> dict[str, Any]:
    names = ("Solution", suite.entry_point) if suite.style == "call" else suite.names
    return {"suite": _within_limits(suite), "names": list(names)}


def _stated(row: Row) -> Any:
    if (tests := row.get(*_COLUMNS)) is not None:
        return tests
    if isinstance(gym := unwrap_json(row.get("verifier_metadata")), dict) and gym.get("unit_tests"):
        return gym["unit_tests"]
    if row.get("outputs") is not None:
        return {name: row.get(name) for name in ("inputs", "outputs")}
    if (tests := row.get("ground_truth")) is None:
        raise FieldError(f"Add `tests`: {_FORMS}.", "no_reference")
    return tests


def _prompt(row: Row) -> str:
    with contextlib.suppress(FieldError):
        asked = [message.text for message in row.conversation().messages if message.role == USER]
        return asked[-1] if asked and len(asked[-1]) <= MAX_SOURCE_CHARS else ""
    return ""


def _suite(stated: Any, setup: str, entry_point: str, prompt: str, packages: tuple[str, ...]) -> Suite:
    tests = _unpacked(stated)
    # open-instruct has a list with one entry for each of a row's verifiers.
    if isinstance(tests, list) and len(tests) == 1 and isinstance(inner := _unpacked(tests[0]), list):
        tests = inner
    if isinstance(tests, dict) and not tests.get("assert_case"):
        return _pairs(tests.get("inputs"), tests.get("outputs"), tests.get("fn_name") or entry_point)
    tests = tests["assert_case"] if isinstance(tests, dict) else [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list) or not tests:
        raise FieldError(f"`tests` is {kind_of(tests)} with no test in it; send {_FORMS}.", "no_reference")
    _check_size(len(tests), MAX_TESTS, "tests")
    if all(isinstance(test, dict) for test in tests):
        return _pairs([test.get("input") for test in tests], [test.get("output") for test in tests], entry_point)
    if not all(isinstance(test, str) for test in tests):
        raise FieldError(f"`tests` has an entry that is no text; send {_FORMS}.")
    _check_size(len(setup) + sum(map(len, tests)), MAX_SOURCE_CHARS, "characters of Python")
    return source_suite([test.strip() for test in tests], setup, entry_point, prompt, packages)


def _pairs(inputs: Any, outputs: Any, function: Any) -> Suite:
    inputs, outputs = unwrap_json(inputs), unwrap_json(outputs)
    if not (isinstance(inputs, list) and isinstance(outputs, list) and 0 < len(inputs) == len(outputs)):
        raise FieldError("Send `inputs` and `outputs` as lists, with one entry for each test.", "no_reference")
    _check_size(len(inputs), MAX_TESTS, "tests")
    pairs = zip(inputs, outputs, strict=True)
    if is_empty(function):
        return Suite("stdin", [[_text(given, "inputs"), _text(expected, "outputs")] for given, expected in pairs])
    if not (isinstance(function, str) and function.isidentifier()):
        raise FieldError("`fn_name` is no name; send that of the function to call.")
    return Suite("call", [_call(*pair) for pair in pairs], function)


def _call(given: Any, expected: Any) -> list[Any]:
    """APPS has the values themselves. LiveCodeBench has each as JSON, with an argument on each line."""
    if isinstance(given, list):
        return [given, expected]
    try:
        arguments = [json.loads(line) for line in given.split("\n") if line.strip()]
        return [arguments, json.loads(expected) if isinstance(expected, str) else expected]
    except (ValueError, AttributeError, RecursionError):
        fix = "send each input as a list of arguments, or as a line of JSON for each with the output as JSON."
        raise FieldError(f"A test cannot be read; with `fn_name`, {fix}") from None


def _text(value: Any, name: str) -> str:
    if value is None:
        raise FieldError(f"`{name}` has a null; send text for each test.", "no_reference")
    return _lines(value, name)


def _lines(value: Any, name: str) -> str:
    lines = [] if value is None else value if isinstance(value, list) else [value]
    if not all(type(line) in (str, int, float) for line in lines):
        raise FieldError(f"`{name}` holds {kind_of(value)}; send text or its lines, or add `fn_name` for a call.")
    return "\n".join(map(str, lines))


def _unpacked(value: Any) -> Any:
    return unwrap_json(unpack(value, MAX_SUITE_CHARS) if is_packed(value) else value)


def _within_limits(suite: Suite) -> str:
    try:
        text = suite.to_text()
    except (TypeError, ValueError, RecursionError):
        raise FieldError("The tests hold a value that is not JSON; send only JSON values.") from None
    _check_size(len(text), MAX_SUITE_CHARS, "characters of JSON")
    return text


def _check_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise OverLimit("tests", f"The row has more than {most:,} {what} to test with; keep fewer tests.")
