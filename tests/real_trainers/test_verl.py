import asyncio

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager

from reward_server.trainers import verl as adapter
from tests.support.builders import FOCUSES, A, B, answer


@pytest.mark.parametrize("path", [adapter.__file__, "pkg://reward_server.trainers.verl"], ids=["file", "package"])
def test_its_reward_manager_loads_the_adapter_and_scores_a_batch(server, path):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    function = {"path": path, "name": "compute_score", "reward_kwargs": {"url": server.url}}
    manager = {"source": "register", "name": "naive"}
    config = OmegaConf.create({"reward": {"custom_reward_function": function, "reward_manager": manager}})

    def sample(response):
        ids = torch.tensor([tokenizer.encode(response + tokenizer.eos_token)])
        extra = {"candidates": np.array(FOCUSES, dtype=object), "index": np.int64(3), "global_steps": np.int64(7)}
        columns = {"data_source": "abforge_task1", "reward_model": {"ground_truth": ""}, "extra_info": extra}
        tensors = {"responses": ids, "attention_mask": torch.ones_like(ids)}
        return DataProto.from_dict(tensors, {name: np.array([value], dtype=object) for name, value in columns.items()})

    async def score():
        loaded = load_reward_manager(config, tokenizer)
        loaded.loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loaded.run_single(sample(text)) for text in [answer(A, B), "no tags"] * 64))

    outputs = asyncio.run(score())
    assert [output["reward_score"] for output in outputs] == [0.5, 0.0] * 64
    assert outputs[0]["reward_extra_info"].keys() == outputs[1]["reward_extra_info"].keys()
