import functools
import itertools

import numpy as np
import pytest

from multihead.core.encoder import EncoderInfo
from multihead.core.errors import DataError, MultiheadWarning
from multihead.core.records import Example
from multihead.core.spec import check_arrays
from multihead.decoding.dependency import DependencyDecoder, best_tree
from multihead.engine import paddle
from multihead.heads import Dependency
from multihead.readers import DependencyReader
from tests.text.samples import tokenizer_of

ENCODER = EncoderInfo("bert", width=8, depth=2, vocab_size=100, embedding_width=8, max_len=512)
ROW = {"words": ["dogs", "bark", "loudly"], "heads": [2, 0, 2], "relations": ["nsubj", "root", "advmod"]}


def is_a_tree(heads):
    reached = {0}
    for _ in heads:
        reached |= {word for word, head in enumerate(heads, 1) if head in reached}
    return list(heads).count(0) == 1 and len(reached) == len(heads) + 1


@functools.cache
def all_trees(size):
    return np.array([heads for heads in itertools.product(range(size + 1), repeat=size) if is_a_tree(heads)])


def total_of(trees, scores):
    words = np.arange(len(scores))
    return scores[words, np.where(trees > 0, trees - 1, words)].sum(axis=-1)


def chain(size):
    words = [chr(ord("a") + at % 26) for at in range(size)]
    return Example({"words": words}, tuple((at, "nsubj" if at else "root") for at in range(size)))


@pytest.fixture(scope="module")
def parser():
    """A bound reader, its decoder, and a function from examples to an untrained head's batch, scores and loss."""
    reader = DependencyReader([ROW])
    reader = reader.bind(tokenizer_of(), reader.learn(reader.read()), 12)
    head = Dependency(dropout=0, arc_size=6, relation_size=4)
    head.attach(ENCODER, reader.schema)
    rng = np.random.default_rng(0)
    for parameter in head.parameters():
        parameter.set_value(rng.normal(0, 0.4, parameter.shape).astype(np.float32))
    table = rng.normal(size=(tokenizer_of().vocab_size, 8)).astype(np.float32)

    def run(*examples):
        batch = reader.collate(examples, "eval", [])
        check_arrays(batch.arrays, reader.outputs_attr, "the reader")
        scores = head({"token_states": paddle.to_tensor(table[batch.tokens.token_ids])})
        total, count = head.loss(scores, {name: paddle.to_tensor(array) for name, array in batch.arrays.items()})
        total.backward()
        return batch, {name: tensor.numpy() for name, tensor in scores.items()}, (float(total), count)

    return reader, DependencyDecoder(reader.schema, {}), run


def test_the_best_tree_is_the_best_of_all_trees_with_one_root():
    rng = np.random.default_rng(0)
    for trial in range(600):
        size = trial % 5 + 1
        scores = rng.normal(0, 2, (size, size)) + np.eye(size) * rng.choice([-5, 0, 5])
        scores = scores.round() if trial % 3 == 0 else scores
        heads = best_tree(scores)
        assert is_a_tree(heads.tolist())
        assert total_of(heads, scores) == pytest.approx(total_of(all_trees(size), scores).max())


@pytest.mark.parametrize("fill", [None, 0.0, np.nan, -np.inf])
def test_any_scores_give_a_tree(fill):
    scores = np.random.default_rng(0).normal(size=(150, 150)) if fill is None else np.full((150, 150), fill)
    assert is_a_tree(best_tree(scores).tolist())


def test_conllu_and_records_give_the_same_example(tmp_path):
    lines = ["1-2\tdogsbark" + "\t_" * 8]
    lines += [f"{n}\t{w}\t_\tX\t_\t_\t{h}\t{r}\t_\t_" for n, (w, h, r) in enumerate(zip(*ROW.values(), strict=True), 1)]
    (tmp_path / "a.conllu").write_text("\n".join([*lines, "", "1\tbare" + "\t_" * 8]))
    reader = DependencyReader(tmp_path / "a.conllu")
    parsed, bare = reader.read()
    [spaced] = DependencyReader([{key: " ".join(map(str, value)) for key, value in ROW.items()}]).read()
    assert reader.describe(parsed) == reader.describe(spaced) == ROW
    assert bare.target is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": [2, 0]}, "3 words, but 2 heads"),
        ({"heads": [4, 0, 2]}, "word 1 .*\n.* from 1 to 3"),
        ({"heads": [2, 2, 0]}, "word 2 "),
        ({"heads": [2, -1, 2]}, "word 2 "),
        ({"relations": ["nsubj", "", "advmod"]}, "word 2 .* no relation"),
    ],
)
def test_a_faulty_row_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        DependencyReader([ROW | change]).read()


@pytest.mark.parametrize("heads", [[0, 0, 2], [2, 1, 0]])
def test_heads_that_make_no_tree_get_a_warning(heads):
    with pytest.warns(MultiheadWarning, match="do not make a tree"):
        DependencyReader([ROW | {"heads": heads}]).read()


def test_a_treebank_is_read_as_it_lies(data):
    examples = DependencyReader(data / "ud-ewt/en_ewt-ud-dev.conllu").read()
    assert len(examples) == 2001
    assert all(is_a_tree([head for head, _ in example.target]) for example in examples[:200])


def test_a_sentence_over_many_windows_gets_one_tree_whose_root_alone_is_called_so(parser):
    _, decoder, run = parser
    batch, scores, _ = run(chain(45), Example({"text": ""}), Example({"text": "Dogs bark."}))
    long, empty, short = decoder.decode(scores, batch, top_k=2)
    assert (len(long["heads"]), short["words"]) == (45, ["Dogs", "bark", "."])
    assert empty == {"words": [], "offsets": [], "heads": [], "relations": [], "top_k": []}
    for found in (long, short):
        assert is_a_tree(found["heads"])
        assert [relation == "root" for relation in found["relations"]] == [head == 0 for head in found["heads"]]


def test_the_loss_scores_arcs_as_the_decoder_does(parser):
    _, decoder, run = parser
    example = Example(chain(40).inputs, tuple((head, "unseen") for head, _ in chain(40).target))
    batch, scores, (total, count) = run(example)
    [found] = decoder.decode(scores, batch, top_k=40)
    shares = [one["score"] for right, own in enumerate(found["top_k"]) for one in own if one["head"] == right]
    assert (total, count) == (pytest.approx(-np.log(shares).sum(), rel=1e-5), 40)


def test_a_sentences_loss_does_not_depend_on_its_batch_mates(parser):
    run = parser[2]
    examples, others = [chain(3), chain(70), chain(1), chain(9)], [Example({"words": []}), Example({"words": ["a"]})]
    assert run(*others, *examples)[2] == (pytest.approx(sum(run(one)[2][0] for one in examples), rel=1e-5), 83)
    assert run(*others)[2] == run(others[0])[2] == (0, 0)


def test_attachment_scores_count_words(parser):
    reader, decoder, _ = parser
    [example] = reader.read()
    prediction = {"heads": [2, 0, 1], "relations": ["advmod", "root", "advmod"]}
    assert list(decoder.metrics([(example, prediction)]).items()) == [("las", 1 / 3), ("uas", 2 / 3)]
    assert decoder.per_label([(example, prediction)])["advmod"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}
    assert (decoder.error(example, prediction), decoder.error(example, ROW)) == (2, 0)
