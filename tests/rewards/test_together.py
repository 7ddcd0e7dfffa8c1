"""Several kinds of reward together."""

import pytest

from reward_server.common.errors import UserError
from reward_server.engine.config import load
from tests.support.builders import NORWAY, write_rows
from tests.support.in_process import score_once
from tests.support.processes import Server


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('check = "regex"', "`pattern`"),
        ('check = "regex"\npattern = "("', "no regular expression"),
        ('[[parts]]\nname = "a"', "either `check` or `profile`"),
        ('[[parts]]\nname = "a"\nprofile = "own"', "use another"),
        ('[[parts]]\nname = "a"\nprofile = "rubric"\nrubric = [5]', "Entry 1"),
        ('[[parts]]\nname = "a"\ncheck = "exact"\n' * 2, "same name"),
        ('[[parts]]\nname = "a"\nprofile = "rubric"\n[[parts]]\nname = "b"\nprofile = "v18"', "cannot mix"),
    ],
)
def test_a_bad_check_or_part_stops_the_start(tmp_path, text, message):
    (path := tmp_path / "own.toml").write_text(text)
    with pytest.raises(UserError, match=f"own.toml.*{message}"):
        load(profiles=[str(path)], environment={})


def test_a_lane_routes_by_data_source_and_keeps_the_same_metrics(judge, folder):
    (config := folder / "server.conf").write_text(
        '[lanes.main]\nport = 1\nroutes = { "geo*" = "mixed", "quiz" = "exact" }'
    )
    rows = [
        NORWAY | {"response": "Oslo", "data_source": source, "rubric": ["Oslo"]}
        for source in ("geo/1", "quiz", "other")
    ]
    with Server(judge, "--config", config, REWARD_PROFILES_DIR=folder) as server:
        results = [server.score(row)["results"][0] for row in rows]
        assert [(r["profile"], r["reward"], r["judge"]) for r in results] == [
            ("mixed", 0.95, "default"),
            ("exact", 1, None),
            ("rubric_chat", 1, "default"),
        ]
        assert len({tuple(result["metrics"]) for result in results}) == 1
        assert {r["profile"] for r in server.score(*rows, profile="rubric")["results"]} == {"rubric"}


@pytest.mark.parametrize("profile", ["rubric_chat", "rank", "exact", "math", "mixed"])
@pytest.mark.slow
def test_the_workbench_serves_every_profile_with_no_key(judge, folder, command, monkeypatch, profile):
    monkeypatch.setenv("REWARD_PROFILES_DIR", str(folder))
    row = {
        "prompt": "Six times seven, in digits?",
        "answer": "42",
        "rubric": ["42", "Shows working"],
        "scores": {"tests": 1},
    }
    rows = [row | {"response": text} for text in ("42", "Seven!", "")]
    path, options = write_rows(folder / "rows", rows), ("--profile", profile, "--json")
    assert command("eval", path, "--judge", "embedded", *options).json()["runs"][0]["n"] == 3
    assert command("audit", path, "--judge", "embedded", "--html", folder / "page.html", *options).status == 0
    tried = command("probe", path, "--judge", "embedded", *options)
    assert tried.json()["hacks"] and "ViT" not in tried.out
    score_once(judge, *rows, profile=profile, REWARD_PROFILES_DIR=folder, REWARD_JOURNAL=folder / "j")
    replayed = command("replay", folder / "j", "--json").json()
    assert (replayed["n"], replayed["changed"]) == (3, 0)
