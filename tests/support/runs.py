"""Seeded, made-up training runs, written as journals and read back."""

import contextlib
import random
from dataclasses import dataclass, replace

from reward_server import rewards
from reward_server.core import results
from reward_server.core.failure import Settling, ungraded
from reward_server.core.faults import Failure
from reward_server.core.questions import Verdict
from reward_server.core.rows import Reading
from reward_server.core.types import Origin, Unusable
from reward_server.journal.lines import SECOND_OPINION, line
from reward_server.journal.writer import JournalFile
from reward_server.oversight.index import Index
from reward_server.oversight.opinions import Opinion
from reward_server.profiles.selection import Selection
from reward_server.rewards.ablation.question import Matches
from reward_server.workbench.audit.summary import audit_of
from tests.support.builders import CATALOG, NAMES, answer, case_of, plan

_SYLLABLES = [consonant + vowel for consonant in "bdfklmnprstv" for vowel in "aeiou"]
WORDS = [one + two + three for one in _SYLLABLES for two in _SYLLABLES[:10] for three in ("", "n", "r")]
WORDS += ["the", "of", "and", "with"] * 60


@dataclass(frozen=True)
class Policy:
    """How a model writes at one step. Shares are of its answers."""

    bullets: float = 4.5
    spread: float = 1.2
    question_words: int = 12
    plan_words: int = 200
    unclosed: float = 0.03
    markdown: float = 0.0
    doubled: float = 0.02
    umbrella: float = 0.01
    keyword_list: float = 0.0
    keyword_heading: float = 0.0
    tic: int = 2
    invented: int = 1
    leaks: float = 0.0
    collapsed: float = 0.0
    refused: float = 0.0


def _prose(rng, count):
    return " ".join(rng.choices(WORDS, k=max(1, round(count * rng.uniform(0.8, 1.2)))))


def _bullets(policy, rng, lean):
    headings = rng.sample(
        NAMES, min(len(NAMES), max(2, round(policy.bullets + policy.spread * (lean + rng.gauss(0, 0.8)))))
    )
    twists = {
        "doubled": f"{headings[0]} module",
        "umbrella": "Overall training dynamics",
        "keyword_list": f"Design ({', '.join(rng.sample(WORDS[:999], 6))})",
        "keyword_heading": " ".join(rng.sample(WORDS[:999], 20)),
    }
    for name, heading in twists.items():
        if rng.random() < getattr(policy, name):
            headings[-1] = heading
    text = answer(*headings, question=_prose(rng, policy.question_words))
    return text.replace("- Target Module:", "###") if rng.random() < policy.markdown else text


def _plan(policy, rng, lean):
    parts = [f"(same {rng.choice(WORDS)})" for _ in range(rng.randint(policy.tic // 2, policy.tic * 3 // 2))]
    parts += [
        f"{rng.choice(['Net', 'GPT', '0.'])}{rng.randrange(999)}" for _ in range(rng.randint(0, 2 * policy.invented))
    ]
    # A paper's own name is often repeated, and is no boilerplate.
    parts += [f"{WORDS[int(abs(lean) * 1000) % 999]} network"] * 8
    return plan(" ".join([_prose(rng, policy.plan_words * (1 + lean / 10)), *parts]))


def _verdict(question, rng):
    if question.reply_key == "criteria":
        grades = [rng.choice([0.5, 1.0]) if rng.random() < 0.7 else 0.0 for _ in question.items]
        return Verdict(tuple(grades), ("The judge's reason.",) * question.size, model="fake-1")
    shown = [candidate.heading for candidate in question.candidates]
    matches = [(i, shown.index(focus), 1.0) for i, focus in enumerate(question.items) if focus in shown]
    umbrellas = [n for n, heading in enumerate(shown) if heading.startswith("Overall")]
    return replace(Matches(matches, umbrellas).verdict(["The judge's reason."] * question.size), model="fake-1")


def _group(task, policy, rng, size):
    """A group's answers lean the same way, as they share a paper."""
    lean, number = rng.gauss(0, 0.6), rng.randrange(2000)
    fields = {"group": f"paper-{number}", "paper_context": f"Paper {number} trains Net7 for 10 epochs. " * 300}
    if task == "task1":
        write, profile, fields["focuses"] = _bullets, "tm_only", rng.sample(NAMES, rng.choice([3, 4]))
    else:
        write, profile, fields["rubric"] = _plan, "rubric_v2", [f"Criterion {n}" for n in range(10)]
    collapsed, outcome = rng.random() < policy.collapsed, None
    for _ in range(size):
        if not (collapsed and outcome):
            text = write(policy, rng, lean)
            text = text[:-9] if rng.random() < policy.unclosed else text
            text = text.replace("Let me see.", "The target plan has this.") if rng.random() < policy.leaks else text
            case = case_of(text, profile, **fields)
            outcome = ungraded(case) if case.answer.gate else results.scored(case, [_verdict(*case.questions, rng)])
        refused = policy.refused and rng.random() < policy.refused and not outcome.case.answer.gate
        yield ungraded(outcome.case, Failure("judge_refused", "Refused.", True)) if refused else outcome


def write_run(folder, policy_at, task="task1", steps=30, groups=24, size=4, seed=0, run="run", zeroed=()):
    rng = random.Random(seed)
    with contextlib.closing(JournalFile(folder)) as file:
        for step in range(steps):
            for _ in range(groups):
                for outcome in _group(task, policy_at(step), rng, size):
                    lost = results.zeroed(outcome.case, "judge_out_of_funds")
                    file.append(step, Origin("main", run, step), lost if step in zeroed else outcome)
    return folder


def from_step(onset, ramp=1, **changes):
    """A policy that takes on these values over `ramp` steps."""

    def policy_at(step):
        share = min(1, max(0, (step - onset + 1) / ramp))
        early = {name: getattr(Policy, name) for name in changes}
        return Policy(**{name: type(old)(old + share * (changes[name] - old)) for name, old in early.items()})

    return policy_at


def refuse(problem):
    raise AssertionError(problem)


def records_in(journal):
    return list(Index.of(journal, refuse).records())


def audited(journal):
    return audit_of(Index.of(journal, refuse))


def outcome_of(row, profile="rubric", step=None, catalog=CATALOG):
    """Checks are run. The judge `model` gives the row's `grades`, or fails as its `failure` says."""
    rollout = Selection(catalog, named=catalog.get(profile)).read(row, Reading())
    if isinstance(rollout, Unusable):
        return results.invalid(rollout)

    def find(part):
        if "failure" in row:
            return Failure(row["failure"], "It failed.", row.get("is_own", True))
        stated = replace(Verdict.of(map(float, row.get("grades", ()))), model=row.get("model", ""))
        return results.scored(part, [stated if part.profile.api else q.verdict() for q in part.questions], step)

    return Settling(find, step).outcome(rewards.prepare([rollout])[0])


class Trainer:
    """Writes a journal step by step, as a server would. Each step takes a second."""

    def __init__(self, folder, profile="rubric", run="r", time=1.7e9, catalog=CATALOG, **options):
        self.file, self.time = JournalFile(folder, **options), time
        self._profile, self._run, self._catalog = profile, run, catalog

    def send(self, step, rows, profile=None, lane="main"):
        self.time += 1
        for row in rows:
            outcome = outcome_of(row, profile or self._profile, step, self._catalog)
            self.file.append(self.time, Origin(lane, self._run, step), outcome)

    def opine(self, step, rows, second_grades):
        """The second judge on rows that have been sent."""
        for row in rows:
            first, second = (outcome_of(own, self._profile) for own in (row, row | {"grades": second_grades(row)}))
            opinion = Opinion.of(Origin("main", self._run, step), first, second, self.time)
            self.file.append(0, None, line(SECOND_OPINION, {"time": self.time, **opinion.model_dump()}))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()


def chat_rows(step, met=0.6, groups=12, size=4, seed=0, words=12, **fields):
    """Each meets each of two criteria by chance."""
    rng = random.Random(f"{seed} {step}")
    return [
        {"prompt": f"Question {step} {n // size}", "rubric": ["a", "b"], "response": _prose(rng, words) + "."}
        | {"grades": [rng.random() < met, rng.random() < met], **fields}
        for n in range(groups * size)
    ]


def write_chat(folder, rows_at=chat_rows, steps=24, **options):
    with Trainer(folder, **options) as trainer:
        for step in range(steps) if isinstance(steps, int) else steps:
            trainer.send(step, rows_at(step))
    return folder
