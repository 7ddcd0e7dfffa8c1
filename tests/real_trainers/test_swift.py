import re
from types import SimpleNamespace

import pytest
from swift.dataset import load_dataset
from swift.rl_core.data import GRPOSample
from swift.rl_core.grpo_algorithm import compute_rewards_per_func
from swift.rlhf_trainers.utils import resolve_reward_funcs
from swift.utils import import_external_file

from tests.support.builders import write_rows
from tests.support.processes import ROOT, Server


@pytest.fixture
def reward_of(judge, tmp_path, monkeypatch):
    """Through its own loaders of plugins and data, with the plugin as the docs give it."""
    docs = (ROOT / "docs/reference/trainers.md").read_text()
    (plugin := tmp_path / "plugin.py").write_text(re.search(r"(?s)from swift\.rewards.*?(?=```)", docs)[0])
    import_external_file(str(plugin))

    def reward(row, *turns):
        (loaded,), _ = load_dataset([str(write_rows(tmp_path / "rows.jsonl", [row]))], remove_unused_columns=False)
        sample = GRPOSample.from_row(loaded)
        sample.messages = [message for message in sample.messages if message["role"] != "assistant"] + list(turns)
        sample.response_token_ids = [[1] for turn in turns if turn["role"] == "assistant"]
        functions, _ = resolve_reward_funcs(["reward_server"], SimpleNamespace())
        return compute_rewards_per_func([sample], functions, None, "cpu", SimpleNamespace(global_step=1)).item()

    with Server(judge) as server:
        monkeypatch.setenv("REWARD_SERVER_URL", server.url)
        reward.url = server.url
        yield reward


def said(text):
    return {"role": "assistant", "content": text}


def test_a_rubric_row_is_graded_on_every_turn_of_the_policy(reward_of):
    row = {"prompt": "Why rest?", "rubric": ["sleep", "water"]}
    assert reward_of(row, said("sleep")) == 0.5
    assert reward_of(row, said("water"), {"role": "tool", "content": "ok"}, said("sleep")) == 1


def test_the_right_answer_survives_its_loader_as_solution(reward_of, monkeypatch):
    monkeypatch.setenv("REWARD_SERVER_URL", f"{reward_of.url}?profile=exact")
    assert reward_of({"question": "6 x 7?", "solution": "42"}, said("42")) == 1
