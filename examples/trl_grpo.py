"""GRPO with TRL on the CPU, against a running reward server.

A tiny model first learns the answer format from lists drawn at random. Only the reward can then teach it that the
papers' own components are worth naming and that generic settings are not.
"""

import argparse
import random
import statistics
import tempfile
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import GRPOConfig, GRPOTrainer

from reward_server.client import RewardClient
from reward_server.trainers.trl import RewardFunction

MODEL = "distilbert/distilgpt2"
COMPONENTS = ["Copy gate", "Expert router"]
GENERIC = ["Random seed", "Batch order", "Disk speed", "Font size"]
MAX_TOKENS = 32


def papers(count: int, rng: random.Random) -> list[dict[str, Any]]:
    texts = [f"Paper {rng.randrange(1000)} adds a gate and a router." for _ in range(count)]
    return [{"prompt": f"{text}\n", "paper_context": text, "focuses": COMPONENTS} for text in texts]


def warm_up(model: Any, tokenizer: Any, rng: random.Random, steps: int = 24) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
    for _ in range(steps):
        texts = []
        for row in papers(8, rng):
            bullets = "".join(f"- Target Module: {name}\n" for name in rng.sample(COMPONENTS + GENERIC, 2))
            texts.append(f"{row['prompt']}<Result>\n{bullets}</Result>{tokenizer.eos_token}")
        batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def mean_reward(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> float:
    prompts = tokenizer([row["prompt"] for row in rows], padding=True, return_tensors="pt")
    sampled = model.eval().generate(**prompts, do_sample=True, max_new_tokens=MAX_TOKENS)
    responses = tokenizer.batch_decode(sampled[:, prompts.input_ids.shape[1] :])
    rollouts = [row | {"response": response, "split": "val"} for row, response in zip(rows, responses, strict=True)]
    with RewardClient(on_outage="wait") as client:
        return statistics.fmean(client.score(rollouts, run="trl-example").rewards)


def train(steps: int, callbacks: list[Any] | None = None) -> tuple[float, float]:
    """The mean reward of 64 samples, before and after GRPO."""
    set_seed(0)
    rng = random.Random(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    warm_up(model, tokenizer, rng)
    held_out = papers(64, rng)
    before = mean_reward(model, tokenizer, held_out)
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            max_steps=steps,
            learning_rate=3e-5,
            per_device_train_batch_size=16,
            num_generations=8,
            max_completion_length=MAX_TOKENS,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            model,
            reward_funcs=RewardFunction(on_outage="wait", run="trl-example"),
            args=config,
            train_dataset=Dataset.from_list(papers(256, rng)),
            processing_class=tokenizer,
            callbacks=callbacks,
        ).train()
    return before, mean_reward(model, tokenizer, held_out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15)
    print("Mean reward: {:.3f} before GRPO, {:.3f} after.".format(*train(parser.parse_args().steps)))
