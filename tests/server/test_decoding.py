"""A body decodes alike wherever its windows end."""

import json
import random
import tracemalloc

import pytest

from reward_server.server import decoding
from reward_server.server.decoding import NotJson, NotUtf8, TooManyValues, decoded

LEAVES = [0, -1.5e100, 12345.678, True, None, "", 'a "b" \\ \n', "θ ≤ 😀", "\ud83d", "x" * 40, float("inf")]


def drawn_value(draw, depth=3):
    entries = [drawn_value(draw, depth - 1) for _ in range(draw.randint(0, 3) if depth else 0)]
    return draw.choice([draw.choice(LEAVES), entries, {f"k{n}": one for n, one in enumerate(entries)}])


def test_it_gives_what_json_gives_and_fails_at_the_same_place(monkeypatch):
    draw, broken = random.Random(0), 0
    for _ in range(5000):
        monkeypatch.setattr(decoding, "_WINDOW_BYTES", draw.randint(4, 30))
        text = json.dumps(drawn_value(draw), indent=draw.choice([None, 1]), ensure_ascii=draw.random() < 0.5)
        at = draw.randrange(len(text))
        text = draw.choice([text, text[:at], text[:at] + text[at + 1 :], f"{text[:at]}?{text[at:]}", f" {text} 1"])
        raw = bytearray(text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]), "surrogatepass"))
        try:
            expected = json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            broken += 1
            # Newer Pythons point at a trailing comma, and older ones behind it.
            place = "" if "trailing comma" in error.msg else f"at line {error.lineno}, column {error.colno}"
            with pytest.raises(NotJson, match=rf"{place}\b"):
                decoded(raw, 10**6)
        else:
            assert decoded(raw, 10**6) == expected
    assert 1000 < broken < 4000


@pytest.mark.parametrize("window", [4, 5, 6, 100])
def test_a_byte_that_is_not_utf8_is_named_by_its_place_in_the_body(monkeypatch, window):
    monkeypatch.setattr(decoding, "_WINDOW_BYTES", window)
    with pytest.raises(NotUtf8, match=r"^14$"):
        decoded(bytearray('["≤", "≤",'.encode() + b'\xe2\x89"x"]'), 100)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_values_are_counted_over_all_windows_and_signs_in_a_text_are_none(monkeypatch):
    monkeypatch.setattr(decoding, "_WINDOW_BYTES", 16)
    body = json.dumps({"rollouts": [{"response": "[{," * 500}] * 50}).encode()
    assert len(decoded(bytearray(body), 110)["rollouts"]) == 50
    with pytest.raises(TooManyValues):
        decoded(bytearray(body), 90)


def test_too_many_values_in_one_row_are_refused_before_they_take_their_memory(monkeypatch):
    monkeypatch.setattr(decoding, "_WINDOW_BYTES", 1000)
    raw = bytearray(json.dumps({"rollouts": [[[]] * 200_000]}).encode())

    def refused():
        with pytest.raises(TooManyValues):
            decoded(raw, 1000)

    assert peak_of(refused) < 1_000_000


def test_the_whole_body_is_never_held_as_one_text(monkeypatch):
    monkeypatch.setattr(decoding, "_WINDOW_BYTES", 10_000)
    rows = [{"response": "😀"}, *({"response": f"{n} " * 2000} for n in range(500))]
    size = len(raw := bytearray(json.dumps({"rollouts": rows}, ensure_ascii=False).encode()))
    assert peak_of(lambda: decoded(raw, 10**6)) < 2 * size
