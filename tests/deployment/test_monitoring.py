"""The shipped rules, dashboard and Alertmanager file, with the real programs."""

import contextlib
import json
import subprocess

import httpx
import pytest
import yaml

from tests.support.builders import NAMES, A, B, answer, plan, rollout
from tests.support.fake_judge import OUT_OF_FUNDS
from tests.support.processes import ROOT, Process, Server, free_port, program, until

pytestmark = pytest.mark.slow

DOCKER = ROOT / "docker"


@contextlib.contextmanager
def alertmanager(folder, judge):
    config = yaml.safe_load((DOCKER / "alertmanager.yml").read_text())
    config["receivers"][0]["webhook_configs"][0]["url"] = f"{judge.url}/hook"
    (path := folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    port, binary = free_port(), program("alertmanager", "prometheus-alertmanager")
    options = [f"--config.file={path}", f"--storage.path={folder}", f"--web.listen-address=127.0.0.1:{port}"]
    with Process([binary, *options, "--cluster.listen-address="], port) as process:
        yield process


@contextlib.contextmanager
def prometheus(folder, server, manager):
    config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(DOCKER / "prometheus" / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{manager.port}"]}]
    del config["scrape_configs"][0]["dns_sd_configs"]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    (path := folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    options = [f"--config.file={path}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address=127.0.0.1:{port}"]
    with Process([program("prometheus"), *options], port) as process:
        yield process


def delivered(judge):
    return {alert["labels"]["alertname"] for notice in judge.alerts for alert in notice.get("alerts", ())}


def test_the_rules_pass_their_unit_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "rules_test.yml"]):
        done = subprocess.run(
            [program("promtool"), *arguments], cwd=DOCKER / "prometheus", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_dashboard_query_has_data_and_a_402_reaches_the_webhook_both_ways(judge, tmp_path):
    panels = json.loads((DOCKER / "grafana/dashboard.json").read_text())["panels"]
    empty = [
        target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel.get("targets", ())
    ]
    assert len(empty) > 20
    strong = f'api_base = "{judge.url}/v1"\nmodel = "strong"\napi_key_env = "JUDGE_API_KEY"\nprice_input = 1'
    settings = "reward_budget = 1000\njudge_price_input = 1\nsecond_opinion = { judge = 'strong', share = 1 }"
    (config := tmp_path / "server.toml").write_text(f"{settings}\n[judges.strong]\n{strong}")
    with (
        alertmanager(tmp_path, judge) as manager,
        Server(
            judge, "--config", config, JUDGE_BALANCE_URL=f"{judge.url}/balance", REWARD_ALERTMANAGER_URL=manager.url
        ) as server,
        prometheus(tmp_path, server, manager) as monitor,
        httpx.Client(base_url=monitor.url, trust_env=False) as http,
    ):

        def has_data(query):
            reply = http.get("/api/v1/query", params={"query": query})
            return reply.is_success and any(row["value"][1] != "NaN" for row in reply.json()["data"]["result"])

        def all_have_data():
            responses = answer(A, B), answer(*NAMES, "Overall", A), "no tags"
            paper = {"paper_context": f"Paper {len(judge.calls)}", "data_source": "papers"}
            server.score(*(rollout(text, **paper) for text in responses), rollout(plan(), rubric=["c"], **paper))
            empty[:] = [query for query in empty if not has_data(query)]
            return not empty

        with contextlib.suppress(AssertionError):
            until(all_have_data, seconds=60)
        assert not empty and not delivered(judge) - {"RewardServerDown"}

        judge.script = lambda call: OUT_OF_FUNDS
        server.score(rollout(answer(A, "New")))
        until(lambda: {"JudgeOutOfFunds", "judge_out_of_funds"} <= delivered(judge), seconds=60)
