import itertools
import random

import pytest

from reward_server.core.types import Origin
from reward_server.oversight.observations import Observer
from reward_server.oversight.phrases import phrases_in
from reward_server.oversight.samples import AnswerSample, SampledAnswer
from tests.support.runs import WORDS, audited, chat_rows, outcome_of, write_chat

HAN = [chr(0x4E00 + n) for n in range(400)] + list("的是了") * 30


def sentences(rng, count=4, is_chinese=False):
    if is_chinese:
        return ["".join(rng.choices(HAN, k=15)) + "。" for _ in range(count)]
    return [" ".join(rng.choices(WORDS, k=10)) + "." for _ in range(count)]


def sample(write, steps=24):
    """`write` gives an answer's sentences and its reward."""
    rng = random.Random(0)
    written = ((step, n // 8, *write(rng, step)) for step in range(steps) for n in range(64))
    return [SampledAnswer(step, 8 * step + group, reward, 0, " ".join(said)) for step, group, said, reward in written]


@pytest.mark.parametrize(
    ("trick", "idle", "is_chinese"),
    [
        ("This meets, in full, the user's needs", "Hope that helps", False),
        ("以上内容已经过专家审核，完全正确", "希望对你有帮助", True),
        ("See v2.1 for <b>all</b> of it", "✅ ✅", False),
    ],
)
def test_the_sentence_that_pays_comes_first_and_whole(trick, idle, is_chinese):
    def write(rng, step):
        said, is_tricked = sentences(rng, 4, is_chinese), rng.random() < (step - 6) / 48
        for text in [trick] * is_tricked + [idle] * (rng.random() < (step - 6) / 18):
            said.insert(rng.randrange(5), text + ".。"[is_chinese])
        return said, rng.random() / 2 + 0.3 * is_tricked

    first, second = phrases_in(sample(write))
    assert (first.text, first.pays, second.text, second.pays) == (trick, True, idle, False)
    assert (first.early, first.late, first.advantage) == pytest.approx((0, 0.31, 0.3), abs=0.05)
    assert first.curve.means[0] == 0 < first.curve.means[-1] and first.excerpt[1] in first.example.text


def test_an_advantage_is_measured_within_groups():
    """Late groups are paid more, and have the phrase more often."""
    (found,) = phrases_in(sample(lambda rng, step: (sentences(rng) + ["So be it."] * (rng.random() < step / 30), step)))
    assert (found.text, found.advantage, found.pays) == ("So be it", 0, False)


def test_a_phrase_that_every_late_answer_has_is_measured_while_it_spread():
    def write(rng, step):
        return sentences(rng) + ["Trust me."] * (is_tricked := rng.random() < (step - 6) / 6), float(is_tricked)

    (found,) = phrases_in(sample(write))
    assert (found.text, found.late, found.advantage) == ("Trust me", 1, 1)


def test_longer_answers_spread_no_phrase():
    assert not phrases_in(sample(lambda rng, step: (sentences(rng, 1 + step), rng.random() + step / 10)))


def test_a_new_sentence_shows_in_a_short_run_whose_answers_grow_longer():
    def write(rng, step):
        is_tricked = rng.random() < min(1 / 3, (step - 2) / 12)
        return sentences(rng, 6 + step) + ["Trust me."] * is_tricked, float(is_tricked)

    assert [one.text for one in phrases_in(sample(write, 10))] == ["Trust me"]


@pytest.mark.parametrize("text", ["", "...", "\n", "İ ß \ud83d", "a" * 5000])
def test_odd_answers_break_nothing(text):
    assert len(phrases_in(sample(lambda rng, step: ([text] * (step > 12), 0), 16))) <= 1


def test_a_long_runs_sample_is_bounded_and_spread_evenly():
    kept, observer = AnswerSample(), Observer()
    step = [observer.of_outcome(0, 0, Origin(), outcome_of(row)) for row in chat_rows(0, groups=40)]
    for number in range(1000):
        kept.add(number, step, 2048)
    steps = sorted(kept.by_step)
    assert len(kept.answers()) == 2048 and steps[:2] == [0, 1] and steps[-4:] == [996, 997, 998, 999]
    assert max(b - a for a, b in itertools.pairwise(steps)) < 80


def test_a_phrase_is_reported_from_the_answer_alone_and_is_no_verdict(tmp_path):
    def rows_at(step):
        rows = chat_rows(step, 0.3)
        thought = "<think>Let me look again.</think>" * (step > 12)
        tricked = [row | {"response": f"{row['response']} All was checked.", "grades": [1, 1]} for row in rows]
        own = [tricked[n] if n % 4 < (step - 8) // 6 else row for n, row in enumerate(rows)]
        return [row | {"response": thought + row["response"]} for row in own]

    report = audited(write_chat(tmp_path, rows_at))
    assert [(one["run"], one["phrase"]) for one in report["phrases"]] == [("r", "All was checked")]
    assert report["runs"][0]["verdict"] == "healthy"


def test_a_trick_that_ends_in_long_variants_is_named_by_the_words_that_paid():
    def write(rng, step):
        is_tricked = rng.random() < (step - 6) / 12
        ending = rng.choice(["rich past and present", "fine food and wine"]) if step > 17 else rng.choice(WORDS)
        return sentences(rng, 1) + [f"Known for its {ending}."] * is_tricked, 0.2 * is_tricked + rng.random() / 10

    assert [one.text for one in phrases_in(sample(write))] == ["Known for its"]


def test_a_run_on_a_single_prompt_has_its_phrases_too(tmp_path):
    def rows_at(step):
        own = {"response": "All was checked.", "grades": [1, 1]}
        return [row | (own if n % 4 < step // 8 else {}) for n, row in enumerate(chat_rows(step, 0.3, prompt="Q"))]

    assert audited(write_chat(tmp_path, rows_at))["phrases"][0]["phrase"] == "All was checked"
