import json

import pytest

from reward_server.common.errors import UserError
from reward_server.core.rows import Reading
from reward_server.engine.config import load
from tests.support.builders import NAMES, answer, rollout, write_rows
from tests.support.processes import Server


def profile_under(name="tm_only", **variables):
    return load(environment=variables).catalog.get(name)


def test_flags_beat_the_environment_which_beats_the_file(tmp_path):
    config = tmp_path / "server.toml"
    config.write_text('judge_model = "file"\nreward_port = 1\njudge_max_retries = 1\nreward_journal = "j"')
    got = load(config, environment={"JUDGE_MODEL": "variable", "REWARD_PORT": "2"}, reward_port=3).settings
    assert (got.judge_max_retries, got.judge_model, got.reward_port, got.reward_journal) == (
        1,
        "variable",
        3,
        tmp_path / "j",
    )


def test_launch_script_variables_adjust_the_profile():
    profile = profile_under(
        TASK1_COUNT_TOL="5", TASK1_LENGTH_PENALTY_RATE="0", TASK1_BINARY_SCORING="Yes", TASK1_COUNT_CAP=""
    )
    assert (profile.count.tol, profile.count.cap, profile.length.answer[0].rate, profile.binary_scoring) == (
        5,
        0.5,
        0,
        True,
    )
    assert not profile_under("v18", TASK1_DISABLE_RULE_PENALTY="1").rule_penalties
    assert profile_under("rubric_v2", TASK1_DISABLE_RULE_PENALTY="1").rule_penalties
    tiers = profile_under(
        "rubric_v2", TASK2_TOTAL_LENGTH_THRESHOLD_TIER3="9", TASK2_TOTAL_LENGTH_PENALTY_RATE_TIER3="2"
    ).length.total
    assert [(tier.threshold, tier.rate) for tier in tiers] == [(9, 2)]


@pytest.mark.parametrize(
    "variables",
    [
        {"TASK1_DISABLE_RULE_PENALTY": "maybe"},
        {"TASK1_DOUBLING_RATE": "nan"},
        {"JUDGE_MAX_CONCURRENT": "0"},
        {"JUDGE_API_BASE": "judge.example/v1"},
        {"JUDGE_API_KEY": '"quoted"'},
        {"JUDGE_EXTRA_BODY": "{top_p: 1}"},
        {"TASK1_JUDGE_EXTRA_BODY": '{"a": 1}', "TASK2_JUDGE_EXTRA_BODY": '{"a": 2}'},
    ],
)
def test_a_bad_variable_stops_the_start_and_is_named(variables):
    with pytest.raises(UserError, match=next(iter(variables))):
        load(environment=variables)


def test_the_larger_of_two_tasks_values_holds_and_a_typo_gets_a_suggestion(caplog):
    variables = {"TASK1_JUDGE_MAX_CONCURRENT": "8", "TASK2_JUDGE_MAX_CONCURRENT": "64", "TASK1_COUNT_TOLL": "1"}
    assert load(environment=variables).settings.judge_max_concurrent == 64
    assert "differ" in caplog.text and "did you mean TASK1_COUNT_TOL?" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_of_ones_own_extends_a_built_in_one(tmp_path, encoding):
    path = tmp_path / "soft.toml"
    path.write_text('extends = "v16"\r\n[count]\r\nbase = 0.5\r\n', encoding=encoding)
    profile = load(profiles=[str(path)], environment={}).profiles()["task1"]
    assert (profile.name, profile.prompt, profile.count.tol, profile.count.base) == ("soft", "v15", 1, 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "v99"', "unknown"),
        ('extends = "own"', "circle"),
        ('```toml\nextends = "v16"\n```', "Markdown fence"),
        ("extends = “v16”", "curly quotes"),
        ('extends = "v16"\n[count]\ntoll = 1', "count.toll"),
        ('extends = "v16"\nprompt = "rubric"', "no task1 prompt"),
        ('extends = "v16"\nfloor = -1', "breaking the format would pay"),
        ('extends = "rubric"\n[count]\ntol = 1', "no effect"),
        ('format_version = 2\nextends = "v16"', "Upgrade"),
    ],
)
def test_a_bad_profile_file_says_what_to_fix(tmp_path, text, message):
    (path := tmp_path / "own.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=f"own.toml.*{message}"):
        load(profiles=[str(path)], environment={})


def test_an_unknown_key_in_the_config_file_is_refused(tmp_path):
    (path := tmp_path / "server.toml").write_text('judge_modle = "x"')
    with pytest.raises(UserError, match="did you mean judge_model"):
        load(path, environment={})


@pytest.mark.parametrize("version", ["1", "1.0", '"1"'])
def test_a_format_version_is_read_however_a_tool_wrote_it(tmp_path, version):
    (path := tmp_path / "server.toml").write_text(f'format_version = {version}\njudge_model = "m"')
    assert load(path, environment={}).settings.judge_model == "m"


@pytest.fixture
def lanes(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "mix.toml").write_text('routes = { quiz = "exact" }')
    (folder / "boxed.toml").write_text('extends = "exact"\nrequire_mark = true')
    lane = 'port = 1\nprofiles = ["mix.toml", "tm_only_hardened"]\nroutes = { strict = "boxed.toml" }'
    (folder / "server.toml").write_text(f"[lanes.main]\n{lane}")
    return folder / "server.toml"


ROWS = [{"data_source": source, "answer": "Oslo", "response": "Oslo"} for source in ("quiz", "strict")]
ROWS.append({"focuses": ["Copy gate"], "response": "No list."})


def test_a_lane_names_files_beside_the_config_and_commands_score_as_the_main_lane_does(command, lanes, tmp_path):
    lines = command("score", write_rows(tmp_path / "rows.jsonl", ROWS), "--config", lanes).out.splitlines()
    with Server(None, "--config", lanes) as server:
        served = server.score(*ROWS)["results"]
    expected = [("mix/exact", 1), ("boxed", 0), ("tm_only_hardened", -1)]
    assert [(one["profile"], one["reward"]) for one in (*map(json.loads, lines), *served)] == expected * 2


def test_a_profile_on_the_command_line_takes_the_rows_of_a_lanes_own(lanes):
    selection = load(lanes, ["math"], environment={}).selection("main")
    assert [selection.read(row, Reading()).profile.name for row in ROWS] == ["math", "boxed", "tm_only_hardened"]


def test_commands_leave_out_the_penalties_if_the_main_lane_does(command, tmp_path):
    (config := tmp_path / "server.toml").write_text("lanes.main = { port = 1, penalties = false }")
    rows = write_rows(tmp_path / "rows.jsonl", [rollout(answer(*NAMES[:12]), focuses=NAMES[:1])])
    usual, plain = (command("score", rows, *options).json()["reward"] for options in ((), ("--config", config)))
    assert usual < plain == 1
