"""sc.generate on text and messages: pieces, stop strings and spaces."""

import itertools

import pytest

import secant as sc
from secant.generation.stopping import StopStrings
from tests.generation.scripted import scripted

TEXT = "AB€CDЖE"
MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return sc.load(scripted(tmp_path_factory.mktemp("model"), TEXT))


def test_text_and_messages_give_text_without_the_end_token(lm):
    assert sc.generate(lm, "x") == sc.generate(lm, MESSAGES) == TEXT
    assert sc.generate(lm, ["x", "xC"]) == [TEXT, "DЖE"]
    assert sc.generate(lm, [MESSAGES, MESSAGES]) == [TEXT, TEXT]


def test_the_tokenizer_names_the_end_token_if_no_config_does(tmp_path):
    (scripted(tmp_path, TEXT) / "config.json").unlink()
    assert sc.generate(sc.load(tmp_path), "x") == TEXT


def test_a_stream_gives_whole_characters(lm):
    assert list(sc.generate(lm, "x", stream=True)) == list(TEXT)
    assert list(map("".join, zip(*sc.generate(lm, ["x", "xC"], stream=True)))) == [TEXT, "DЖE"]


@pytest.mark.parametrize(
    ("stop", "pieces"),
    [
        ("€CD", ["A", "B"]),
        (["Ж", "B€X"], ["A", "B€C", "D"]),
        (["ЖE!"], [*"AB€CD", "ЖE"]),
        (["C", "B€C"], ["A"]),
        ("xA", list(TEXT)),
    ],
)
def test_no_part_of_a_stop_string_is_given(lm, stop, pieces):
    assert list(sc.generate(lm, "x", stop=stop, stream=True)) == pieces
    assert sc.generate(lm, "x", stop=stop) == "".join(pieces)


def test_ids_end_with_the_token_that_completes_a_stop_string(lm):
    assert lm.tokenizer.decode(sc.generate(lm, lm.tokenizer.encode("x"), stop="€C")) == "AB€C"


def test_stop_strings_are_found_however_the_text_is_cut():
    text = "aabaaabaaac"
    for first, second in itertools.combinations(range(len(text) + 1), 2):
        stops, passed = StopStrings(["aaac", "baaad"]), ""
        for piece in (text[:first], text[first:second], text[second:]):
            passed += "" if stops.is_found else stops.passed(piece)
        assert passed == "aabaaab"


def test_a_continuation_keeps_its_space_and_an_answer_begins_without_one(tmp_path):
    model = sc.load(scripted(tmp_path, "ABC", "sentencepiece"))
    assert sc.generate(model, "X") == " ABC"
    assert sc.generate(model, MESSAGES) == "ABC"


@pytest.mark.parametrize("form", [str, lambda text: [{"role": "system", "content": text}, *MESSAGES]])
def test_a_huge_prompt_is_refused_without_encoding_it(lm, form):
    with pytest.raises(sc.ArgumentError, match="characters, which is longer than the model's context of 200"):
        sc.generate(lm, form("x y " * 5_000_000))
