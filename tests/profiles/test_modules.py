"""Which file a `python` check's module comes from, and the row that its function gets."""

import json
from pathlib import Path

import pytest

from reward_server.common.errors import UserError
from tests.support.builders import write_rows
from tests.support.in_process import scorer
from tests.support.processes import Server, until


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


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def naming(function):
    return f'check = "python"\nfunction = "{function}:score"'


GIVES = "def score(row):\n    return {}"
LATE = "def score(row):\n    import utils\n    return utils.score(row)"


@pytest.mark.parametrize(
    ("first", "second", "clashing"),
    [
        (
            {"g/__init__.py": "from .core import score", "g/core.py": GIVES.format(0)},
            {"g/core.py": GIVES.format(1)},
            "g.core",
        ),
        ({"g/__init__.py": "from . import core", "g/core.py": "X = 0"}, {"g/core.py": "X = 1"}, "g.core"),
        ({"g.py": LATE, "utils.py": GIVES.format(0)}, {"utils.py": GIVES.format(1)}, "utils"),
        ({"g.py": "import lib.text", "lib/text.py": "X = 0"}, {"lib/text.py": "X = 1"}, "lib.text"),
        ({"g.py": "X = open(__file__ + '.txt').read()", "g.py.txt": "0"}, {"g.py.txt": "1"}, "g"),
        ({"g.py": LATE, "utils.py": GIVES.format(0), "unused.py": ""}, {"unused.py": "def ("}, None),
        (
            {"g.py": "import importlib\nimportlib.import_module('utils')", "utils.py": "X = 0"},
            {"utils.py": "X = 1"},
            "g",
        ),
        ({"g.py": GIVES.format(0)}, {"g.py": GIVES.format(0).replace("\n", "\r\n")}, None),
    ],
)
def test_two_folders_may_share_a_name_only_if_all_that_it_imports_is_equal(command, tmp_path, first, second, clashing):
    tree(tmp_path / "a", first | {"first.toml": naming("g")})
    tree(tmp_path / "b", first | second | {"second.toml": naming("g")})
    (mix := tmp_path / "mix.toml").write_text('routes = { a = "a/first.toml", b = "b/second.toml" }')
    done = command("profiles", mix)
    assert f" {clashing}. Rename one" in done.err if clashing else done.status == 0


def test_a_helper_beside_its_module_comes_before_the_working_folders_and_after_an_installed_one(
    command, tmp_path, monkeypatch
):
    own = {"g.py": f"import psutil\npsutil.Process\n{LATE}", "utils.py": GIVES.format(0.75), "psutil.py": ""}
    tree(tmp_path / "run", own | {"own.toml": naming("g")})
    tree(tmp_path, {"utils.py": GIVES.format(0.25)})
    monkeypatch.chdir(tmp_path)
    assert rewards(command, tmp_path, tmp_path / "run/own.toml") == [0.75]


@pytest.mark.anyio
@pytest.mark.parametrize("helper", ["utils.py", "profiles/utils.py", "profiles/utils/__init__.py"])
@pytest.mark.parametrize("change", [lambda path: path.write_text("def score("), Path.unlink])
async def test_a_new_worker_has_a_helper_as_it_was(judge, tmp_path, monkeypatch, helper, change):
    tree(tmp_path, {"profiles/own.toml": naming("g"), "profiles/g.py": LATE, helper: GIVES.format(0.5)})
    monkeypatch.chdir(tmp_path)
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path / "profiles") as score:
        change(tmp_path / helper)
        await score.runtime.shared.checking.workers.close()
        assert [one.reward for one in await score({"response": "Hi."}, profile="own")] == [0.5]


@pytest.mark.anyio
async def test_a_reload_refuses_a_broken_helper_that_is_imported_late(judge, tmp_path):
    tree(tmp_path, {"own.toml": naming("g"), "g.py": LATE, "utils.py": GIVES.format(0.5)})
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        (tmp_path / "utils.py").write_text("def score(")
        with pytest.raises(UserError, match=r"utils\.py, line 1"):
            await score.runtime.reload()


def test_watch_takes_up_an_edited_module_and_a_new_helper(judge, tmp_path):
    tree(tmp_path, {"own.toml": naming("g"), "g.py": LATE, "utils.py": GIVES.format(0.5)})
    with Server(judge, "--profile", tmp_path / "own.toml", "--watch") as server:
        assert server.score({"response": "Hi."})["rewards"] == [0.5]
        (tmp_path / "g.py").write_text("from new import score")
        until(lambda: judge.states_of("reload_failed"))
        (tmp_path / "new.py").write_text(GIVES.format(0.25))
        until(lambda: server.score({"response": "Hi."})["rewards"] == [0.25])


@pytest.mark.anyio
async def test_a_group_that_meets_two_versions_of_a_module_says_so(judge, tmp_path, monkeypatch):
    monkeypatch.setattr("reward_server.engine.reloading._KEPT_SECONDS", 0)
    tree(tmp_path, {"own.toml": naming("g"), "g.py": LATE})
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        found = []
        for number, value in enumerate((0.5, 0.5, 0.25)):
            (tmp_path / "utils.py").write_text(GIVES.format(value))
            await score.runtime.reload()
            found += await score({"response": f"Try {number}.", "group": "g"}, profile="own", run="r", step=1)
    assert [(one.reward, "another version" in (one.detail or "")) for one in found] == [
        (0.5, False),
        (0.5, False),
        (0.25, True),
    ]


def test_a_module_with_the_name_of_one_of_pythons_is_told_to_change_it(command, tmp_path):
    own = beside(tmp_path, "own", 1, module="code")
    done = command("score", write_rows(tmp_path / "rows.jsonl", [{"response": "Hi."}]), "--profile", own)
    assert done.status == 2 and "Python has a module named code" in done.err


INSERTS = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/third')\nfrom utils import score"
BY_NAME = "import importlib\nscore = importlib.import_module('ut' + 'ils').score"


@pytest.mark.parametrize(
    "second",
    [
        {"h.py": LATE, "utils.py": GIVES.format(0.75)},
        {"h.py": BY_NAME, "utils.py": GIVES.format(0.75)},
        {"h.py": INSERTS.replace("insert(0, ", "append("), "third/utils.py": GIVES.format(0.75)},
        {"h.py": INSERTS, "third/utils.py": GIVES.format(0.75), "utils.py": GIVES.format(0.5)},
    ],
)
def test_each_folders_check_gets_the_helper_that_python_would_give_it(command, tmp_path, second):
    tree(tmp_path / "a", {"first.toml": naming("g"), "g.py": LATE, "utils.py": GIVES.format(0.25)})
    tree(tmp_path / "b", second | {"second.toml": naming("h")})
    (mix := tmp_path / "mix.toml").write_text('routes = { a = "a/first.toml", b = "b/second.toml" }')
    rows = [{"data_source": source, "response": f"Try {n}."} for n, source in enumerate("abab")]
    assert rewards(command, tmp_path, mix, *rows) == [0.25, 0.75] * 2


def test_a_file_that_python_never_imports_may_be_broken(command, tmp_path, caplog):
    tree(tmp_path, {"own.toml": naming("g"), "g.py": f"{GIVES.format(1)}\nif __name__ == '__main__':\n    import old"})
    (tmp_path / "old.py").write_text("print 'Python 2'")
    assert rewards(command, tmp_path, tmp_path / "own.toml") == [1] and "old.py" in caplog.text


@pytest.mark.anyio
@pytest.mark.parametrize("is_late", [False, True])
async def test_a_module_that_only_python_can_find_is_kept_until_a_reload_too(judge, tmp_path, is_late):
    late = INSERTS.replace("from utils import score", LATE)
    tree(tmp_path, {"own.toml": naming("g"), "g.py": late if is_late else INSERTS, "third/utils.py": GIVES.format(0.5)})
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        found = await score({"response": "One."}, profile="own")
        (tmp_path / "third/utils.py").write_text(GIVES.format(0.25))
        await score.runtime.shared.checking.workers.close()
        found += await score({"response": "Two."}, profile="own")
        await score.runtime.reload()
        found += await score({"response": "Three."}, profile="own")
    assert [one.reward for one in found] == [0.5, 0.5, 0.25]


def test_a_helper_may_lie_beside_another_profile(command, tmp_path):
    tree(tmp_path, {"a/first.toml": naming("g"), "a/g.py": LATE, "utils.py": GIVES.format(0.25)})
    (mix := tmp_path / "mix.toml").write_text('routes."*" = "a/first.toml"')
    assert rewards(command, tmp_path, mix) == [0.25]


@pytest.mark.anyio
async def test_a_reload_lists_a_helper_that_is_gone(judge, tmp_path):
    tree(tmp_path, {"own.toml": naming("g"), "g.py": LATE, "utils.py": GIVES.format(0.5)})
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        (tmp_path / "utils.py").unlink()
        assert (await score.runtime.reload()).changed == ["module utils.py"]
