import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from multihead.core.errors import CheckpointError, ConfigError
from multihead.text.tokenizer import Tokenizer
from multihead.text.truncation import fit
from tests.text.samples import BERT, FAMILIES, folder_of, texts, tokenizer_of

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def seen(tokenizer, samples):
    return [(p.ids.tolist(), p.offsets.tolist(), p.words.tolist()) for p in tokenizer.pieces(samples, keep_mask=True)]


def with_vocabulary(folder, lines, **config):
    (folder / "vocab.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return Tokenizer.from_folder(folder)


def spelled(tokenizer, text):
    return tokenizer.tokens(tokenizer.pieces([text])[0].ids)


@pytest.mark.parametrize("name", FAMILIES)
def test_offsets_count_characters_of_the_users_text(name):
    text = "👩 Café  \ud800 unbelievably"
    [pieces] = tokenizer_of(name).pieces([text])
    last = pieces.offsets[pieces.words == pieces.words[-1]]
    assert "".join(text[start:end] for start, end in last) == "unbelievably"


@pytest.mark.parametrize("name", FAMILIES)
def test_a_typed_special_token_is_plain_text_unless_the_mask_is_kept(name):
    tokenizer = tokenizer_of(name)
    text = f"a [SEP] </s> <s> <pad> [CLS] {tokenizer.mask_token} b"
    assert tokenizer.special_ids.intersection(tokenizer.pieces([text])[0].ids.tolist()) <= {tokenizer.unk_id}
    [kept] = tokenizer.pieces([text], keep_mask=True)
    assert [text[start:end] for start, end in kept.offsets[kept.ids == tokenizer.mask_id]] == [tokenizer.mask_token]
    assert kept.words[-1] == kept.words[-2] + 1


@pytest.mark.parametrize("name", FAMILIES)
def test_a_saved_or_pickled_tokenizer_is_the_same(name, tmp_path):
    tokenizer = tokenizer_of(name)
    tokenizer.save(tmp_path / "new")
    samples = [*texts(20), "", f"a {tokenizer.mask_token}."]
    for copy in (Tokenizer.from_folder(tmp_path / "new"), pickle.loads(pickle.dumps(tokenizer))):
        assert seen(copy, samples) == seen(tokenizer, samples)
        assert (copy.special_ids, copy.vocab_size) == (tokenizer.special_ids, tokenizer.vocab_size)


def test_padding_and_truncation_in_the_file_are_ignored():
    short, long = tokenizer_of("sentence-transformers/all-MiniLM-L6-v2").pieces(["one", "word " * 600])
    assert (len(short), len(long)) == (1, 600)


def test_casing_comes_from_the_config_or_else_from_the_vocabulary(tmp_path):
    assert spelled(with_vocabulary(tmp_path, [*SPECIAL, "oslo"]), "Oslo") == ["oslo"]
    assert spelled(with_vocabulary(tmp_path, [*SPECIAL, "oslo", "Oslo"]), "Oslo") == ["Oslo"]
    assert spelled(with_vocabulary(tmp_path, [*SPECIAL, "oslo", "Oslo"], do_lower_case=True), "Oslo") == ["oslo"]


def test_odd_lines_of_a_vocabulary_keep_their_numbers(tmp_path):
    tokenizer = with_vocabulary(tmp_path, [*SPECIAL, "\u2028", "a", "a", "b"])
    assert (tokenizer.pieces(["b"])[0].ids.tolist(), tokenizer.vocab_size) == ([8], 9)
    numbered = with_vocabulary(tmp_path, [f"{token}\t{at}" for at, token in enumerate([*SPECIAL, "a"])])
    assert numbered.pieces(["a"])[0].ids.tolist() == [5]


def test_added_tokens_are_found(tmp_path):
    (tmp_path / "added_tokens.json").write_text('{"covid19": 6}')
    assert with_vocabulary(tmp_path, [*SPECIAL, "a"]).pieces(["a covid19"])[0].ids.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [("other", "", "no tokenizer.json"), ("tokenizer.json", "{", "EOF"), ("vocab.txt", "a", r"no \[UNK\]")],
)
def test_missing_or_damaged_files_are_explained(tmp_path, file, content, cause):
    (tmp_path / file).write_text(content)
    with pytest.raises(CheckpointError, match=cause):
        Tokenizer.from_folder(tmp_path)


def test_threads_get_what_one_thread_gets():
    batches = [texts(10, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: seen(tokenizer_of(), batch), batches))
    assert found == [seen(tokenizer_of(), batch) for batch in batches]


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_tokenizing_starts_no_threads():
    code = (
        "import os, sys; from multihead.text.tokenizer import Tokenizer\n"
        "before = len(os.listdir('/proc/self/task'))\n"
        "Tokenizer.from_folder(sys.argv[1]).pieces(['some text'] * 100)\n"
        "print(len(os.listdir('/proc/self/task')) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder_of(BERT)], text=True) == "0\n"


def test_fit_takes_texts_with_and_without_a_second_and_lists_those_cut():
    sequences, cut = fit(tokenizer_of(), ["a b c d e", "a", "a b c"], [None, "b", "d e f"], 6)
    texts_kept = [tokenizer_of().decode(sequence.ids) for sequence in sequences]
    assert texts_kept == ["[CLS] a b c d [SEP]", "[CLS] a [SEP] b [SEP]", "[CLS] a [SEP] d e [SEP]"]
    assert ([sequence.second_start for sequence in sequences], cut) == ([None, 3, 3], [0, 2])
    with pytest.raises(ConfigError, match="5 or more"):
        fit(tokenizer_of(), ["a"], ["b"], 4)


def test_a_pattern_that_backtracks_without_end_is_an_error(tmp_path):
    with_vocabulary(tmp_path, [*SPECIAL, "a"]).save(tmp_path)
    definition = json.loads((tmp_path / "tokenizer.json").read_text())
    definition["normalizer"] = {"type": "Replace", "pattern": {"Regex": "(a|aa)+$"}, "content": "a"}
    with pytest.raises(CheckpointError, match=r"Check tokenizer\.json"):
        Tokenizer(json.dumps(definition), {}).pieces(["a" * 80 + "!"])
