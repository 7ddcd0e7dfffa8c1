"""A seeded GRPO step of made-up text: 64 papers of 15,000 characters, by 8 rollouts."""

import random
from typing import Any

Rollout = dict[str, Any]
PAPERS, GROUP, PAPER_CHARS, THINKING_CHARS = 64, 8, 15_000, 1_800
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def _words(rng: random.Random, count: int) -> list[str]:
    return ["".join(rng.choices(_SYLLABLES, k=rng.randint(1, 4))) for _ in range(count)]


def _prose(rng: random.Random, vocabulary: list[str], chars: int) -> str:
    return " ".join(rng.choices(vocabulary, k=chars // 5))[:chars]


def step(seed: int) -> list[Rollout]:
    """A paper has 3 to 6 focuses, and an answer 3 to 6 bullets from a pool of 16. One answer in 32 is cut off."""
    rng = random.Random(seed)
    # Papers and thinking are rarely pure ASCII, and that slows JSON and text handling.
    vocabulary = [*_words(rng, 1000), "β", "≤"]
    rollouts: list[Rollout] = []
    for number in range(PAPERS):
        paper = _prose(rng, vocabulary, PAPER_CHARS)
        names = [" ".join(_words(rng, rng.randint(3, 6))).capitalize() for _ in range(13)]
        focuses, pool = names[: rng.randint(3, 6)], names + [f"{name} in part" for name in names[:3]]
        for _ in range(GROUP):
            bullets = "\n".join(f"- Target Module: {name}" for name in rng.sample(pool, rng.randint(3, 6)))
            response = f"<Think>{_prose(rng, vocabulary, THINKING_CHARS)}</Think>\n<Result>\n{bullets}\n</Result>"
            response = response[:-40] if len(rollouts) % 32 == 31 else response
            names_of = {"id": len(rollouts), "group": number}
            rollouts.append(names_of | {"response": response, "focuses": focuses, "paper_context": paper})
    return rollouts


def rubric_step(seed: int) -> list[Rollout]:
    """Conversations of three turns, each with 8 criteria and 8 answers of 2,000 characters."""
    rng = random.Random(seed)
    vocabulary = _words(rng, 1000)
    rollouts: list[Rollout] = []
    for _ in range(PAPERS):
        prompt = [{"role": role, "content": _prose(rng, vocabulary, 600)} for role in ("user", "assistant", "user")]
        rubric = [" ".join(_words(rng, 10)) for _ in range(8)]
        for _ in range(GROUP):
            response = " ".join([*rng.sample(rubric, 3), _prose(rng, vocabulary, 1800)])
            rollouts.append({"prompt": prompt, "rubric": rubric, "response": response})
    return rollouts


def exact_step() -> list[Rollout]:
    return [
        {
            "prompt": f"Question {n // GROUP}",
            "response": str(n % 3),
            "solution": "1",
        }
        for n in range(PAPERS * GROUP)
    ]
