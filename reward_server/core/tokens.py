"""A chat template's control tokens, and an estimate of the tokens in a text."""

import re

import numpy as np

_NAMED_TOKENS = (
    *("<s>", "</s>", "<pad>", "<bos>", "<eos>", "<unk>", "<sep>", "<cls>", "<eod>", "<eot>", "<eop>", "<sop>"),
    *("<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<seed:bos>", "<seed:eos>", "<seed:pad>"),
    *("[PAD]", "[BOS]", "[EOS]", "[UNK]", "[SEP]", "[CLS]", "[INST]", "[/INST]", "[gMASK]", "[|endofturn|]"),
    *("[e~[", "<end_of_sentence>", "<SPECIAL_12>", "</assistant>"),
    *("<|open|>response", "<|close|>response", "<|close|>message"),
    *("<｜begin of sentence｜>", "<｜end of sentence｜>"),
)
# A name has no space or comma, or a sentence between bars would pass for a token.
_BARRED_NAME = r"[|｜][^|｜<>\s,]{1,64}+[|｜]"
CONTROL_TOKEN = "|".join([*map(re.escape, _NAMED_TOKENS), f"<{_BARRED_NAME}>"])
_REVERSED_TOKEN = "|".join([f">{_BARRED_NAME}<", *(re.escape(token[::-1]) for token in _NAMED_TOKENS)])
_LEADING = re.compile(rf"(?:\s++|\ufeff|{CONTROL_TOKEN})*+", re.IGNORECASE)
# Matched against the reversed text: searching for a run that ends the text would be quadratic.
_TRAILING = re.compile(rf"(?:\s++|{_REVERSED_TOKEN})*+", re.IGNORECASE)


def tokens(text: str) -> int:
    """An estimate that needs no tokenizer: the number of words, or a quarter of the characters if that is more."""
    # Each white space character is among those up to " ", or beyond ASCII, where a signed byte is negative.
    by_length, data = (len(text) + 3) // 4, np.frombuffer(text.encode(errors="surrogatepass"), np.int8)
    # Splitting is slow, and prose has too few spaces for its words to be the larger number.
    has_few_spaces = np.count_nonzero(data <= ord(" ")) < by_length
    return by_length if has_few_spaces else max(len(text.split()), by_length)


def _matched_length(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0


def clean(response: str) -> str:
    """The response without control tokens and white space at its ends, and with LF line ends."""
    text = response[_matched_length(_LEADING, response) :].rstrip()
    if _matched_length(_TRAILING, text[:-80:-1]):
        text = text[: len(text) - _matched_length(_TRAILING, text[::-1])]
    # Looking for a character is far quicker than replacing none.
    return text.replace("\r\n", "\n") if "\r" in text else text
