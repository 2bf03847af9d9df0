import random

import numpy as np
import pytest
from scipy.special import log_softmax

import multihead as mh
from multihead.core.encoder import OwnHead
from multihead.decoding.mask_lm import MaskLMDecoder
from multihead.heads import MaskLM
from multihead.readers import MaskLMReader
from multihead.text.tokenizer import Tokenizer
from tests.tasks.parts import INFO, VOCABULARY, bound, collated, letters, loss_of

RNG = random.Random(0)
TEXT = " ".join("".join(RNG.choices("abcdefgh", k=RNG.randint(1, 4))) for _ in range(40))


def masked(texts, max_len=200, **options):
    reader, examples = bound(MaskLMReader([{"text": text} for text in texts], **options), max_len)
    return reader, examples, collated(reader, examples)


def test_masks_follow_the_examples_seed_alone():
    reader, examples, batch = masked([TEXT] * 3)
    rows = [sequence.ids.tolist() for sequence in batch.tokens.sequences()]
    assert rows[0] != rows[1] != rows[2]
    assert collated(reader, examples[:1], seeds=[2]).tokens.token_ids.tolist() == rows[2]


def test_a_share_of_pieces_is_hidden_eighty_ten_ten_and_nothing_else_changes():
    _, _, batch = masked([TEXT] * 300)
    clean = np.tile(letters().frame(letters().pieces([TEXT])[0].ids).ids, 300)
    places, right = batch.fields["masked"], batch.fields["masked_ids"]
    shown = batch.tokens.token_ids[places]
    assert np.array_equal(clean[places], right)
    assert np.array_equal(np.delete(clean, places), np.delete(batch.tokens.token_ids, places))
    assert len(places) / (len(clean) - 600) == pytest.approx(0.15, abs=0.005)
    assert [np.mean(shown == letters().mask_id), np.mean(shown == right)] == pytest.approx([0.8, 0.1], abs=0.02)
    assert letters().special_ids & {*shown, *right} == {letters().mask_id}


@pytest.mark.parametrize("whole_word", [True, False])
def test_words_are_hidden_whole_unless_that_is_turned_off(whole_word):
    _, _, batch = masked([TEXT] * 20, whole_word=whole_word)
    inner = [index for index in range(1, len(TEXT)) if " " not in TEXT[index - 1 : index + 1]]
    hidden = [set(spans[:, 0].tolist()) for spans in batch.details.spans]
    assert all((index in own) == (index - 1 in own) for own in hidden for index in inner) == whole_word


def test_the_shortest_text_gets_a_mask_and_an_empty_one_is_harmless():
    reader, examples, batch = masked(["a", "abcdefgh", ""])
    assert [bool(len(spans)) for spans in batch.details.spans] == [True, True, False]
    empty = collated(reader, examples[2:])
    assert loss_of(MaskLM(), reader, empty, np.zeros((0, len(VOCABULARY))))[:2] == (0, 0)


def test_a_long_text_is_cut_at_another_place_each_time():
    _, _, batch = masked([TEXT] * 30, max_len=12)
    assert (list(batch.cut), set(batch.tokens.lengths)) == (list(range(30)), {12})
    assert np.ptp(np.concatenate(batch.details.spans)) > len(TEXT) / 2


def test_perplexity_is_that_of_the_loss():
    reader, examples, batch = masked([TEXT, "a b c"])
    right = batch.fields["masked_ids"]
    logits = np.random.default_rng(0).normal(size=(len(right), len(VOCABULARY)))
    logits[0, right[0]] = 9
    decoder, loss = MaskLMDecoder(reader.schema, {}), -log_softmax(logits, 1)[range(len(right)), right].mean()
    metrics = decoder.metrics(list(zip(examples, decoder.observe({"logits": logits}, batch), strict=True)))
    assert metrics == pytest.approx({"perplexity": np.exp(loss), "accuracy": np.mean(logits.argmax(1) == right)})
    assert loss_of(MaskLM(), reader, batch, logits)[:2] == pytest.approx((loss * len(right), len(right)), rel=1e-5)
    assert decoder.merit(metrics) > decoder.merit({"perplexity": metrics["perplexity"] + 1})


@pytest.mark.parametrize("own", ["[MASK]", "<mask_it>"])
def test_every_typed_mask_is_answered_in_its_place_however_long_the_text(tmp_path, own):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY).replace("[MASK]", own), encoding="utf-8")
    (tmp_path / "tokenizer_config.json").write_text(f'{{"mask_token": "{own}"}}')
    reader = MaskLMReader().bind(Tokenizer.from_folder(tmp_path), mh.Schema(), 16)
    texts = [f"a [MASK][MASK] b {own} {TEXT} z [MASK]", "", "no mask"]
    batch = collated(reader, [mh.Example({"text": text}) for text in texts], "predict")
    # Each mask's best guess is the token before it.
    logits = np.eye(len(VOCABULARY))[batch.tokens.token_ids[batch.fields["masked"] - 1]]
    first, *others = MaskLMDecoder(reader.schema, {}).decode({"logits": logits}, batch, top_k=2)
    found = [(texts[0][mask["start"] : mask["end"]], mask["token"], len(mask["top_k"])) for mask in first["masks"]]
    assert found == [("[MASK]", "a", 2), ("[MASK]", own, 2), (own, "b", 2), ("[MASK]", "z", 2)]
    assert others == [{"masks": []}] * 2


def test_a_checkpoint_without_the_head_is_a_warning():
    head = MaskLM()
    head.attach(INFO, mh.Schema())
    with pytest.warns(mh.MultiheadWarning, match="no masked-language head"):
        head.start_from(OwnHead())
