"""The estimate of a text's tokens."""

import random
import sys

from reward_server.core.tokens import tokens


def test_it_is_the_words_or_a_quarter_of_the_characters_with_any_white_space():
    draw = random.Random(0)
    for space in filter(str.isspace, map(chr, range(sys.maxunicode + 1))):
        for _ in range(50):
            text = "".join(draw.choices(["a", "word", "≤", "\ud800", space, space], k=draw.randint(0, 12)))
            assert tokens(text) == max(len(text.split()), (len(text) + 3) // 4), ascii(text)
