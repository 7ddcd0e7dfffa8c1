import asyncio
import json
from types import SimpleNamespace

import pytest
from openrlhf.utils.agent import SingleTurnAgentExecutor
from transformers import AutoTokenizer

from tests.support.builders import FOCUSES, A, B, C, answer


@pytest.mark.parametrize("max_length", [4096, 150], ids=["whole prompt", "prompt cut from the left"])
def test_its_executor_gets_the_reward_of_the_response_and_not_of_the_sample(server, max_length):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    request = f"{'A long paper. ' * 50}Answer like this:\n{answer(A, B, C)}"
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": request}], tokenize=False, add_generation_prompt=True
    )

    async def reward_for(response):
        async def generate(*_, **__):
            ids = tokenizer.encode(response + tokenizer.eos_token, add_special_tokens=False)
            return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, finish_reason="stop", logprobs=None)])

        executor = SingleTurnAgentExecutor(f"{server.url}/reward")
        sampling, label = SimpleNamespace(max_tokens=64, logprobs=None), json.dumps({"focuses": FOCUSES})
        return await executor.execute(
            prompt, label, sampling, max_length, tokenizer, SimpleNamespace(generate=generate)
        )

    good, empty = asyncio.run(reward_for(answer(A, B))), asyncio.run(reward_for("I do not know."))
    assert (good["reward"], good["extra_logs"]["n_pairs"]) == ([0.5], [2.0])
    assert (empty["reward"], empty["extra_logs"]["gated"]) == ([0.0], [1.0])
