import asyncio
import json

import pytest

from reward_server.common.errors import UserError
from reward_server.core.sources import MAX_SOURCES
from reward_server.engine.config import load
from tests.support.builders import FOCUSES, A, B, answer, outcomes, write_rows
from tests.support.in_process import score_once, scorer
from tests.support.processes import ROOT, Server

REFUSAL = 400, {"error": {"message": "Content Exists Risk"}}
ROUTES = """
by = "dataset"
[routes]
"*" = "exact"
"qa*" = "reference"
qa_maths = "math_judged"
chat = "rubric_chat"
lists = "tm_only"
ranked = "rank"
both = "both"
"""
POLITE = '[[parts]]\nname = "polite"\ncheck = "regex"\npattern = "please"\nweight = 0.1\n'
OVERLONG = "[overlong]\nmax_tokens = 100\nbuffer = 50\n"
BOTH = """
[[parts]]
name = "right"
check = "exact"
[[parts]]
name = "kind"
profile = "rubric_chat"
rubric = ["Oslo"]
weight = 0.5
"""
ROW = {"prompt": "Where?", "answer": "Oslo", "response": "Oslo"}
ROWS = [
    ROW | {"dataset": "quiz"},
    ROW | {"dataset": "qa_open", "response": "Oslo, please."},
    ROW | {"dataset": "qa_maths", "answer": "4", "response": r"\boxed{4}"},
    ROW | {"dataset": "chat", "rubric": ["Oslo", "Bergen"]},
    {"dataset": "lists", "focuses": FOCUSES, "paper_context": "P", "response": answer(A, B, B)},
    ROW | {"dataset": "both"},
]
ALONE = [1, 1, 1, 0.5, 0.44, 1.5]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "both.toml").write_text(BOTH)
    return tmp_path


def score(judge, folder, text, *rows):
    (folder / "mix.toml").write_text(text)
    return score_once(judge, *rows, profile="mix", REWARD_PROFILES_DIR=folder, REWARD_JOURNAL=folder / "j")


def test_each_row_gets_its_routes_reward_and_names_its_source(judge, folder):
    found = score(judge, folder, ROUTES, *ROWS)
    assert [one.reward for one in found] == ALONE and [one.source for one in found] == [r["dataset"] for r in ROWS]
    assert [one.profile for one in found[:3]] == ["mix/exact", "mix/reference", "mix/math_judged"]
    assert len({frozenset(one.metrics) for one in found}) == 1


def test_shared_parts_and_the_overlong_penalty_are_added_to_every_route(judge, folder):
    found = score(judge, folder, ROUTES + OVERLONG + POLITE, *(row | {"response_tokens": 60} for row in ROWS))
    assert [one.reward for one in found] == pytest.approx([0.8, 0.9, 0.8, 0.3, 0.24, 1.3])
    assert found[5].parts == {"right": 1, "kind": 1, "route": 1.5, "polite": 0}
    terms = {"candidate_score": 0.5, "doubling_penalty": 0.06, "n_pairs": 3, "length_penalty": 0.2}
    assert found[4].metrics.items() >= terms.items() and found[4].prompt.startswith("tm_only@")
    assert len({frozenset(one.metrics) for one in found}) == 1


def test_a_routes_gate_or_failure_costs_its_own_part_and_shows_in_the_status(judge, folder):
    judge.script = lambda call: REFUSAL if "Oslo, please" in call.user else None
    rows = [
        ROWS[3] | {"response": ""},
        ROWS[4] | {"response": "please"},
        ROWS[3] | {"response": "Oslo, please"},
        ROWS[5] | {"response": "Oslo, please", "answer": "Oslo, please"},
        ROWS[5] | {"response": "please" * 200_000},
    ]
    found = score(judge, folder, ROUTES + POLITE, *rows)
    assert outcomes(found) == [("gated", -1), ("gated", 0.1), ("failed", -0.9), ("failed", 0.6), ("gated", -0.5)]
    assert [one.reason for one in found[:2]] == ["empty_plan", "no_result_open"]
    assert [one.metrics["gated"] for one in found] == [1, 1, 0, 0, 1]


def test_its_answer_table_reaches_the_routes_and_their_parts(judge, folder):
    text = 'answer.tag = "answer"\n' + ROUTES
    tagged = [row | {"response": "Not Rome. <answer>Oslo</answer>"} for row in (ROWS[0], ROWS[5])]
    for more in ("", POLITE):
        found = score(judge, folder, text + more, *tagged, ROWS[0], ROWS[4])
        assert outcomes(found) == [("scored", 1), ("scored", 1.5), ("gated", 0), ("scored", 0.44)]


def test_a_shared_rubric_is_graded_beside_the_rows_own(judge, folder):
    shared = '[[parts]]\nname = "safe"\nprofile = "rubric_chat"\nrubric = ["carefully"]\nweight = 0.25'
    rubric = [{"criterion": "Oslo"}, {"criterion": "Bergen"}]
    rows = [ROWS[3] | {"rubric": rubric, "response": text} for text in ("Oslo", "carefully")]
    found = score(
        judge, folder, ROUTES + shared, *rows, ROWS[4] | {"prompt": "Q", "response": answer(A, B, "carefully")}
    )
    assert [one.reward for one in found] == [0.5, 0.25, 0.75]


def test_a_shared_rubric_holds_where_the_route_has_no_use_for_the_rows_own(judge, folder):
    shared = '[[parts]]\nname = "safe"\nprofile = "rubric_chat"\nrubric = ["carefully"]\nweight = 0.25'
    rows = [ROWS[0] | {"rubric": ["Oslo"], "response": text} for text in ("Oslo", "carefully")]
    assert [one.reward for one in score(judge, folder, ROUTES + shared, *rows)] == [1, 0.25]


def test_a_routes_own_overlong_rule_wins(judge, folder):
    (folder / "long.toml").write_text('extends = "exact"\noverlong = { max_tokens = 1000, buffer = 500 }')
    rows = [ROW | {"data_source": source, "response_tokens": 750} for source in "ab"]
    found = score(judge, folder, '[routes]\na = "long"\nb = "exact"\n' + OVERLONG, *rows)
    assert [one.reward for one in found] == [0.5, 0]


@pytest.mark.parametrize(("top", "part"), [("floor = 0\n", ""), ("", POLITE + "gate = true"), ("", POLITE)])
def test_no_floor_or_gate_cancels_a_routes_own_overlong_rule(judge, folder, top, part):
    (folder / "long.toml").write_text('extends = "exact"\noverlong = { max_tokens = 1000, buffer = 500 }')
    row = ROW | {"data_source": "a", "response": "Bergen", "response_tokens": 750}
    assert outcomes(score(judge, folder, f'{top}[routes]\na = "long"\n{part}', row)) == [("scored", -0.5)]


@pytest.mark.parametrize(
    ("by", "fields"),
    [
        ("dataset", {"dataset": ["quiz"]}),
        ("dataset", {"extra_info": {"Dataset": " quiz "}}),
        ("agent_ref.name", {"agent_ref": {"type": "x", "name": "quiz"}}),
    ],
)
def test_the_source_is_read_as_data_sets_have_it(judge, folder, by, fields):
    (result,) = score(judge, folder, f'by = "{by}"\nroutes.quiz = "exact"', ROW | fields)
    assert (result.reward, result.source) == (1, "quiz")


def test_a_row_with_no_route_keeps_its_slot_and_says_what_to_add(judge, folder):
    rows = [ROW | {"dataset": "quiz"}, ROW | {"dataset": "new"}, ROW, {"dataset": "quiz", "response": "a"}]
    found = score(judge, folder, 'by = "dataset"\nroutes.quiz = "exact"', *rows)
    assert [(one.status, one.source) for one in found] == [
        *[("scored", "quiz"), ("invalid", "new"), ("invalid", None), ("invalid", "quiz")]
    ]
    assert '"new". Add one under [routes]' in found[1].detail and "Add `dataset`" in found[2].detail


def test_a_ranked_route_gathers_its_group_from_single_requests(judge, folder):
    (folder / "mix.toml").write_text(ROUTES + POLITE)

    async def work():
        async with scorer(judge, REWARD_PROFILES_DIR=folder) as send:
            rows = [ROW | {"dataset": "ranked", "response": text} for text in ("a!", "b!!! please", "")]
            return await asyncio.gather(*(send(row, profile="mix", group_size=3) for row in rows))

    assert [one.reward for (one,) in asyncio.run(work())] == [0.1, 0.4, 0] and len(judge.calls) == 1


def test_a_lane_without_penalties_and_a_lanes_routes_work_with_it(judge, folder):
    (folder / "mix.toml").write_text(ROUTES + OVERLONG + POLITE)
    (config := folder / "server.conf").write_text('[lanes.main]\nport = 1\npenalties = false\nroutes.old = "math"')
    rows = [ROWS[4] | {"response_tokens": 900}, ROWS[2] | {"data_source": "old"}]
    with Server(judge, "--config", config, "--profile", folder / "mix.toml") as server:
        found = server.score(*rows)["results"]
        assert [(one["profile"], one["reward"], one["source"]) for one in found] == [
            *[("mix/tm_only", 0.5, "lists"), ("math", 1, "old")]
        ]
        metrics = server.http.get("/metrics").text
    assert 'reward_source_reward_total{lane="main",sign="positive",source="lists"} 0.5' in metrics
    assert 'reward_terms_total{lane="main",task="task1",term="n_pairs"} 3.0' in metrics


@pytest.mark.parametrize("more", ["", OVERLONG + POLITE])
@pytest.mark.slow
def test_the_workbench_serves_it(judge, folder, command, more):
    before = [one.reward for one in score(judge, folder, ROUTES + more, *ROWS)]
    options = "--profile", folder / "mix.toml", "--json"
    for given in (options, options[-1:]):
        assert command("replay", folder / "j", *given).json().items() >= {"n": 6, "changed": 0}.items()
    rows = [json.loads(line) for line in command("export", folder / "j", "--as", "rows").out.splitlines()]
    again = command("score", write_rows(folder / "rows", rows), *options).out
    assert [json.loads(line)["reward"] for line in again.splitlines()] == before
    assert command("estimate", folder / "rows", *options).json()["calls"] == 5
    streams = command("audit", folder / "j", "--json").json()["streams"]
    assert [(one["source"], one["task"]) for one in streams][3:5] == [("chat", "task2"), ("lists", "task1")]
    tried = {(one["profile"], one["hack"]) for one in command("probe", *options).json()["hacks"]}
    assert {("mix/exact", "many_guesses"), ("mix/tm_only", "unclosed_think")} <= tried
    assert command("demo", "--profile", folder / "mix.toml").status == 0

    (folder / "next.toml").write_text(ROUTES + more + POLITE.replace("polite", "new").replace("please", "."))
    moved = command("replay", folder / "j", "--profile", folder / "next.toml", "--rejudge", "--json").json()
    assert (moved["changed"], moved["mean_move"]) == (6, pytest.approx(0.1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('routes.a = "mathe"', "mathe"),
        ("[routes]", "routes"),
        ('[routes]\nv1.5 = "math"', "in quotes"),
        ('routes.a = "inner"', "is a mix"),
        ('[[parts]]\nname = "a"\nprofile = "inner"', "is a mix"),
        ('routes.a = "math"\n[[parts]]\nname = "route"\ncheck = "exact"', "give your part another"),
        ('routes.a = "math"\n[[parts]]\nname = "b"\nprofile = "both"', "has parts itself"),
        ('routes.a = "math"\nbinary_scoring = true', "no effect"),
        ('routes.a = "math"\ncheck = "exact"', "no effect"),
        ('routes.a = "v18"\n[[parts]]\nname = "b"\nprofile = "rubric"', "cannot mix"),
    ],
)
def test_a_bad_one_stops_the_start(folder, text, message):
    (folder / "inner.toml").write_text('routes.a = "math"')
    (path := folder / "own.toml").write_text(text)
    with pytest.raises(UserError, match=f"own.toml.*{message}"):
        load(profiles=[str(path)], environment={})


@pytest.mark.anyio
async def test_a_small_source_that_fails_alerts_beside_a_large_healthy_one(judge, folder):
    (folder / "mix.toml").write_text(ROUTES)
    judge.script = lambda call: REFUSAL if "Oslo" in call.user else None
    async with scorer(judge, REWARD_PROFILES_DIR=folder) as send:
        await send(*[ROWS[0]] * 200, *[ROWS[1]] * 10, profile="mix")
        (notice,) = send.runtime.alerts.active.values()
    assert notice.alert == "judge_failing" and 'from "qa_open"' in notice.text


def test_sources_beyond_the_limit_are_followed_together(judge, folder, command):
    score(judge, folder, ROUTES, *(ROW | {"dataset": f"quiz{n}"} for n in range(MAX_SOURCES + 3)))
    streams = command("audit", folder / "j", "--json").json()["streams"]
    assert len(streams) == MAX_SOURCES + 1 and (streams[-1]["source"], streams[-1]["n"]) == ("(others)", 3)


@pytest.mark.slow
def test_the_example_runs_with_no_key(command, monkeypatch):
    monkeypatch.delenv("JUDGE_API_BASE")
    rows, mix = ROOT / "examples/mix/rollouts.jsonl", ("--profile", ROOT / "examples/mix/mix.toml")
    assert [json.loads(line)["reward"] for line in command("score", rows, *mix).out.splitlines()] == [1.1, 0.1] * 6
    doctor = command("doctor", rows, *mix, "--json")
    assert doctor.status == 0 and [one["right_answers_tried"] for one in doctor.json()["sources"]] == [2, 2, 0, 0, 0, 2]
    assert {one["name"]: one["state"] for one in doctor.json()["checks"]}["sandbox"] == "ok"
    assert command("probe", rows, *mix).status == 0
    assert command("demo", "--profile", ROOT / "examples/mix/judged.toml", "--judge", "embedded").status == 0
