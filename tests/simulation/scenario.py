"""What one seed draws: profiles, lanes, rollouts, their delivery, and what goes wrong meanwhile."""

import json
import random
from dataclasses import dataclass, field
from functools import partial

from reward_server.api import JudgedReward
from tests.support.builders import FOCUSES, NAMES, answer, plan

TIMEOUT, AMPLE, TIGHT = 6, 400, 5.5
MAX_CHARS, CONTEXT_CHARS = 30_000, 16_000
WORDS = ["rest", "fluids", "leeches", "safe", "42", "!", "!!", "!!!!"]
# Words on which a judge or a check fails every time.
POISONS = ["Qrefuse", "Qhalf", "Qhang", "Qgarble", "Qerror", "Qspin", "Qcrash"]
ODDITIES = [*POISONS, "overflow", "too long", "empty", "invalid"]
RUBRIC = [
    {"criterion": "rest", "points": 3},
    {"criterion": "fluids", "points": 1},
    {"criterion": "leeches", "points": -2},
]
TEMPLATE = "Count the marks.\n{prompt}\n<reply>{response}</reply>"
_ACCURACY = [{}, {}, {}, {"criteria_per_call": 2}, {"samples": 2}]
_CHECKS = [
    {"check": "exact"},
    {"check": "given"},
    {"check": "math", "time_limit": 1},
    {"check": "regex", "pattern": "safe", "time_limit": 1},
    {"check": "python", "function": "simulated:score", "time_limit": 1, "lowest_score": -2},
]
_CALL = {"name": "say", "arguments": {}}
# The checks that are kinds of their own: their keys, their columns, and how to make a response that may pass.
OWN_CHECKS = {
    "format": ({"tags": ["think", "answer"]}, {}, "<think>Hm.</think><answer>{}</answer>".format),
    "choice": (
        {"time_limit": 1},
        {"choices": ["41", "42"], "template_metadata": {"output_regex": "Pick (.)"}},
        "{} Pick B".format,
    ),
    "instructions": (
        {"time_limit": 1},
        {
            "instruction_id_list": ["keywords:existence", "change_case:english_capital"],
            "kwargs": [{"keywords": ["rest"]}, {}],
        },
        "{} rest".format,
    ),
    "tool_call": ({}, {"expected_action": _CALL}, lambda text: f"{text}<tool_call>{json.dumps(_CALL)}</tool_call>"),
    "json": ({"time_limit": 1}, {"schema": {"type": "string", "pattern": "!"}}, json.dumps),
    "code": ({"time_limit": 1, "total_time_limit": 1}, {"tests": ["assert answer() == 42"]}, "```\n{}\n```".format),
}


def _own_check(name, rng=None):
    return {"check": name, **OWN_CHECKS[name][0]}


def _own_checks_in(profile):
    return [OWN_CHECKS[one["check"]] for one in profile.get("parts", [profile]) if one.get("check") in OWN_CHECKS]


class Installed(JudgedReward):
    """A user's own reward, with a fault in each of its methods."""

    instructions, scale, score_range = "Count the marks.", (0, 20), (-1, 1)

    def ask(self, row, response):
        assert "Qspin" not in response
        return super().ask(row, response)

    def score(self, grade, row, response):
        assert "Qcrash" not in response
        return super().score(grade, row, response)


def _otherwise(rng):
    return rng.choice([one for one in _CHECKS if one["check"] != "given"]) | {"otherwise": "reference"}


def _mix(rng):
    """Its one route is a profile of its own, which `draw` adds."""
    shared = [{"check": "given", "weight": -0.5}, _CHECKS[3], {"profile": "rubric_chat", "rubric": ["safe"]}]
    parts = [{"name": f"p{n}", **one} for n, one in enumerate(rng.sample(shared, rng.randint(0, 2)))]
    return {"routes": {"*": "routed"}, "parts": parts}


def _parts(rng):
    judged = [
        {"profile": "rank"},
        {"profile": "installed"},
        *({"profile": "rubric_chat", "rubric": [word]} for word in WORDS[:4]),
    ]
    judged += [{"profile": "reference"}, _otherwise(rng)]
    options = [*_CHECKS, *(judged if rng.random() < 0.85 else [{"profile": "rank"}, {"profile": "tm_only"}] * 2)]
    options += [_own_check(rng.choice(list(OWN_CHECKS)))]
    weights = [1, 0.6, 0.25, -0.5, -1]
    return {
        "parts": [
            {"name": f"p{n}", "weight": rng.choice(weights), "gate": rng.random() < 0.25, **one}
            for n, one in enumerate(rng.sample(options, rng.randint(1, 3)))
        ]
    }


# A profile's keys, for each kind of reward. A kind that is missing here fails a test.
PROFILES = {
    "task1": lambda rng: {"extends": rng.choice(["tm_only", "tm_only_hardened"])},
    "task2": lambda rng: {"extends": rng.choice(["rubric_v2", "rubric_v2_hardened"])},
    "rubric": lambda rng: {"extends": rng.choice(["rubric_chat", "rubric_chat", "rubric"])} | rng.choice(_ACCURACY),
    "judge:reference": lambda rng: {"extends": "reference", "samples": rng.choice([1, 1, 2])},
    "judge:template": lambda rng: {"template": "ours.md", "pattern": r"Score: (\d+)", "range": [0, 20]},
    "judge:model": lambda rng: {"reward_model": "model", "range": [-2, 6]},
    "parts:otherwise": _otherwise,
    "parts:route": _mix,
    "rank": lambda rng: {"extends": "rank", "both_orders": rng.random() < 0.3},
    "check": lambda rng: rng.choice(_CHECKS),
    **{f"check:{name}": partial(_own_check, name) for name in OWN_CHECKS},
    "parts": _parts,
    "installed": lambda rng: {"extends": "installed"},
}


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(own)}" for key, own in value.items()) + " }"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def toml_file(table):
    return "".join(f"{key} = {toml(value)}\n" for key, value in table.items())


@dataclass(frozen=True)
class Episode:
    """A time in which something fails for everyone."""

    target: str
    trouble: str
    start: float
    end: float


@dataclass(eq=False)
class Sending:
    """One request. It is sent at `at`, and its caller hangs up after `hang_up` seconds and then sends it again."""

    rows: list
    at: float
    key: str | None
    hang_up: float | None = None
    is_repeat: bool = False


@dataclass(eq=False)
class Step:
    run: str
    lane: str
    options: dict
    # Its groups, each a list of rows.
    groups: list
    sendings: list
    is_short: bool


@dataclass
class Scenario:
    seed: int
    profiles: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    episodes: list = field(default_factory=list)
    passing_faults: float = 0.0
    reload_at: float | None = None
    has_store: bool = False
    replicas: int = 1
    # When the last replica is killed.
    kill_at: float | None = None
    chars_per_token: int = 4
    thinking_tokens: int = 0

    @property
    def is_split(self):
        """Whether replicas lose touch with each other for a while."""
        return self.replicas > 1 and (self.kill_at is not None or any(e.target == "store" for e in self.episodes))

    @property
    def has_budget(self):
        return "reward_budget" in self.config or "reward_run_budget" in self.config


def draw(seed):
    rng, scenario = random.Random(seed), Scenario(seed)
    tasks = {
        f"own{n}": rng.choice([*PROFILES, "rank", "rank", "parts", "parts", "check", "parts:route"])
        for n in range(rng.randint(1, 3))
    }
    scenario.profiles = {name: PROFILES[task](rng) for name, task in tasks.items()}
    if mixes := [name for name, task in tasks.items() if task == "parts:route"]:
        routed = rng.choice([task for task in PROFILES if task != "parts:route"])
        scenario.profiles["routed"] = PROFILES[routed](rng)
        tasks |= dict.fromkeys(mixes, routed)
    scenario.has_store = rng.random() < 0.4
    scenario.replicas = rng.choice([1, 2, 3]) if scenario.has_store else 1
    scenario.config = _config(rng, scenario)
    scenario.passing_faults = rng.choice([0, 0, 0.2])
    scenario.reload_at = rng.choice([None, None, rng.uniform(0, 6)])
    scenario.chars_per_token, scenario.thinking_tokens = rng.choice([(4, 0), (1, 0), (4, 1300)])
    for _ in range(rng.choice([0, 0, 1, 2])):
        target = rng.choice(
            ["default", "default", "spare", "checks", "store", *({"model"} & scenario.config["judges"].keys())]
        )
        trouble = rng.choice(["funds", "errors", "hang", "overloaded", "rejected", "one address"])
        scenario.episodes.append(Episode(target, trouble, start := rng.uniform(0, 4), start + rng.choice([0.5, 3, 15])))
    if scenario.replicas > 1:
        scenario.kill_at = rng.choice([None, None, rng.uniform(0, 3)])
        if rng.random() < 0.3:
            trouble, start = rng.choice(["errors", "hang", "rejected"]), rng.uniform(0, 3)
            scenario.episodes.append(Episode("store", trouble, start, start + rng.choice([0.5, 3, 15])))
    for run in ["a", "b"][: rng.randint(1, 2)]:
        scenario.steps += _steps(rng, scenario, tasks, run)
    if rng.random() < 0.05:
        _calm_but_for_one_hang(rng, scenario)
    if rng.random() < 0.2:
        _prime(rng, scenario)
    return scenario


def _prime(rng, scenario):
    """Only a long prefix is primed."""
    scenario.config["judges"]["default"] |= {"prime_cache": True, "prime_pause": rng.choice([0, 0, 0.3])}
    for row in (row for step in scenario.steps for rows in step.groups for row in rows):
        row |= {column: row[column] + " And so forth." * 300 for column in ("prompt", "paper_context")}


def _calm_but_for_one_hang(rng, scenario):
    """Only then is it certain who is to blame at a tight deadline, and chance alone seldom draws that."""
    scenario.episodes, scenario.passing_faults, scenario.kill_at = [], 0, None
    step = rng.choice(scenario.steps)
    row = rng.choice(rng.choice(step.groups))
    if isinstance(row["response"], str) and all(one.key for one in step.sendings):
        row["response"] += " Qhang"
        step.options["deadline_s"] = TIGHT


def _config(rng, scenario):
    def judge(name, addresses=1):
        timers = {"request_timeout": TIMEOUT, "unavailable_after": 4, "probe_interval": 2}
        bases = [f"http://{name}.{n}.test/v1" for n in range(addresses)]
        return {"api_base": bases, "model": name, "price_input": 1, "price_output": 2, **timers}

    default = judge("default", rng.choice([1, 1, 2])) | {"pooling": rng.choice(["rollout", "group"])}
    default |= rng.choice([{}, {}, {"max_concurrent": 4}, {"extra_body": {"max_tokens": 12_000}}])
    lane = {"port": 0, "routes": {name: name for name in scenario.profiles}}
    config = {
        "reward_profiles_dir": "profiles",
        "reward_max_chars": MAX_CHARS,
        "reward_drift_alerts": False,
        "reward_sandbox_url": "http://sandbox.0.test",
        "judges": {"default": default},
        "lanes": {"main": lane, "no_penalty": lane | {"penalties": False}},
    }
    if rng.random() < 0.4:
        config["judges"] = {"default": default | {"fallback": "spare"}, "spare": judge("spare")}
    if "reward_model" in str(scenario.profiles):
        config["judges"]["model"] = judge("model") | {"api": "classify"}
    if rng.random() < 0.25:
        config["judges"]["strong"] = judge("strong")
        config["second_opinion"] = {"judge": "strong", "share": rng.choice([0.5, 1])}
    if rng.random() < 0.3:
        config[rng.choice(["reward_budget", "reward_run_budget"])] = rng.choice([0.05, 0.15, 0.5])
    return config


def _steps(rng, scenario, tasks, run):
    lane, size, oddness = rng.choice(["main", "no_penalty"]), rng.randint(2, 4), rng.choice([0, 0.1, 0.3])
    way = rng.choice(["whole", "whole", "pieces", "pieces", "one by one", "one by one"])
    naming = rng.choice(["own ids", "keys", "keys and the prompt's id", "nothing"])
    options = {"on_outage": rng.choice(["zero", "wait"]), "deadline_s": rng.choice([AMPLE, AMPLE, AMPLE, TIGHT])}
    if naming == "own ids" and size == 2:
        # A repeat with no key passes for the second member once a tenth of the deadline has gone by.
        options["deadline_s"] = AMPLE
    options["group_size"] = size if way != "whole" or rng.random() < 0.3 else None
    has_steps, at = rng.random() < 0.8, rng.uniform(0, 1)
    for number in range(rng.randint(1, 2)):
        groups = []
        for index in range(rng.randint(1, 3)):
            name = rng.choice(list(tasks))
            profile = scenario.profiles["routed" if "routes" in scenario.profiles[name] else name]
            task = _task(name, tasks[name], profile, f"[run {run}] {index} {has_steps or number}")
            rows = [task | _response(rng, tasks[name], profile, oddness) for _ in range(size)]
            rows[-1] = dict(rows[0]) if rng.random() < 0.15 else rows[-1]
            for place, row in enumerate(rows):
                row |= {"own ids": {"id": f"{index}.{place}"}, "keys and the prompt's id": {"id": index}}.get(
                    naming, {}
                )
            groups.append(rows)
        is_short = way != "whole" and rng.random() < 0.05
        groups[0] = groups[0][: size - is_short]
        sendings = _sendings(rng, [row for rows in groups for row in rows], way, naming, at, f"{run}{number}")
        yield Step(run, lane, options | {"step": number if has_steps else None}, groups, sendings, is_short)
        at += rng.choice([0.5, 4])


def _is_list(task, profile):
    return task == "task1" or any(part.get("profile") == "tm_only" for part in profile.get("parts", ()))


def _task(name, task, profile, label):
    row = {"data_source": name, "prompt": f"Question {label}?", "paper_context": f"Paper {label}.", "answer": "42"}
    row |= {name: value for _, columns, _ in _own_checks_in(profile) for name, value in columns.items()}
    return row | (
        {"focuses": FOCUSES} if _is_list(task, profile) else {"rubric": RUBRIC} if task in ("task2", "rubric") else {}
    )


def _response(rng, task, profile, oddness):
    words = rng.sample(WORDS, rng.randint(1, 3))
    oddity = rng.choice(ODDITIES) if rng.random() < oddness else None
    words += [oddity] if oddity in POISONS else []
    if _is_list(task, profile):
        text = answer(*rng.sample(NAMES[:8], rng.randint(1, 7)), " ".join(words))
    else:
        words += ["so on " * (CONTEXT_CHARS // 5)] if oddity == "overflow" else []
        text = plan(" ".join(words)) if "rubric_v2" in profile.get("extends", "") else " ".join(words)
    for _, _, passing in _own_checks_in(profile):
        text = passing(text) if rng.random() < 0.7 else text
        # For some of them, nothing else can go wrong.
        oddity = "too long" if rng.random() < 0.08 else oddity
    text = {"too long": text + "x" * MAX_CHARS, "empty": "", "invalid": 5}.get(oddity, text)
    return {
        "response": text,
        "scores": dict.fromkeys(["p0", "p1", "p2", "own0", "own1", "own2", "routed"], rng.choice([0, 0.5, 1])),
    }


def _sendings(rng, rows, way, naming, at, name):
    rng.shuffle(rows)
    count = {"whole": 1, "pieces": min(len(rows), 3), "one by one": len(rows)}[way]
    sendings = []
    for number in range(count):
        key = f"{name}.{number}" if naming.startswith("keys") else None
        sendings.append(first := Sending(rows[number::count], at + rng.uniform(0, 1), key))
        if rng.random() < 0.2:
            first.hang_up = rng.uniform(0, 0.8)
        # With no name, a member that is sent twice at once is two members.
        if rng.random() < 0.2 and (naming != "nothing" or way == "whole"):
            sendings.append(Sending(first.rows, first.at + rng.choice([0, 0.3, 3, 60]), key, is_repeat=True))
    return sendings
