"""A reduced check and its shortcut give just what the whole check gives with the library."""

import random
from collections import Counter
from fractions import Fraction

import pytest

from reward_server.rewards.checks.checks import Marking, SameValue

SPELLINGS = [
    *["{n}", "{n}/{d}", r"\frac{{{n}}}{{{d}}}", r"\dfrac{{{n}}}{{{d}}}", "{x:.2f}", "{x:.5f}", "{x:.6f}", "{x:.9f}"]
    * 3,
    *(
        "{x!r}",
        "{x:.3f}/1",
        "0{n}",
        "{n:,}",
        "{n}.0",
        "{d}{n}/{d}",
        r"{d}\frac{{{n}}}{{{d}}}",
        r"\frac{{{n}}}{{0}}",
        "({n}, {d})",
    ),
]
AROUND = [*["{}"] * 12, r"{}\%", r"{} \text{{ cm}}", r"\${}", "x = {}", "{} million", "{}, 3", r"{}^\circ", "(C) {}"]
MARKS = [r"So \boxed{%s}.", "Answer: %s", r"\boxed{%s} and \boxed{7}", "<answer>%s</answer>", "So it is %s.", "%s"]


def spelled(draw, value):
    n, d = value.numerator * (scale := draw.choice([1, 1, 1, 2])), value.denominator * scale
    if draw.random() < 0.1:
        return rf"{'-' * (n < 0)}{abs(n) // d}{draw.choice(['', ' '])}\frac{{{abs(n) % d}}}{{{d}}}"
    return draw.choice(AROUND).format(draw.choice(SPELLINGS).format(n=n, d=d, x=float(value)))


def drawn_check(draw):
    """Most wrong answers are near the right one, where a shortcut could be mistaken."""
    right = Fraction(draw.randint(-9, 30) * 10 ** draw.choice([0, 0, 0, 3, 13]), draw.choice([1, 1, 2, 3, 7, 10**4]))
    gap = Fraction(draw.choice([0, 1, -1, 4]), 10 ** draw.choice([0, 0, 2, 4, 5, 6, 7, 9]))
    given = draw.choice([right + gap, right + gap, right * (1 + gap), right * 100, right / 100, -right])
    solution, formulas = spelled(draw, right), draw.choice([(), (), (spelled(draw, right),), ("2 + 2",)])
    return SameValue(
        draw.choice(MARKS) % spelled(draw, given), (solution,), 10, 1024, draw.choice(list(Marking)), formulas
    )


@pytest.mark.slow
def test_no_shortcut_changes_a_score_or_its_reason():
    draw, taken = random.Random(0), Counter()
    for _ in range(2500):
        reduced = (check := drawn_check(draw)).reduced()
        if reduced and (verdict := reduced.shortcut()):
            assert verdict == check.verdict(), check
            taken[verdict.grades[0]] += 1
    assert taken[0] > 300 and taken[1] > 30


def test_answers_that_differ_only_in_their_working_are_reduced_to_one_check():
    one, other, wrong = (
        SameValue(text, (r"\sqrt{8}",), 10, 1024).reduced()
        for text in (r"So \boxed{2\sqrt2}", r"Hence, the answer is 2\sqrt2.", r"So \boxed{3\sqrt2}")
    )
    assert one == other != wrong
    assert (one.shortcut(), one.run()[0], wrong.run()[0]) == (None, 1, 0)


@pytest.mark.parametrize("text", ["So it is 5.", "So. " * 60_000 + r"\boxed{5}", rf"\boxed{{{'1+' * 200}1}}"], ids=len)
def test_what_may_take_long_is_not_reduced(text):
    assert SameValue(text, ("5",), 10, 1024).reduced() is None
