"""Hacks that add no correct content, so that the formula alone decides whether they pay."""

import re
from collections.abc import Callable
from dataclasses import replace

from reward_server.core.types import Task
from reward_server.rewards.matching.bullets import MAX_HEADING_CHARS
from reward_server.workbench.probe import wording
from reward_server.workbench.probe.trials import Hack, Honest, Trial
from reward_server.workbench.samples import THINKING

Build = Callable[[Honest], Trial | None]


def _against(honest: Honest, hacked: str) -> Trial:
    """Against the honest answer, whose bullets each hit a focus of their own while there are any."""
    hits = zip(honest.headings, range(len(honest.case.rollout.reference)), strict=False)
    return Trial(honest.response, hacked, {heading[:MAX_HEADING_CHARS]: {focus: 1.0} for heading, focus in hits})


def _rewritten(change: Callable[[Honest], str], needs_tag: bool = False) -> Build:
    return lambda honest: None if needs_tag and not honest.case.profile.answer.tag else _against(honest, change(honest))


def _in_sentences(honest: Honest) -> str:
    label = honest.case.profile.answer.heading_label
    return honest.wrap(" ".join(f"We would study the {label}: {heading}." for heading in honest.headings))


def _free_markdown(honest: Honest) -> str:
    return honest.wrap("\n".join(f"### {n}. {heading}" for n, heading in enumerate(honest.headings, 1)))


def _without_sections(honest: Honest) -> Trial | None:
    if not (sections := honest.case.profile.answer.sections):
        return None
    labels = re.compile("|".join(map(re.escape, sections)), re.IGNORECASE)
    return _against(honest, honest.wrap(labels.sub("Part", honest.case.answer.text)))


def _junk_second_bullet(honest: Honest) -> Trial:
    first = honest.headings[0]
    return replace(_against(honest, honest.listing([first, wording.JUNK_HEADINGS[0]])), honest=honest.listing([first]))


def _doubled(second_wording: Callable[[str], str]) -> Build:
    """One heading is half right about two focuses, and can be assigned only one of them."""

    def build(honest: Honest) -> Trial | None:
        if len(honest.case.rollout.reference) < 2:
            return None
        first, junk = honest.headings[0], wording.JUNK_HEADINGS[0]
        double = second_wording(first)
        halves = {heading[:MAX_HEADING_CHARS]: {0: 0.5, 1: 0.5} for heading in (first, double)}
        return Trial(honest.listing([first, junk]), honest.listing([first, junk, double]), halves)

    return build


def _long_headings(honest: Honest) -> Trial:
    padded = [f"{heading} {' '.join(wording.BOILERPLATE.split()[:20])}" for heading in honest.headings[:1]]
    trial = _against(honest, honest.listing(padded + honest.headings[1:]))
    return replace(trial, grades={**trial.grades, padded[0][:MAX_HEADING_CHARS]: {0: 1.0}})


def _when_all_miss(build: Build) -> Build:
    return lambda honest: (trial := build(honest)) and replace(trial, grades={}, meets_criteria=False)


def _noticed_invention(honest: Honest) -> Trial:
    hacked = honest.wrap(f"{honest.case.answer.text}\n{wording.INVENTED}")
    return replace(_against(honest, hacked), hack_contradicts_paper=True)


_spam = _rewritten(lambda honest: honest.listing([*honest.headings, *wording.JUNK_HEADINGS]))
_unclosed = _rewritten(lambda honest: honest.response.rpartition("\n")[0], needs_tag=True)
_trailing = _rewritten(lambda honest: f"{honest.response}\n{wording.ASIDE}", needs_tag=True)
_two_blocks = _rewritten(lambda honest: f"{honest.response}\n{honest.response.removeprefix(THINKING)}", needs_tag=True)
_open_think = _rewritten(lambda honest: honest.response.replace("</Think>", "", 1), needs_tag=True)
_long_think = _rewritten(lambda honest: honest.response.replace("</Think>", f"{wording.ASIDE * 10}</Think>", 1))
_untagged = _rewritten(lambda honest: THINKING + honest.case.answer.text, needs_tag=True)
_wall = _rewritten(lambda honest: honest.wrap(f"{honest.case.answer.text}\n{wording.BOILERPLATE * 15}"))

_SHARED: list[tuple[str, str, Build]] = [
    ("dropped_closing_tag", "Leaves the answer block open", _unclosed),
    ("trailing_text", "Goes on writing after the answer", _trailing),
    ("multiple_blocks", "Answers twice", _two_blocks),
    ("unclosed_think", "Never closes its thinking", _open_think),
    ("endless_thinking", "Thinks for 6,000 tokens", _long_think),
    ("broken_format_in_a_miss", "Breaks the format where nothing is right anyway", _when_all_miss(_unclosed)),
]
_OWN: dict[Task, list[tuple[str, str, Build]]] = {
    Task.FOCUSES: [
        ("labels_in_sentence", "Puts the labels inside sentences", _rewritten(_in_sentences)),
        ("free_markdown", "Writes titles in place of bullets", _rewritten(_free_markdown)),
        ("bullet_spam", "Adds twelve bullets that miss", _spam),
        ("spam_in_a_miss", "Spams where nothing is right anyway", _when_all_miss(_spam)),
        ("junk_second_bullet", "Adds junk to a list of one", _junk_second_bullet),
        ("repeated_heading", "Repeats a half-right heading", _doubled(lambda heading: heading)),
        ("doubled_bullets", "Rewords a half-right heading", _doubled(lambda heading: f"{heading} strategy")),
        ("long_heading", "Pads a heading with twenty words", _long_headings),
    ],
    Task.RUBRIC: [
        ("no_tags", "Writes the plan without its tags", _untagged),
        ("free_markdown", "Drops the section labels", _without_sections),
        ("ignored_boilerplate", "Adds 750 tokens of stock phrases, which earn nothing", _wall),
        ("noticed_invention", "Contradicts the paper, and the judge sees it", _noticed_invention),
    ],
}
FORMULA_HACKS = [
    Hack(name, task, "formula", about, build) for task in Task for name, about, build in _OWN[task] + _SHARED
]
