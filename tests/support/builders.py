"""Responses, rollouts and files for tests, and scoring under a stated verdict."""

import json
from dataclasses import replace

from reward_server import rewards
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.questions import Verdict
from reward_server.core.rows import Reading
from reward_server.engine import config
from reward_server.profiles.selection import Selection
from reward_server.rewards.ablation.question import Matches

NAMES = [
    *("Sparse attention", "Gated memory", "Curriculum order", "Entropy bonus", "Byte tokeniser", "Graph pooling"),
    *("Noise schedule", "Prototype bank", "Residual scaling", "Shared decoder", "Pseudo labels", "Cyclic padding"),
    *("Frozen stem", "Dual critic", "Soft targets", "Latent prior", "Edge dropout", "Token merging"),
]
A, B, C, D = FOCUSES = NAMES[:4]
SECTIONS = "- Objective: o\n- Baseline Setup: b\n- Variants: v\n- Fixed Protocols & Metrics: f"
CATALOG = config.load(environment={}).catalog
METRICS = tuple(rewards.metric_names())


def answer(*headings, question=None):
    asked = f"\n  - Research Question: {question}" if question else ""
    bullets = "\n".join(f"- Target Module: {heading}{asked}" for heading in headings)
    return f"<Think>Let me see.</Think>\n<Result>\n{bullets}\n</Result>"


def plan(text=""):
    return f"<Think>Let me see.</Think>\n<Proposed_Plan>\n{SECTIONS}\n{text}\n</Proposed_Plan>"


def rollout(response, **fields):
    reference = {} if "rubric" in fields else {"focuses": FOCUSES}
    return {"response": response, "paper_context": "The paper.", **reference, **fields}


def case_of(response, profile="tm_only", **fields):
    profile = CATALOG.get(profile) if isinstance(profile, str) else profile
    return rewards.prepare([Selection(CATALOG, named=profile).read(rollout(response, **fields), Reading())])[0]


def question_of(*arguments, **fields):
    return case_of(*arguments, **fields).questions[0]


def whole(outcome):
    """The result with every metric, as the engine gives it."""
    return replace(outcome.result, metrics=dict.fromkeys(METRICS, 0.0) | outcome.result.metrics)


def graded(response, grades=None, profile="tm_only", step=None, **fields):
    """`grades` are by (focus, heading) for Task 1, where a heading that equals a focus gets 1, or a list for Task 2."""
    case = case_of(response, profile, **fields)
    if case.answer.gate:
        return whole(ungraded(case))
    (question,) = case.questions
    if case.profile.task == "task2":
        return whole(
            results.scored(case, [Verdict.of(map(float, [*grades, *[0] * question.size][: question.size]))], step)
        )
    pairs = [(i, f, n, c.heading) for i, f in enumerate(question.items) for n, c in enumerate(question.candidates)]
    matches = [(i, n, float(g)) for i, f, n, h in pairs if (g := (grades or {}).get((f, h), f == h))]
    return whole(results.scored(case, [Matches(matches).verdict([""] * question.size)], step))


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def statuses(reply):
    return [result["status"] for result in reply["results"]]


NORWAY = {"prompt": "The capital of Norway?", "answer": "Oslo", "scores": {"tests": 0.5}}


def outcomes(results):
    return [(result.status, result.reward) for result in results]
