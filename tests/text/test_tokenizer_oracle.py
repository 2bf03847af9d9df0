"""Every form of vocabulary gives what transformers gives from the checkpoint's full set of files."""

import shutil

import pytest

from multihead.text.tokenizer import Tokenizer
from multihead.text.truncation import fit
from tests.text.samples import ALBERT, BERT, ROBERTA, folder_of, texts, tokenizer_of

transformers = pytest.importorskip("transformers")

BARE = {
    BERT: ["vocab.txt"],
    "google-bert/bert-base-cased": ["vocab.txt"],
    ROBERTA: ["vocab.json", "merges.txt"],
    ALBERT: ["spiece.model"],
    "FacebookAI/xlm-roberta-base": ["sentencepiece.bpe.model"],
    "answerdotai/ModernBERT-base": ["tokenizer.json"],
}


def assert_same(ours, theirs):
    samples = texts(60)
    for text, pieces in zip(samples, ours.pieces(samples), strict=True):
        expected = theirs(text, add_special_tokens=False, return_offsets_mapping=True)
        assert pieces.ids.tolist() == expected["input_ids"]
        assert pieces.words.tolist() == expected.word_ids()
        assert [text[a:b].strip() for a, b in pieces.offsets] == [text[a:b].strip() for a, b in expected.offset_mapping]
    for max_len in (9, 10, 31, 500):
        for firsts, seconds in ((samples, None), (samples, samples[::-1]), (samples, samples)):
            expected = theirs(firsts, seconds, truncation=True, max_length=max_len, return_token_type_ids=True)
            sequences, _ = fit(ours, firsts, seconds, max_len)
            assert [sequence.ids.tolist() for sequence in sequences] == expected["input_ids"]
            assert [sequence.segments.tolist() for sequence in sequences] == expected["token_type_ids"]
    masked = f"Paris is the {theirs.mask_token} of {theirs.mask_token}."
    assert ours.pieces([masked], keep_mask=True)[0].ids.tolist() == theirs.encode(masked, add_special_tokens=False)
    assert (ours.vocab_size, ours.unk_id, ours.mask_id) == (len(theirs), theirs.unk_token_id, theirs.mask_token_id)


@pytest.mark.slow
@pytest.mark.parametrize("name", BARE)
def test_a_bare_vocabulary_tokenizes_frames_and_cuts_as_transformers_does(name, tmp_path):
    for file in BARE[name]:
        shutil.copy(folder_of(name) / file, tmp_path)
    ours = Tokenizer.from_folder(tmp_path)
    assert_same(ours, transformers.AutoTokenizer.from_pretrained(folder_of(name)))
    [typed] = ours.pieces(["a <s> b</s> <pad> <mask> [SEP]"])
    assert ours.special_ids.intersection(typed.ids.tolist()) <= {ours.unk_id}


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_transformers_reads_a_saved_tokenizer(name, tmp_path):
    tokenizer_of(name).save(tmp_path)
    shutil.copy(folder_of(name) / "config.json", tmp_path)
    assert_same(tokenizer_of(name), transformers.AutoTokenizer.from_pretrained(tmp_path))
