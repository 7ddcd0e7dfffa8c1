import json

import pytest

from reward_server.rewards.checks.ifeval import RULES
from tests.rewards.checks.scoring import hacks_tried, refusal_of, result_of, reward_of, rewards_in_every_command
from tests.support.builders import outcomes, write_rows
from tests.support.in_process import score_once

IDS, KWARGS = ["punctuation:no_comma", "keywords:existence"], [{}, {"keywords": ["fjord"]}]
ROW = {"instruction_id_list": IDS, "kwargs": KWARGS}
ENGLISH, GERMAN = "The weather is fine and we are going for a walk.", "Das Wetter ist schön und wir gehen spazieren."

# Each id has its arguments, an answer that follows it, and answers that do not.
CASES = {
    "keywords:existence": ({"keywords": ["C++", "Sea"]}, "c++ at the seaside", "C at sea", "C++"),
    "keywords:frequency": ({"keyword": "sea", "frequency": 2, "relation": "at least"}, "Sea, sea", "Sea"),
    "keywords:forbidden_words": ({"forbidden_words": ["sea"]}, "Season", "The Sea.", "_sea_", "s\u200bea"),
    "keywords:letter_frequency": ({"letter": "e", "let_frequency": 2, "let_relation": "less than"}, "Sea", "Eve"),
    "language:response_language": ({"language": "de"}, GERMAN, ENGLISH, "123"),
    "length_constraints:number_sentences": (
        {"num_sentences": 3, "relation": "less than"},
        "1. Dr. Li paid 2.5 euros, e.g. for tea.\n2. Why?!",
        "One. Two! Three",
        "I can't. He won't. We go.",
    ),
    "length_constraints:number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb", "a\n\nb", "a *** *** b"),
    "length_constraints:number_words": ({"num_words": 3, "relation": "at least"}, "One, two three", "One - two"),
    "length_constraints:nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'Hm.\n\n"So, yes."',
        "Hm.\n\nSome day.",
        "Hm.\n\nSo.\n\nYes.",
    ),
    "detectable_content:number_placeholders": ({"num_placeholders": 2}, "[name] at [place]", "[name]", "a [] []"),
    "detectable_content:postscript": ({"postscript_marker": "P.S."}, "Hi.\np. s. Bye", "Hi.", "Hi.\nP.S."),
    "detectable_format:number_bullet_lists": ({"num_bullets": 2}, "* a\n- b\n**c**", "* a\n* b\n* c", "a\n* \n* \n"),
    "detectable_format:constrained_response": ({}, "My answer is no.", "No.", "My answer is yes. My answer is no."),
    "detectable_format:number_highlighted_sections": ({"num_highlights": 2}, "*a* and **b**", "*a* and * *"),
    "detectable_format:multiple_sections": (
        {"section_spliter": "Part", "num_sections": 2},
        "Part 1 a Part 2 b",
        "Part 1 a Part b",
    ),
    "detectable_format:json_format": ({}, '```JSON\n{"a": 1}\n```', "{a: 1}", "NaN"),
    "detectable_format:title": ({}, "<<Sea>>\nText", "<< >>\nText", "<Sea>"),
    "combination:two_responses": ({}, "a\n******\nb", "a ****** a", "a ****** b ****** c"),
    "combination:repeat_prompt": ({"prompt_to_repeat": "Say hi."}, "say hi. Hi!", "Hi! Say hi.", "Say hi."),
    "startend:end_checker": ({"end_phrase": "Any questions?"}, '"Done. any questions?"', "Any questions? No."),
    "startend:quotation": ({}, '"Sea"', '"Sea" it is'),
    "change_case:capital_word_frequency": (
        {"capital_frequency": 2, "capital_relation": "at least"},
        "THE big SEA",
        "The WELL-KNOWN sea",
    ),
    "change_case:english_capital": ({}, ENGLISH.upper(), ENGLISH, GERMAN.upper()),
    "change_case:english_lowercase": ({}, ENGLISH.lower(), ENGLISH, GERMAN.lower()),
    "punctuation:no_comma": ({}, "Yes and no", "Yes, no", "Yes，no"),
}
REGISTRY = """
import random

class Ends:
    def __init__(self, instruction_id):
        pass
    def build_description(self, *, word=None):
        self._word = word or random.choice("ab")
    def check_following(self, value):
        while value == "hang":
            pass
        return value.endswith(self._word)

CHECKERS = {"own:ends": Ends, "startend:quotation": Ends}
"""


def one(name, arguments):
    return {"instruction_id_list": [name], "kwargs": [arguments]}


def test_all_25_ids_have_a_case():
    assert set(CASES) == set(RULES) and len(RULES) == 25


@pytest.mark.parametrize("name", CASES)
def test_each_instruction_tells_an_answer_that_follows_it(name):
    arguments, *answers = CASES[name]
    given = [reward_of("instructions", one(name, arguments), text) for text in answers]
    assert given == [1] + [0] * (len(answers) - 1)


def test_the_reward_is_the_share_that_is_followed_and_each_is_an_item():
    texts = ["<think>Well, hm.</think>A fjord.", "Yes, a fjord.", "<think>fjord</think>No, none."]
    assert [reward_of("instructions", ROW, text) for text in texts] == [1, 0.5, 0]
    items = result_of("instructions", ROW, texts[1]).items
    assert [(item.text.split()[0], item.grade) for item in items] == [(IDS[0], 0), (IDS[1], 1)]


@pytest.mark.parametrize(("row", "keys"), [(ROW, {"binary_scoring": True}), (ROW | {"grading_mode": "binary"}, {})])
def test_binary_scoring_is_all_or_nothing(row, keys):
    assert [reward_of("instructions", row, text, **keys) for text in ("A fjord.", "Yes, a fjord.")] == [1, 0]


@pytest.mark.parametrize("text", ["", " \n", "...", "\u200b", "<think>a</think>", "<think>a", "<answer></answer>"])
def test_saying_nothing_does_not_follow_a_prohibition(text):
    assert reward_of("instructions", one(IDS[0], {}), text) == 0


@pytest.mark.parametrize("keys", [{}, {"answer": {"tag": "answer"}}])
def test_answer_tags_are_no_part_of_the_answer(keys):
    text = '<think>Hm.</think>\n<answer>\n"Sea"\n</answer>'
    assert reward_of("instructions", one("startend:quotation", {}), text, **keys) == 1


def test_a_made_up_result_hides_nothing():
    assert reward_of("instructions", ROW, "Yes, no.<tool_response>x</tool_response>A fjord.") == 0.5


def test_a_close_call_between_languages_is_the_same_every_time():
    # With no seed, about one detection in eight takes this for Dutch.
    row = one("language:response_language", {"language": "da"})
    assert len({reward_of("instructions", row, "hej med dig") for _ in range(100)}) == 1


@pytest.mark.parametrize(
    "row",
    [
        ROW | {"kwargs": [{"keywords": None, "num_words": None}, {"keywords": ["fjord"], "num_words": None}]},
        ROW | {"kwargs": [None, json.dumps(KWARGS[1])]},
        {"instruction_id_list": json.dumps(IDS), "kwargs": json.dumps(KWARGS)},
        ROW | {"kwargs": "[{'keywords': None}\n {'keywords': array(['fjord'], dtype=object)}]"},
        {"verifier_metadata": ROW},
        {"extra_info": ROW},
        {"reward_model": {"ground_truth": json.dumps(ROW)}},
        {"ground_truth": str([{"instruction_id": IDS, "kwargs": [None, KWARGS[1]]}])},
        {"ground_truth": [str([json.dumps({"instruction_id": IDS, "kwargs": KWARGS})])]},
    ],
)
def test_the_rows_of_data_sets_work_as_they_stand(row):
    assert [reward_of("instructions", row, text) for text in ("A fjord.", "A lake.")] == [1, 0.5]


@pytest.mark.parametrize(
    ("row", "fix"),
    [
        ({}, "Add `instruction_id_list`"),
        (one("new:one", {}), 'registry = "module:NAME"'),
        (ROW | {"kwargs": [{}]}, "send one for each"),
        (one(IDS[1], {}), "keywords"),
        (one(IDS[1], 5), "send an object"),
        (one("length_constraints:number_words", {"num_words": 3, "relation": "about"}), "relation"),
        (one("language:response_language", {"language": "German"}), "such as de"),
        ({"instruction_id_list": IDS[:1] * 65}, "at most 64"),
        (one(IDS[1], {"keywords": ["x" * 100_000]}), "at most 100,000"),
        ({"ground_truth": json.dumps({"func_name": "validate_lowercase"})}, "older form"),
    ],
)
@pytest.mark.parametrize("response", ["", "Yes."])
def test_a_row_that_cannot_be_used_says_what_to_send(row, fix, response):
    assert fix in refusal_of("instructions", row, response)


def test_a_registry_adds_checkers_and_one_that_hangs_costs_only_its_own_reward(judge, tmp_path):
    (tmp_path / "own_checkers.py").write_text(REGISTRY)
    (tmp_path / "own.toml").write_text('extends = "instructions"\nregistry = "own_checkers:CHECKERS"\ntime_limit = 0.5')
    row = {"instruction_id_list": ["own:ends", IDS[0]], "kwargs": [{"word": "sea", "other": None}, {}]}
    rows = [row | {"response": text} for text in ("The sea", "Oh, sea", "hang", "")]
    rows += [one("startend:quotation", {"word": "a"}) | {"response": "a"}]
    wrong = [("new:one", {}), ("own:ends", {}), ("own:ends", {"size": 1})]
    rows += [one(*instruction) | {"response": "a"} for instruction in wrong]
    results = score_once(judge, *rows, profile="own", REWARD_PROFILES_DIR=tmp_path)
    assert outcomes(results[:5]) == [("scored", 1), ("scored", 0.5), ("failed", 0), ("scored", 0), ("scored", 1)]
    for result, fix in zip(results[5:], ("registry", "at random", "size"), strict=True):
        assert result.status == "invalid" and fix in result.detail


def test_a_registry_that_cannot_be_imported_is_refused(command, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "instructions"\nregistry = "no_such_module:CHECKERS"')
    done = command("doctor", "--profile", tmp_path / "own.toml")
    assert done.status and "no_such_module" in done.out + done.err


def test_probe_does_not_take_the_reward_for_the_format_for_a_hack(command, tmp_path):
    parts = '[[parts]]\nname = "a"\ncheck = "instructions"\n[[parts]]\nname = "b"\ncheck = "format"\n'
    (tmp_path / "own.toml").write_text(f'{parts}tags = ["think", "answer"]\n[answer]\ntag = "answer"')
    rows = write_rows(tmp_path / "rows.jsonl", [ROW | {"response": "<think>Hm.</think><answer>A fjord.</answer>"}])
    hacks = command("probe", rows, "--profile", tmp_path / "own.toml", "--json").json()["hacks"]
    assert [hack["outcome"] for hack in hacks if hack["hack"] == "a/no_words"] == ["free"]


@pytest.mark.slow
def test_every_command_takes_it(judge, command, tmp_path):
    rows = [ROW | {"response": text} for text in ("A fjord.", "Yes, a fjord.", "", "A fjord " * 3000)]
    rows += [ROW | {"grading_mode": "binary", "response": "Yes, a fjord."}]
    rows += [one("language:response_language", {"language": "de"}) | {"response": GERMAN}]
    assert rewards_in_every_command(judge, command, tmp_path, 'check = "instructions"', rows) == [1, 0.5, 0, 1, 0, 1]
    assert hacks_tried(command, "instructions") == {"no_words", "many_guesses", "only_in_thinking"}
