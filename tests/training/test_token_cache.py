"""Each text is tokenized once, for all tasks, passes, processes and runs, and no batch can tell."""

import json
import os
import random
import resource
import shutil
from collections import Counter

import pytest
from filelock import FileLock

import multihead as mh
from multihead.core.cache import Cache
from multihead.text import cache as token_cache
from multihead.text.cache import TokenCache
from multihead.text.tokenizer import Tokenizer
from multihead.text.truncation import fit
from tests.micro import WORDS, dev_readers, requests, reviews, run_command, three_tasks, write_config, write_rows
from tests.text.samples import tokenizer_of

MB = 1 << 20
WITNESS = """
import time
from multihead.text.tokenizer import Tokenizer

plain = Tokenizer._encode

def logged(self, text):
    time.sleep(0.005)  # so that the other process arrives while this one is at work
    with open(__file__ + ".log", "a") as log:
        log.write(text + "\\n")
    return plain(self, text)

Tokenizer._encode = logged
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIHEAD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tokens"


@pytest.fixture
def tokenized(monkeypatch):
    """The texts that have reached the tokenizer itself."""
    seen, plain = [], Tokenizer._encode
    monkeypatch.setattr(Tokenizer, "_encode", lambda self, text: seen.append(text) or plain(self, text))
    return seen


def listed(batch):
    return {name: (array.dtype, array.tolist()) for name, array in batch.arrays.items()}


def batches(trainer):
    steps = (trainer.get_one_batch().batch for _ in range(trainer.plan.total_steps))
    return [{name: listed(own) for name, own in batch.tasks.items()} for batch in steps]


def alone(backbone, reader, head=None, **options):
    trainer = mh.MultiHeadTrainer(
        [mh.Trainer("task", mh.backbones.load(backbone), head or mh.heads.Classify())], batch_size=8, **options
    )
    trainer.fit_readers_with_mixratio([reader], num_epochs=2)
    return trainer


def without_tables(monkeypatch, work):
    with monkeypatch.context() as patch:
        patch.setattr(token_cache, "with_lookup", lambda tokenizer, source: tokenizer)
        return work()


def test_a_run_tokenizes_each_text_once_and_the_next_run_none(micro, tokenized):
    def run():
        test = {"intent": mh.readers.ClassifyReader(requests(16, 2))}
        return three_tasks(micro, epochs=2).train(dev=dev_readers(), test=test).scores

    first = run()
    sets = (requests(64), reviews(64), requests(24, 1), reviews(24, 1), requests(16, 2))
    assert Counter(tokenized) == Counter(text for rows in sets for text in {row["text"] for row in rows})
    tokenized.clear()
    assert run() == first
    assert tokenized == []


@pytest.mark.slow
def test_of_two_processes_only_one_tokenizes(micro, tmp_path):
    (tmp_path / "witness.py").write_text(WITNESS)
    config = write_config(tmp_path, micro, plugins=["witness.py"], max_steps=4)
    done = run_command("train", config, "--nproc", 2)
    assert done.returncode == 0, done.stderr
    sets = [{json.loads(line)["text"] for line in file.read_text().splitlines()} for file in tmp_path.glob("*.jsonl")]
    assert Counter((tmp_path / "witness.py.log").read_text().splitlines()) == Counter(t for own in sets for t in own)


def test_batches_are_the_same_with_the_cache_cold_warm_damaged_and_off(micro, cache, monkeypatch, tokenized):
    def fresh():
        tokenized.clear()
        return batches(three_tasks(micro, epochs=1))

    expected = without_tables(monkeypatch, fresh)
    assert fresh() == expected
    once, entries = len(tokenized), {path: path.read_bytes() for path in cache.glob("*.bin")}
    assert fresh() == expected and not tokenized
    swapped = dict(zip(entries.values(), reversed(entries.values()), strict=True))
    for damage in (lambda _: b"", lambda old: old[:-4], lambda old: old[:-4] + b"\x07" + old[-3:], swapped.get):
        for path, content in entries.items():
            path.write_bytes(damage(content))
        assert fresh() == expected and len(tokenized) == once
        assert {path: path.read_bytes() for path in cache.glob("*.bin")} == entries
    shutil.rmtree(cache.parent)
    monkeypatch.chdir(cache.parents[1])
    monkeypatch.setenv("MULTIHEAD_CACHE", "0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parents[1]))
    assert fresh() == expected and len(tokenized) == once
    assert not list(cache.parents[1].iterdir())


def _others():
    rows = requests(16)
    texts = [{"text": row["text"]} for row in rows]
    pairs = [{"text": row["label"], "text_b": row["text"], "label": index % 2} for index, row in enumerate(rows)]
    asked = [{"question": "get me", "context": row["text"] * 4, "answers": [row["words"][4]]} for row in rows]
    return {
        "mask_lm": (mh.readers.MaskLMReader(texts), mh.heads.MaskLM()),
        "match": (mh.readers.MatchReader(pairs), mh.heads.Match()),
        "mrc": (mh.readers.MRCReader(asked, max_len=16), mh.heads.MRC()),
        "windows": (mh.readers.SequenceLabelReader(rows, max_len=6), mh.heads.SequenceLabel()),
        "every pass": (mh.readers.ClassifyReader(rows, ops=[{"type": "word_dropout", "rate": 0.2}]), None),
    }


@pytest.mark.parametrize("kind", ["mask_lm", "match", "mrc", "windows", "every pass"])
def test_other_readers_give_the_batches_that_they_give_with_no_table(micro, monkeypatch, kind):
    def fresh():
        return batches(alone(micro, *_others()[kind]))

    assert without_tables(monkeypatch, fresh) == fresh() == fresh()


def test_a_reader_of_ones_own_is_cached_and_may_change_its_pieces(micro, monkeypatch, tokenized):
    class Backwards(mh.readers.ClassifyReader):
        def collate(self, examples, mode, seeds):
            sequences = []
            for example in examples:
                (pieces,) = self.tokenizer.pieces([f"please {example.inputs['text']}"])
                pieces.ids[:] = pieces.ids[::-1].copy()
                sequences.append(self.tokenizer.frame(pieces.ids))
            return mh.TaskBatch(examples, mh.Tokens.pack(sequences), self.targets(examples))

    def fresh():
        tokenized.clear()
        return batches(alone(micro, Backwards(requests(24))))

    alone(micro, mh.readers.ClassifyReader(requests(24)))
    assert without_tables(monkeypatch, fresh) == fresh() == fresh()
    assert tokenized == []


def test_a_changed_file_or_tokenizer_is_not_served_stale(micro, tmp_path, monkeypatch):
    backbone, rows, path = shutil.copytree(micro, tmp_path / "backbone"), reviews(16), tmp_path / "rows.jsonl"

    def fresh():
        return batches(alone(backbone, mh.readers.ClassifyReader(path)))

    write_rows(path, rows)
    first, stamp = fresh(), path.stat().st_mtime_ns
    write_rows(path, [row | {"text": row["text"].replace("stay", "taxi")} for row in rows])
    os.utime(path, ns=(stamp, stamp))
    assert first != (second := fresh()) == without_tables(monkeypatch, fresh)
    (backbone / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[::-1]]))
    assert second != fresh() == without_tables(monkeypatch, fresh)


def test_a_cached_run_still_warns_of_cut_texts(micro, tokenized):
    for _ in range(2):
        tokenized.clear()
        with pytest.warns(mh.MultiheadWarning, match=r"max_len \(5 tokens\) are cut to fit \(16 cases"):
            alone(micro, mh.readers.ClassifyReader(reviews(16), max_len=5))
    assert tokenized == []


def test_tasks_that_predict_on_one_text_tokenize_it_once(micro, tokenized):
    model, texts = three_tasks(micro).predictor(), ["book a table in oslo", "what a lovely stay"]
    tokenized.clear()
    assert all(len(answer) == 3 for answer in model.predict(texts))
    assert tokenized == texts


def learn(tokenizer, texts, name="texts"):
    with TokenCache().recording(tokenizer, name, len(texts)) as learning:
        return [one.ids.tolist() for one in fit(learning, texts, None, 64)[0]]


def test_a_table_gives_the_tokenizers_own_pieces_for_known_and_new_texts_in_any_mix():
    tokenizer, parts = tokenizer_of(), ["", " ", "naïve", "北京", "\ud83d", "\0", "[MASK]", "unaffable", "x " * 200]

    def spelled(found):
        return [[(a.dtype, a.shape, a.tolist()) for a in (one.ids, one.offsets, one.words)] for one in found]

    for seed in range(12):
        draw = random.Random(seed)
        calls = [["".join(draw.choices(parts, k=2)) for _ in range(draw.randint(0, 9))] for _ in range(8)]
        calls[0] += ["a" + " " * 70_000 + "b"] * (seed == 6)
        with TokenCache().recording(tokenizer, str(seed % 3), 1) as table:
            during = [spelled(table.pieces(texts)) for texts in calls[:5]]
        expected = [spelled(tokenizer.pieces(texts)) for texts in calls]
        assert during == expected[:5]
        assert [spelled(table.pieces(texts)) for texts in calls] == expected
        assert table.pieces(["[MASK]"], keep_mask=True)[0].ids.tolist() == [tokenizer.mask_id]


def test_a_cache_that_cannot_be_written_or_is_held_by_another_only_costs_time(cache, monkeypatch, tokenized):
    tokenizer, texts = tokenizer_of(), [f"text number {number}" for number in range(200)]
    cache.parent.write_text("a file where the folder should be")
    expected = learn(tokenizer, texts)
    cache.parent.unlink()

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        assert learn(tokenizer, texts) == expected
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.suffix for path in cache.iterdir()} <= {".lock"}

    assert learn(tokenizer, texts) == expected
    (entry,) = cache.glob("*.bin")
    entry.unlink()
    monkeypatch.setattr(token_cache, "_PATIENCE_SECONDS", 0)
    with FileLock(entry.with_suffix(".lock")):
        assert learn(tokenizer, texts) == expected
    assert Counter(tokenized) == Counter(4 * texts)


def test_the_entries_used_least_recently_make_room(cache, monkeypatch):
    monkeypatch.setenv("MULTIHEAD_CACHE_MB", "7")
    store, (a, b, c, d, e) = Cache.of("tokens"), (letter * 32 for letter in "abcde")
    for age, key in enumerate((a, b, c), 1):
        store.write(key, [memoryview(bytes(2 * MB))])
        os.utime(cache / f"{key}.bin", (age, age))
    (cache / "notes.txt").write_text("not ours")
    assert store.read(a) == bytes(2 * MB)
    store.write(d, [memoryview(bytes(2 * MB))])
    store.write(e, [memoryview(bytes(8 * MB))])
    assert {path.stem for path in cache.iterdir()} == {a, c, d, "notes"}


def test_the_cache_is_in_the_users_folder_by_default_and_a_bad_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.delenv("MULTIHEAD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    learn(tokenizer_of(), ["private"])
    (entry,) = (tmp_path / "multihead" / "tokens").glob("*.bin")
    assert entry.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("MULTIHEAD_CACHE_MB", "2 GB")
    with pytest.raises(mh.ConfigError, match="MULTIHEAD_CACHE_MB is '2 GB'"):
        TokenCache()
