import pytest

MIXED = """
[[parts]]
name = "correct"
check = "exact"
weight = 0.6
gate = true

[[parts]]
name = "tests"
check = "given"
weight = 0.1

[[parts]]
name = "clarity"
profile = "rubric_chat"
weight = 0.3
rubric = ["Oslo", "map"]
"""
OWN_CODE = """
import os, time
def grade(row):
    print("noise")
    text = row["answer_text"]
    if text == "hang": time.sleep(60)
    if text == "crash": os._exit(1)
    return {"none": None, "raise": ...}.get(text, row["bonus"] * len(text)) if text != "raise" else 1 / 0
"""


@pytest.fixture
def folder(tmp_path):
    texts = {
        "mixed.toml": MIXED,
        "reweighed.toml": MIXED.replace("0.6", "0.2"),
        "found.toml": 'check = "regex"\npattern = "^(a+)+$"\ntime_limit = 0.5',
        "coded.toml": 'check = "python"\nfunction = "own_code:grade"\ntime_limit = 0.5\nlowest_score = -3',
        "both.toml": 'extends = "rank"\nboth_orders = true\nguidance = "Be <brief>."',
        "own_code.py": OWN_CODE,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return tmp_path
