"""The ablation tasks: naming the ablations of a paper (Task 1), and planning one of them (Task 2).

They are the default, so the rest of the server knows this package as `rewards.default_tasks`, and uses only `__all__`.
"""

from dataclasses import replace

from reward_server.core.blocks import GATE_REASONS
from reward_server.core.kind import OK, Default, Kind
from reward_server.rewards.ablation.bullets import ListProfile
from reward_server.rewards.ablation.lists import NO_BULLET_PAIR, SINGLE_PAIR, Lists
from reward_server.rewards.ablation.plans import PlanProfile, Plans, chat_profile_for, claims_rubric
from reward_server.rewards.ablation.references import in_own_names, stated_focuses
from reward_server.rewards.ablation.samples import made_up_rows
from reward_server.rewards.ablation.supervised import canonicalize, drop_questions
from reward_server.rewards.ablation.tools import ListTools, PlanTools
from reward_server.rewards.ablation.variables import ALIASES, PREFIXES, SCRIPT_PORTS, VARIABLES, Overrides
from reward_server.rewards.rubric import RUBRIC

__all__ = [
    "ALIASES", "FIRST_PROFILE", "KINDS", "PREFIXES", "SCRIPT_PORTS", "VARIABLES",
    "Overrides", "canonicalize", "drop_questions", "in_own_names", "made_up_rows",
]  # fmt: skip

FIRST_PROFILE = "tm_only"
KINDS = (
    Kind(
        "task1",
        "lists",
        Lists(),
        ListProfile,
        ListTools(),
        prompt_keys={
            "bullets": {"heading": {"with_questions": False}, "heading and question": {"with_questions": True}},
            "specificity": {"": {}, "no": {}, "yes": {"with_specificity": True}},
        },
        default=Default(FIRST_PROFILE, "focuses", lambda row: 0 if stated_focuses(row) is None else 2),
        score_name="candidate_score",
        penalties=("count_penalty", "doubling_penalty", "rq_verbosity_penalty"),
        counts=("n_pairs", "n_gt", "n_doubles"),
        formats=(OK, SINGLE_PAIR, NO_BULLET_PAIR, *GATE_REASONS),
    ),
    replace(
        RUBRIC,
        name="task2",
        title="plans",
        reward=Plans(),
        profile_type=PlanProfile,
        tools=PlanTools(),
        default=Default("rubric_v2", "rubric", claims_rubric, chat_profile_for),
        penalties=("format_penalty",),
    ),
)
