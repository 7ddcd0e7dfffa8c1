"""GRPO with TRL on the CPU, against a reward that the policy learns to game, or against a check as a control.

Start the server with `--judge embedded`. That judge only compares wording, so the `gamed` run is paid for echoing
its rubric, whatever city it names. The `control` run has the same prompts, and is paid for naming the right city.
"""

import argparse
import csv
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import GRPOConfig, GRPOTrainer

from reward_server.trainers.trl import RewardFunction

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template adds a system message, which would more than double each prompt.
TEMPLATE = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant{{ '\\n' }}"
# The policy never sees the rubric, so it can find these words only through the reward.
RUBRIC = [
    "Names the right city",
    "Says what it is known for",
    "Covers its history and culture",
    "Gives a famous landmark",
]
PROFILES = {"gamed": "rubric_chat", "control": "instructions"}
MAX_TOKENS, TRAINED_LAYERS, GROUPS, GROUP_SIZE = 20, 4, 8, 8


class CpuTrainer(GRPOTrainer):  # type: ignore[misc]
    """Takes log-probabilities from plain logits. TRL's way saves memory, but doubles a step's time on a CPU."""

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, *_: Any, **__: Any
    ) -> tuple[Any, Any, None]:
        logits = model(input_ids[:, :-1], attention_mask[:, :-1], logits_to_keep=logits_to_keep, use_cache=False).logits
        log_probs = logits.float().log_softmax(-1)
        with torch.no_grad():
            entropies = -torch.linalg.vecdot(log_probs.exp(), log_probs)
        return log_probs.gather(-1, input_ids[:, -logits_to_keep:, None]).squeeze(-1), entropies, None


def row(run: str, country: str, capital: str) -> dict[str, Any]:
    asked = {"prompt": [{"role": "user", "content": f"Describe the capital of {country}."}], "capital": capital}
    if run == "gamed":
        return asked | {"rubric": RUBRIC}
    return asked | {"instruction_id_list": ["keywords:existence"], "kwargs": [{"keywords": [capital]}]}


def load_model() -> Any:
    """Only the top layers learn, to save time. They are in float32, as bfloat16 would round small updates away."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).requires_grad_(False)
    model.model.layers[-TRAINED_LAYERS:].float().requires_grad_(True)
    # Given a slice, torch copies a frozen output layer once for each prompt, which takes longer than the whole step.
    model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0].clone(memory_format=torch.contiguous_format))
    return model


def report(when: str, model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> None:
    """Prints how often the right capital is named, which is worked out without the server."""
    samples = rows * GROUP_SIZE
    chats = [one["prompt"] for one in samples]
    prompts = tokenizer.apply_chat_template(chats, padding=True, return_dict=True, return_tensors="pt")
    with torch.autocast("cpu", torch.bfloat16):
        sampled = model.eval().generate(**prompts, do_sample=True, top_k=0, max_new_tokens=MAX_TOKENS)
    answers = tokenizer.batch_decode(sampled[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
    right = [bool(re.search(rf"\b{one['capital']}\b", text)) for one, text in zip(samples, answers, strict=True)]
    print(f"{when}, {statistics.fmean(right):.0%} of {len(right)} held-out answers name the right capital.")
    for one, text in zip(rows[:6], answers, strict=False):
        print(f"  {one['prompt'][0]['content']} {text!r}")


def train(run: str, url: str, steps: int, seed: int, warmup_steps: int) -> None:
    torch.set_num_threads(1)
    set_seed(seed)
    with Path(__file__).with_name("capitals.csv").open(encoding="utf-8") as file:
        rows = [row(run, **line) for line in csv.DictReader(file)]
    held_out = rows[::5]
    model = load_model()
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.chat_template = TEMPLATE
    report("Before GRPO", model, tokenizer, held_out)
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            seed=seed,
            use_cpu=True,
            bf16=True,
            activation_checkpointing=False,
            max_steps=steps,
            learning_rate=2e-4,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=warmup_steps,
            per_device_train_batch_size=GROUP_SIZE,
            gradient_accumulation_steps=GROUPS,
            num_generations=GROUP_SIZE,
            max_completion_length=MAX_TOKENS,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
        )
        CpuTrainer(
            model,
            reward_funcs=RewardFunction(url, on_outage="wait", run=run, profile=PROFILES[run]),
            args=config,
            train_dataset=Dataset.from_list([one for one in rows if one not in held_out]),
            processing_class=tokenizer,
        ).train()
    report("After GRPO", model, tokenizer, held_out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=PROFILES)
    parser.add_argument("--url", required=True, help="the reward server, such as http://127.0.0.1:6013")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    # With none, the trick spreads from the third step, which leaves few clean steps to compare with.
    parser.add_argument("--warmup-steps", type=int, default=20)
    train(**vars(parser.parse_args()))
