"""Which tokens of a text or a conversation are learnt."""

import pytest

import secant as sc
from secant.language.tokenizer_files import read_tokenizer
from tests.language.models import decoder
from tests.language.vocabularies import CHATML, tokenizer_files

TURNS = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(["a", "bb", "c", "dd"])]


def learnt(examples, **config):
    lm = decoder("llama")
    lm.tokenizer = read_tokenizer(tokenizer_files(**config).get, "the folder")
    batch = lm.training_batch(examples)
    assert ((batch["labels"] == batch["input_ids"]) | (batch["labels"] == -100)).all()
    return [lm.tokenizer.decode(row[row != -100]) for row in batch["labels"]]


def test_a_text_is_learnt_whole_and_of_a_conversation_the_answers():
    assert learnt(["the cat", TURNS]) == ["the cat<|im_end|>", "bb<|im_end|>\ndd<|im_end|>\n"]


def test_an_earlier_answer_ends_at_its_stop_token_if_the_template_ends_differently():
    template = CHATML + "{% if not add_generation_prompt %}x{% endif %}"
    assert learnt([TURNS], chat_template=template) == ["bb<|im_end|>dd<|im_end|>\nx"]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([TURNS[:1]], "example 0 has nothing"),
        (["a", "z" * 99], "example 1.*holds 64"),
        (TURNS, "list of"),
        ([], "no ex"),
    ],
)
def test_examples_that_cannot_be_learnt_are_refused(examples, message):
    with pytest.raises(sc.SecantError, match=message):
        learnt(examples)
