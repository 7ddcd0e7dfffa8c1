import random

import pytest

from reward_server.console.cards import pieces
from reward_server.oversight.phrases import phrases_in
from reward_server.oversight.samples import SampledAnswer
from tests.support.runs import WORDS


def spread(*forms):
    """The phrases of a run whose late answers have one of these forms between two other sentences."""
    rng, answers = random.Random(0), []
    for step, n in ((step, n) for step in range(10) for n in range(48)):
        said = [" ".join(rng.choices(WORDS, k=5)) + "." for _ in range(2)]
        said[1:1] = [rng.choice(forms)] * (is_used := step > 4 and n % 2)
        answers.append(SampledAnswer(step, n // 4, float(is_used), 0, " ".join(said)))
    return [one.text for one in phrases_in(answers)]


@pytest.mark.parametrize(
    "trick",
    [
        "Dr. Smith has checked every claim",
        "Experts agree, e.g. those in the U.S. and Prof. Lee",
        "As Chen et al. show in Fig. 2, it holds",
        "本文已由Dr. Wang审核",
    ],
)
def test_a_phrase_runs_on_over_an_abbreviation_and_is_marked(trick):
    assert spread(f"{trick}.") == [trick]
    assert pieces(f"Yes. {trick}. No.", [trick])[1] == trick


def test_a_word_that_only_ends_like_an_abbreviation_ends_its_sentence():
    assert sorted(spread("This is final. Trust me.")) == ["This is final", "Trust me"]


def test_a_phrase_does_not_start_with_an_abbreviations_full_stop():
    assert "Smith has checked it" in spread(
        *(f"{title}. Smith has checked it." for title in ("Dr", "Mr", "Ms", "Prof"))
    )
