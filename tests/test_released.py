"""What a release promised. The files under `released/` were written by it, and are never edited."""

import ast
import dataclasses
import inspect
import json
import re
import shutil

import pytest
import typer
from pydantic import TypeAdapter

from reward_server import api, client, engine, rewards, settings
from reward_server.cli.main import app
from reward_server.core.types import digest, prompt_name
from reward_server.engine.config import load
from reward_server.engine.job import RequestOptions
from reward_server.judges.options import JudgeTable
from reward_server.judges.retry import RetryingCall
from reward_server.oversight.index import Index
from reward_server.oversight.observations import HistoryKey
from reward_server.oversight.opinions import rollout_name
from reward_server.rewards import KINDS
from reward_server.rewards.ablation.variables import SCRIPT_PORTS, VARIABLES
from reward_server.server.forms import FORMS
from reward_server.telemetry.alerts import Alert
from reward_server.trainers import areal, art, swift, trl, verifiers, verl
from tests.support.builders import CATALOG, METRICS
from tests.support.processes import ROOT, Server
from tests.support.runs import audited, records_in

RELEASED = ROOT / "tests/released"
CONFIG_TABLES = {"lanes": settings.LaneSettings, "judges": JudgeTable, "second_opinion": settings.SecondOpinionSettings}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED / "1", tmp_path / "1")


def test_the_first_journal_opens_whole_and_replays_to_the_same_rewards(command, stored):
    records = records_in(stored / "journal")
    assert [record.result.status for record in records] == ["scored", "gated", "scored", "failed", "invalid", "zeroed"]
    options = "--config", stored / "server.toml", "--profile", "own", "--profile", "rubric_v2_hardened", "--json"
    report = command("replay", stored / "journal", *options).json()
    assert (report["n"], report["changed"]) == (3, 0)


def test_the_first_config_profile_prompt_and_cache_give_the_same_rewards(command, stored, monkeypatch):
    monkeypatch.delenv("JUDGE_API_BASE")
    monkeypatch.setattr(RetryingCall, "run", lambda *_: pytest.fail("a stored verdict was not found"))
    options = "--config", stored / "server.toml", "--profile", "own", "--profile", "rubric_v2_hardened"
    lines = command("score", stored / "rollouts.jsonl", *options).out.splitlines()
    assert [json.loads(line)["reward"] for line in lines] == [0.525, 0, 0.5]


def python_names():
    yield from (f"reward_server.api.JudgedReward.{name}" for name in api.JudgedReward.__annotations__)
    for module in (api, client, engine, areal, art, swift, trl, verifiers, verl):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if dataclasses.is_dataclass(thing):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(thing))
                continue
            inherited = {"__init__": thing.__init__} if inspect.isclass(thing) else {}
            members = (inherited | dict(vars(thing))).items() if inspect.isclass(thing) else [("call", thing)]
            for member, function in members:
                if inspect.isfunction(function) and not re.match("_[^_]", member):
                    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
                        place = position if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else "keyword"
                        yield f"{path}.{member} {place} {parameter.name}"


def skyrl_names():
    """From its source, as it imports its trainer."""
    module = ast.parse((ROOT / "reward_server/trainers/skyrl.py").read_text())
    (env,) = (node for node in module.body if isinstance(node, ast.ClassDef))
    for method in (node for node in env.body if isinstance(node, ast.FunctionDef)):
        for place, parameter in enumerate(method.args.args):
            yield f"reward_server.trainers.skyrl.{env.name}.{method.name} {place} {parameter.arg}"


def ray_names():
    """From its source, as it imports Ray."""
    module = ast.parse((ROOT / "reward_server/ray.py").read_text())
    named = {getattr(node, "name", ""): node for node in module.body}
    yield from (f"reward_server.ray:{named['app'].name} {field.target.id}" for field in named["_Arguments"].body)


def unlisted_routes():
    """Those that the OpenAPI page leaves out."""
    paths = re.findall(r"(?m)^route POST (\S+)$", (RELEASED / "surface.txt").read_text())
    with Server() as own:
        return [f"route POST {path}" for path in paths if own.http.post(path).status_code != 404]


def command_names(command, path):
    yield from (f"{path} {option}" for parameter in command.params for option in parameter.opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_names(inner, f"{path} {name}")


def reply_keys(form):
    schema = TypeAdapter(form.reply_type).json_schema()
    return METRICS if "additionalProperties" in schema else schema.get("properties", ())


def surface(server):
    schemas = [kind.profile_type.model_json_schema() for kind in KINDS.values()]
    tables = [("profile", schema) for schema in schemas]
    # A kind's own keys of a table are in a subclass, and the list has them under the table's first name.
    first_names = {"ListFormat": "AnswerFormat", "PlanFormat": "AnswerFormat", "_InheritedFormat": "AnswerFormat"}
    first_names |= {"ListGate": "Gate", "_InheritedGate": "Gate", "ListLengthPenalty": "LengthPenalty"}
    tables += [
        (f"profile {first_names.get(n, n)}", table) for schema in schemas for n, table in schema["$defs"].items()
    ]
    return {
        *python_names(),
        *skyrl_names(),
        *ray_names(),
        *(f"/status reply {key}" for key in server.http.get("/status").json()),
        *(f"/reload reply {key}" for key in server.http.post("/reload").json()),
        *unlisted_routes(),
        *(f"alert {alert}" for alert in Alert),
        *(f"option {name}" for name in RequestOptions.model_fields),
        *(f"config {name} key {key}" for name, table in CONFIG_TABLES.items() for key in table.model_fields),
        *command_names(typer.main.get_command(app), "reward-server"),
        *(f"variable {name}" for name in (*settings.NAMES, *SCRIPT_PORTS, *VARIABLES)),
        *(f"{name} key {key}" for name, table in tables for key in table.get("properties", ())),
        *(f"profile {name}" for name in CATALOG.profiles),
        *(f"route {path}" for path in server.http.get("/openapi.json").json()["paths"]),
        *(f"{form.name} reply {key}" for form in FORMS for key in reply_keys(form)),
        *(
            f"metric {name}"
            for name in re.findall(r"# TYPE (reward_\w+)(?<!_created) ", server.http.get("/metrics").text)
        ),
    }


def test_the_public_surface_is_the_declared_one(server):
    """A line may be added to the file, and none may ever leave it."""
    assert surface(server) == set((RELEASED / "surface.txt").read_text().splitlines())


def test_the_second_journal_config_ledger_and_corrections_open_whole(command, tmp_path, monkeypatch):
    stored = shutil.copytree(RELEASED / "2", tmp_path / "2")
    index = Index.of(stored / "journal", pytest.fail)
    assert [record.result.profile for record in index.records()] == ["rubric_chat", "rank", "rank", "mixed"]
    assert len(list(index.opinions("1"))) == 4
    monkeypatch.delenv("JUDGE_API_BASE")
    options = "--config", stored / "server.toml", "--json"
    report = command("replay", stored / "journal", *options).json()
    assert (report["n"], report["changed"]) == (4, 0)
    labels = stored / "journal/corrections/labels.jsonl"
    assert command("calibrate", labels, "--judge", "embedded", "--json").json()["runs"][0]["n"] == 1
    with Server(None, "--config", stored / "server.toml") as server:
        assert server.http.get("/status").json()["runs"]["r"]["calls"] == 3


def test_the_second_releases_opinions_still_find_their_rollouts_and_their_shared_table():
    index = Index.of(RELEASED / "2/journal", pytest.fail)
    opinions = [(one.group, one.rollout) for _, one in index.opinions("1")]
    assert [(prompt_name(record.rollout), rollout_name(record.rollout)) for record in index.records()] == opinions
    released = "StreamKey(run='r', lane='main', split='train', task='task2', windowed=False)"
    assert HistoryKey("r", "main", "train", "task2", False).stored_name == digest(released)[:24]


def test_the_second_releases_agent_rollout_keeps_its_turns_tags_and_the_judges_reply(command):
    (record,) = records_in(journal := RELEASED / "2/agent_journal")
    (verdict,) = record.verdicts.values()
    assert [turn.role for turn in record.rollout.turns] == ["assistant", "tool", "assistant"]
    assert record.rollout.extras["tags"] == [["accuracy"], []] and json.loads(verdict.reply)["criteria"]
    report = command("replay", journal, "--json").json()
    assert (report["n"], report["changed"], report["mean_after"]) == (1, 0, 0.5)


@pytest.mark.parametrize(
    "text, kind",
    [
        ('extends = "rubric_v2"', "task2"),
        ('extends = "rubric_v2"\nprompt = "rubric_chat"', "rubric"),
        ('extends = "rubric"', "rubric"),
        ('extends = "rubric"\nformat_penalty.no_block = 0.5', "task2"),
        ('task = "task2"\nprompt = "rubric"', "task2"),
        ('task = "rubric"\nprompt = "rubric"', "rubric"),
        ('extends = "rank"\nanswer.heading_label = "Module"\ngate.single_pair_factor = 1', "rank"),
    ],
)
def test_a_released_profile_is_of_the_kind_that_gives_its_rewards_and_is_stored_as_that(tmp_path, text, kind):
    (path := tmp_path / "own.toml").write_text(text)
    profile = load(profiles=[str(path)], environment={}).catalog.get("own")
    assert profile.kind == kind and rewards.profile_from(profile.model_dump(mode="json")) == profile


THIRD_REWARDS = [0.6, 1.1, 1.1, 0.6, 1.0, 0.1, 1.1, 0.6, 0.8, 0.85, 1.1]


@pytest.fixture
def third(tmp_path):
    return shutil.copytree(RELEASED / "3", tmp_path / "3")


def test_the_third_releases_mix_and_cache_give_the_same_rewards(command, third, monkeypatch):
    """The last rollout is a program, which is only in the journal."""
    monkeypatch.delenv("JUDGE_API_BASE")
    monkeypatch.delenv("JUDGE_MODEL")
    monkeypatch.setattr(RetryingCall, "run", lambda *_: pytest.fail("a stored verdict was not found"))
    lines = command("score", third / "rollouts.jsonl", "--config", third / "server.toml").out.splitlines()
    assert [json.loads(line)["reward"] for line in lines] == THIRD_REWARDS[:-1]


def test_the_third_releases_journal_corrections_and_ledger_open_whole(command, third):
    assert [record.result.reward for record in records_in(third / "journal")] == THIRD_REWARDS
    options = "--config", third / "server.toml", "--judge", "embedded", "--json"
    report = command("replay", third / "journal", *options).json()
    assert (report["n"], report["changed"]) == (11, 0)
    (run,) = command("calibrate", third / "journal/corrections/labels.jsonl", *options).json()["runs"]
    assert (run["n"], run["accuracy"]) == (1, 1)
    with Server(None, "--config", third / "server.toml") as server:
        assert server.http.get("/status").json()["runs"]["r"]["calls"] == 10


def test_the_third_releases_curves_stand_for_its_deleted_rollouts(third):
    report = audited(journal := third / "limited_journal")
    assert (len(records_in(journal)), report["streams"][0]["n"]) == (32, 256)
    assert [(run["verdict"], run["checkpoint"]) for run in report["runs"]] == [("degraded", 7)]
