"""Each kind of reward keeps its words to its own folder, and a run of another task never meets them."""

import json
import re

import pytest

from reward_server.core.profile import Profile
from reward_server.rewards import KINDS
from reward_server.trainers import trl, verl
from tests.support.builders import write_rows
from tests.support.fake_judge import REASON
from tests.support.processes import ROOT, Server

SOURCE = ROOT / "reward_server"
ABLATION = re.compile(
    r"(?i)(?<![a-z])(papers?|bullets?|focus(es)?|plans?|umbrellas?|ablations?|abforge|task.?[12]|tm.only|n_gt|n_pairs)(?![a-z])"
)
# Names that releases wrote to the wire or to a file. They may stand in code only as whole strings.
RELEASED = re.compile(
    r"""["'`/.](paper|papers|paper_context|paper_missing|paper_shortened|papers\.jsonl|bullets?|focuses|plan|empty_plan"""
    r"""|umbrellas|task2|n_gt|tm-only|get_reward_task[12]|infer_task[12]_response)["'`]"""
    r"|\breward_max_bullets\b|(?m:^    (bullet|focuses|paper_context): )"
)
# The registry names the folder. The two lists of words are data that rewards and signals of every kind depend on.
EXEMPT = {"rewards/__init__.py", "core/words.py", "core/meta_leaks.py"}
# IFEval has an instruction on bullet points, whose names are fixed.
EXEMPT |= {"rewards/checks/ifeval.py"}


def outside(*folders):
    for path in sorted(SOURCE.rglob("*")):
        name = path.relative_to(SOURCE).as_posix()
        if path.suffix in (".py", ".html", ".toml") and not name.startswith(folders) and name not in EXEMPT:
            yield name, path.read_text(encoding="utf-8")


def test_the_ablation_tasks_words_stay_in_their_folder():
    found = {name: ABLATION.findall(RELEASED.sub("", text)) for name, text in outside("rewards/ablation/")}
    assert found and not {name: words for name, words in found.items() if words}


def folder_of(model):
    return "/".join(model.__module__.split(".")[1:3]) + "/"


def own_keys(kind):
    """The keys that no other folder's kind has, and its folders. Plans are rubrics, and a part may be a check."""
    users = [other.profile_type for other in KINDS.values() if issubclass(other.profile_type, kind.profile_type)]
    folders = [*map(folder_of, [*users, *kind.profile_type.__mro__[: kind.profile_type.__mro__.index(Profile)]])]
    others = [other.profile_type for other in KINDS.values() if folder_of(other.profile_type) not in folders]
    return set(kind.profile_type.model_fields).difference(*(one.model_fields for one in (Profile, *others))), folders


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if own_keys(kind)[0]])
def test_a_kinds_own_profile_keys_are_read_only_in_its_folder(name):
    keys, folders = own_keys(KINDS[name])
    used = re.compile(rf"(?:profile\.|getattr\(.*\")({'|'.join(keys)})\b")
    # The adapters never see a profile, and their trainers have names of their own.
    assert not {file: found for file, text in outside(*folders, "trainers/") if (found := used.findall(text))}


ROWS = [
    {"prompt": f"Question {n // 2}?", "response": "Rest." * (n % 2) + " 42", "answer": "42", "rubric": ["Rest"]}
    for n in range(4)
]


@pytest.mark.parametrize("profile", ["rubric_chat", "rubric", "exact"])
@pytest.mark.slow
def test_a_run_of_another_task_never_meets_them(profile, judge, command, tmp_path):
    logged, journal, rows = {}, tmp_path / "journal", write_rows(tmp_path / "rows.jsonl", ROWS)
    with Server(judge, "--profile", profile, "--journal", journal) as server:
        columns = {name: [row[name] for row in ROWS] for name in ("answer", "rubric")}
        reward = trl.RewardFunction(server.url)
        reward([row["prompt"] for row in ROWS], [row["response"] for row in ROWS], None, logged.__setitem__, **columns)
        flat = verl.compute_score_sync("own", "42", "42", ROWS[0], url=server.url)
        assert "n_pairs" in server.score(ROWS[0])["results"][0]["metrics"]
        said = [server.log, json.dumps([logged, flat])]
        series = server.http.get("/metrics").text.replace('task="task2"', "")
        body = server.http.get("/openapi.json").json()["paths"]["/reward"]["post"]["requestBody"]
        examples = body["content"]["application/json"]["examples"]
        assert all(server.http.post("/reward", json=one["value"]).is_success for one in examples.values())
        said += [series.replace("empty_plan", ""), json.dumps(examples)]
        server.score(ROWS[0] | {"response": ""})
    for arguments in (("audit", journal, "--html", tmp_path / "report.html"), ("replay", journal)):
        said.append(command(*arguments).out)
    for arguments in (("eval", rows), ("probe", rows), ("estimate", rows), ("doctor",), ("demo", "--judge=embedded")):
        said.append(command(*arguments, "--profile", profile).out)
    said.append((tmp_path / "report.html").read_text().partition("</style>")[2])
    assert all(said) and "reward_server/score" in logged and flat["n_pairs"] == 0
    assert not [line for text in said for line in text.splitlines() if ABLATION.search(line.replace(REASON, ""))]
