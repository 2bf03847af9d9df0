import itertools
import json
import random
import warnings

import numpy as np
import pytest

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError, DataError, MultiheadWarning
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.spec import check_arrays
from multihead.decoding.sequence_label import SequenceLabelDecoder
from multihead.engine import paddle
from multihead.heads import SequenceLabel
from multihead.heads.crf import crf_loss
from multihead.readers import SequenceLabelReader
from tests.text.samples import tokenizer_of

ENCODER = EncoderInfo("bert", width=8, depth=2, vocab_size=100, embedding_width=8, max_len=512)
WORDS, TAGS = ["fly", "to", "New", "York"], ["O", "O", "B-city", "I-city"]
BIO = ["O", "B-x", "I-x", "B-y", "I-y"]
BIOES = ["O", "B-x", "I-x", "E-x", "S-x"]


def bound(labels, max_len=128, **options):
    reader = SequenceLabelReader(labels=labels, **options)
    return reader.bind(tokenizer_of(), reader.learn([]), max_len)


def sentences(*sizes):
    return [Example({"words": ["a"] * size}) for size in sizes]


def total_of(path, scores, transitions):
    edge = scores.shape[1]
    return scores[range(len(path)), path].sum() + transitions[(edge, *path), (*path, edge)].sum()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.conll", "fly O\nto O\nNew B-city\nYork I-city", {}),
        ("a.jsonl", json.dumps({"tokens": WORDS, "tags": TAGS}), {}),
        ("a.jsonl", json.dumps({"tokens": WORDS, "ner_tags": [0, 0, 1, 2]}), {"labels": ["O", "B-city", "I-city"]}),
        ("a.jsonl", json.dumps({"w": WORDS, "t": TAGS}), {"text": "w", "label": "t"}),
        ("a.tsv", "text_a\tlabel\nfly  to New York \tO O B-city I-city\n", {}),
        ("a.tsv", "text_a\tlabel\nfly\x02to\x02New\x02York\tO\x02O\x02B-city\x02I-city\n", {}),
        ("a.csv", f'words,tags\n"{WORDS}","{TAGS}"\n', {}),
        ("a.csv", f"words,tags\n{np.array(WORDS)},{np.array(TAGS)}\n", {}),
    ],
)
def test_every_way_of_writing_a_sentence_gives_the_same_example(tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    reader = SequenceLabelReader(tmp_path / name, **options)
    assert [reader.describe(example) for example in reader.read()] == [{"words": WORDS, "tags": TAGS}]


def test_palms_label_map_orders_the_tags(tmp_path):
    (tmp_path / "label_map.json").write_text('{"O": 2, "B-city": 0, "I-city": 1}')
    reader = SequenceLabelReader([{"words": WORDS, "tags": TAGS}], labels=tmp_path / "label_map.json")
    schema = reader.learn(reader.read())
    assert (schema.labels, schema.counts, schema.facts["scheme"]) == (("B-city", "I-city", "O"), (1, 1, 2), "BIO")


def test_a_no_break_space_stays_in_its_word_if_the_tags_say_so():
    [example] = SequenceLabelReader([{"text": "pay 10\xa0000", "tags": "O B-sum"}]).read()
    assert example.inputs == {"words": ["pay", "10\xa0000"]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"words": [*WORDS, "now"], "tags": TAGS}, "line 2: 5 words, but 4 tags"),
        ({"words": WORDS, "tags": ["O", "", "O", "O"]}, "line 2: the word 'to' has an empty tag"),
        ({"words": ["a", None], "tags": ["O", "O"]}, "line 2: None is among the words"),
        ({"words": ["a"], "tags": [{"start": 0}]}, "line 2: .* is among the tags"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(tmp_path, row, message):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps({'words': WORDS, 'tags': TAGS})}\n{json.dumps(row)}\n")
    with pytest.raises(DataError, match=message):
        SequenceLabelReader(tmp_path / "a.jsonl").read()


@pytest.mark.parametrize(("tags", "message"), [("B-x I-x 0", "except for '0'"), ("0 1 2", "tags are numbers")])
def test_doubtful_tags_get_a_warning(tags, message):
    reader = SequenceLabelReader([{"words": "a b c", "tags": tags}])
    with pytest.warns(MultiheadWarning, match=message):
        reader.learn(reader.read())


def test_an_overlap_as_large_as_a_window_is_refused():
    with pytest.raises(ConfigError, match="overlap is 14"):
        bound(BIO, max_len=16, overlap=14)


def test_align_shows_each_words_pieces_beside_its_tag():
    example = Example({"words": ["snowboarding", "\u200b"]}, ("B-x", "O"))
    assert bound(BIO).align(example) == [("snow ##boarding", "B-x"), ("[UNK]", "O")]


@pytest.mark.parametrize(
    ("path", "rows", "tags", "scheme"),
    [
        ("atis/train", 4478, 120, "BIO"),
        ("wnut17/wnut17train.conll", 3394, 13, "BIO"),
        ("ud-ewt/en_ewt-ud-dev.conllu", 2001, 17, "plain"),
    ],
)
def test_public_data_is_read_as_it_lies(data, path, rows, tags, scheme):
    reader = SequenceLabelReader(data / path)
    examples = reader.read()
    schema = reader.learn(examples)
    assert (len(examples), len(schema.labels), schema.facts["scheme"]) == (rows, tags, scheme)


def test_the_raw_text_of_atis_is_split_as_its_words_are(data):
    reader = SequenceLabelReader(data / "atis/train")
    reader = reader.bind(tokenizer_of(), reader.learn(reader.read()), 128)
    for example in reader.with_source(data / "atis/dev").read():
        words = example.inputs["words"]
        assert reader.sentence(Example({"text": " ".join(words) + "?"})).words == [*words, "?"]


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("labels", [BIO, BIOES])
def test_decoding_finds_the_best_valid_sequences_and_their_probabilities(labels, crf):
    reader, rng = bound(labels, max_len=5), np.random.default_rng(0)
    decoder = SequenceLabelDecoder(reader.schema, {})
    allowed = decoder.scheme.allowed(labels)
    for _ in range(8):
        batch = reader.collate(sentences(3, 0, 1, 4, 2), "predict", [])
        logits = rng.normal(0, 3, (len(batch.tokens.token_ids), 5)).astype(np.float32)
        transitions = rng.normal(0, 2 * crf, (6, 6)).astype(np.float32)
        found = decoder.decode({"logits": logits} | ({"transitions": transitions} if crf else {}), batch, top_k=3)
        rules = np.where(allowed, transitions, -np.inf)
        for own, prediction in zip(np.split(logits[batch.details.firsts], [3, 3, 4, 8]), found, strict=True):
            paths = [list(path) for path in itertools.product(range(5), repeat=len(own))]
            shares = np.exp([total_of(path, own, rules) for path in paths])
            best = [at for at in np.argsort(-shares)[:3] if shares[at]]
            assert [one["tags"] for one in prediction["top_k"]] == [[labels[t] for t in paths[at]] for at in best]
            assert [one["score"] for one in prediction["top_k"]] == pytest.approx(shares[best] / shares.sum(), abs=1e-5)
            assert prediction["tags"] == prediction["top_k"][0]["tags"]


def test_spans_quote_the_users_own_text():
    reader, text = bound(BIO), "👩\u200d👧 to  Sa\u0303o\nPaulo?"
    batch = reader.collate([Example({"text": text}), Example({"text": ""})], "predict", [])
    logits = np.zeros((len(batch.tokens.token_ids), 5), np.float32)
    logits[batch.details.firsts, [0, 0, 1, 2, 0]] = np.log(16)
    full, empty = json.loads(json.dumps(SequenceLabelDecoder(reader.schema, {}).decode({"logits": logits}, batch)))
    assert full["spans"] == [{"start": 8, "end": 18, "text": text[8:18], "label": "x", "score": pytest.approx(0.8)}]
    assert [text[start:end] for start, end in full["offsets"]] == full["words"]
    assert empty == {"words": [], "offsets": [], "tags": [], "spans": []}


@pytest.mark.parametrize("labels", [BIO, [*BIOES, "B-y", "E-y"], ["O", "B", "I"]])
def test_span_scores_equal_seqevals(labels):
    seqeval = pytest.importorskip("seqeval.metrics")
    decoder, rng = SequenceLabelDecoder(bound(labels).schema, {}), random.Random(0)
    right = [rng.choices([*labels, "B-unseen"], k=rng.randint(1, 12)) for _ in range(200)]
    given = [[tag if rng.random() < 0.7 and tag in labels else rng.choice(labels) for tag in tags] for tags in right]
    judged = [(Example({}, tuple(tags)), {"tags": own}) for tags, own in zip(right, given, strict=True)]
    with warnings.catch_warnings(action="ignore"):
        report = seqeval.classification_report(right, given, output_dict=True)
    expected = {key: {name.removesuffix("-score"): v for name, v in row.items()} for key, row in report.items()}
    assert list(decoder.metrics(judged).items()) == [
        (name, pytest.approx(expected["micro avg"][name])) for name in ("f1", "precision", "recall")
    ]
    labelled = {key.replace("_", "span"): pytest.approx(row) for key, row in expected.items() if "avg" not in key}
    assert decoder.per_label(judged) == labelled


def test_plain_tags_are_scored_by_word_and_unlabelled_rows_not_at_all():
    decoder = SequenceLabelDecoder(bound(["NOUN", "VERB", "O"]).schema, {})
    example, prediction = Example({}, ("NOUN", "VERB", "O", "ADJ")), {"tags": ["NOUN", "VERB", "O", "VERB"]}
    judged = [(example, prediction), (Example({}), {"tags": ["VERB"]})]
    assert next(iter(decoder.metrics(judged).items())) == ("accuracy", 0.75)
    assert decoder.confusions(judged)[-1] == ("ADJ", "VERB")
    assert (decoder.error(example, prediction), decoder.error(example, {"tags": example.target})) == (1, 0)


@pytest.mark.parametrize("spread", [1.0, 30.0])
def test_the_crf_loss_and_its_gradients_equal_a_sum_over_all_sequences(spread):
    rng, bounds = np.random.default_rng(0), np.array([0, 3, 3, 4, 8, 10])
    tags, arrays = rng.integers(3, size=10), [rng.normal(0, spread, shape) for shape in ((10, 3), (4, 4))]
    ours = [paddle.to_tensor(array, "float32", stop_gradient=False) for array in arrays]
    loss = crf_loss(*ours, np.arange(10), tags, bounds)
    (loss * 0.5).backward()

    expected, slopes = 0.0, [np.zeros_like(array) for array in arrays]
    for start, end in ((0, 3), (3, 4), (4, 8), (8, 10)):
        paths = [list(path) for path in itertools.product(range(3), repeat=end - start)]
        totals = np.array([total_of(path, arrays[0][start:end], arrays[1]) for path in paths])
        right, everything = paths.index(tags[start:end].tolist()), np.logaddexp.reduce(totals)
        expected += everything - totals[right]
        for at, path in enumerate(paths):
            share = 0.5 * (np.exp(totals[at] - everything) - (at == right))
            slopes[0][range(start, end), path] += share
            np.add.at(slopes[1], ((3, *path), (*path, 3)), share)
    assert float(loss) == pytest.approx(expected, rel=1e-5)
    for tensor, slope in zip(ours, slopes, strict=True):
        np.testing.assert_allclose(tensor.grad.numpy(), slope, atol=1e-5)


@pytest.mark.parametrize("crf", [False, True])
def test_rows_without_known_tags_add_nothing_to_the_loss(crf):
    reader, head = bound(BIO, max_len=6), SequenceLabel(crf=crf, dropout=0)
    head.attach(ENCODER, reader.schema)
    table = paddle.randn([tokenizer_of().vocab_size, 8])

    def loss_of(*examples):
        arrays = reader.collate(examples, "eval", []).arrays
        check_arrays(arrays, reader.outputs_attr, "the reader")
        inputs = {name: paddle.to_tensor(array) for name, array in arrays.items()}
        total, count = head.loss(head({"token_states": table[inputs["token_ids"]]}), inputs)
        total.backward()
        return float(total), count

    tagged = Example({"words": list("abcdefg")}, ("O", "B-x", "I-x", "O", "O", "B-y", "O"))
    others = [Example({"words": ["x", "y"]}), Example({"words": []}), Example({"words": ["z"]}, ("B-new",), "line 9")]
    assert loss_of(others[0], tagged, *others[1:]) == (pytest.approx(loss_of(tagged)[0]), 7)
    assert loss_of(*others) == loss_of(others[1]) == (0, 0)
    notes = Notes()
    reader.check([tagged, *others], notes)
    with pytest.warns(MultiheadWarning, match=r"misses: 'B-new' \(line 9\)"):
        notes.report()


def test_the_checkpoints_classifier_is_adopted_only_for_the_same_tags():
    weights = {"classifier.weight": np.ones((8, 3), np.float32), "classifier.bias": np.float32([1, 2, 3])}
    own, biases = OwnHead("token", weights, ("O", "B-x", "I-x")), []
    for labels in (("B-x", "I-x", "O"), ("B-y", "I-y", "O")):
        head = SequenceLabel()
        head.attach(ENCODER, Schema(labels))
        head.start_from(own)
        biases.append(head.as_own_head().weights["classifier.bias"].tolist())
    assert biases == [[2, 3, 1], [0, 0, 0]]
