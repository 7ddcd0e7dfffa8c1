"""Which file a `python` check's module comes from, and the row that its function gets."""

import json

import pytest

from tests.support.builders import write_rows
from tests.support.in_process import scorer


def beside(folder, name, returns, module="grader"):
    folder.mkdir(exist_ok=True)
    (folder / f"{module}.py").write_text(f"def score(row):\n    return {returns}")
    (folder / f"{name}.toml").write_text(f'check = "python"\nfunction = "{module}:score"')
    return folder / f"{name}.toml"


def rewards(command, folder, profile, *rows):
    done = command("score", write_rows(folder / "rows.jsonl", rows or [{"response": "Hi."}]), "--profile", profile)
    return [json.loads(line)["reward"] for line in done.out.splitlines()]


def test_the_module_beside_a_profile_comes_before_one_in_the_working_folder(command, tmp_path, monkeypatch):
    beside(tmp_path / "stale", "old", 0.25)
    monkeypatch.chdir(tmp_path / "stale")
    assert rewards(command, tmp_path, beside(tmp_path / "run", "new", 0.75)) == [0.75]
    (tmp_path / "run/grader.py").unlink()
    assert rewards(command, tmp_path, tmp_path / "run/new.toml") == [0.25]


@pytest.mark.parametrize(
    "second",
    ['check="python"\nfunction="grader:score"', 'parts = [{name="p", check="python", function="grader:f"}]'],
)
def test_two_modules_of_one_name_are_refused(command, tmp_path, second):
    beside(tmp_path / "a", "first", 0.25)
    beside(tmp_path / "b", "second", 0.75).write_text(second)
    (mix := tmp_path / "mix.toml").write_text('routes = { a = "a/first.toml", b = "b/second.toml" }')
    done = command("profiles", mix)
    assert done.status == 2 and "a/grader.py" in done.err and "b/grader.py" in done.err and "Rename" in done.err


def test_a_function_finds_a_column_wherever_the_trainer_put_it(command, tmp_path):
    own = beside(tmp_path, "own", "(row['order'], row['ground_truth']) == ('#41', '18')")
    flat = {"response": "Hi.", "order": "#41", "ground_truth": "18"}
    of_adapter = {"response": "Hi.", "ground_truth": "18", "extra_info": {"order": "#41"}}
    of_file = {"response": "Hi.", "reward_model": {"ground_truth": "18"}, "extra_info": '{"order": "#41"}'}
    shadowed = flat | {"extra_info": {"order": "#7"}}
    joined = of_file | {"order": None, "ground_truth": None}
    assert rewards(command, tmp_path, own, flat, of_adapter, of_file, shadowed, joined) == [1] * 5


def test_a_missing_file_is_named_though_a_profile_has_its_name(command, tmp_path):
    beside(tmp_path / "run", "own", 1)
    done = command("profiles", tmp_path / "own.toml", "--profile", tmp_path / "run/own.toml")
    assert done.status == 2 and "Cannot read" in done.err


def test_a_module_in_the_working_folder_clashes_with_another_profiles(command, tmp_path, monkeypatch):
    beside(tmp_path / "a", "first", 0.25)
    beside(tmp_path / "b", "second", 0.75)
    (tmp_path / "b/grader.py").rename(tmp_path / "grader.py")
    monkeypatch.chdir(tmp_path)
    (mix := tmp_path / "mix.toml").write_text('routes = { a = "a/first.toml", b = "b/second.toml" }')
    assert "are both the module grader" in command("profiles", mix).err


@pytest.mark.anyio
async def test_a_package_is_as_it_was_when_its_profile_was_loaded(judge, tmp_path):
    (tmp_path / "own.toml").write_text('check = "python"\nfunction = "graders.inner:score"')
    beside(tmp_path / "graders", "unused", 0.5, module="inner")
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        (tmp_path / "graders/inner.py").write_text("def score(")
        await score.runtime.shared.checking.workers.close()
        assert [one.reward for one in await score({"response": "Hi."}, profile="own")] == [0.5]
