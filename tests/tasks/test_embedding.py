import numpy as np
import pytest

import multihead as mh
from multihead.readers import EmbeddingReader
from tests.micro import same, weights_of, write_backbone
from tests.tasks.toys import partners

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
TRIPLETS = [
    {"text": "taxi to oslo", "text_b": "get me a taxi", "text_b_neg": "rain today"},
    {"text": "will it rain", "text_b": "rain in lima", "text_b_neg": "book a table"},
    {"text": "lovely stay", "text_b": "what a stay", "text_b_neg": "awful"},
]


def fitted(micro, rows, epochs=1, **options):
    task = mh.Trainer("search", mh.backbones.load(micro, dropout=0.0), mh.heads.Embedding())
    task.fit_reader(EmbeddingReader(rows), epochs, progress=False, **options)
    return task


def vectors(task, texts):
    return np.array([answer["search"]["vector"] for answer in task.predictor().predict(texts)])


def test_pairs_that_are_labelled_as_mismatches_become_negatives():
    rows = [("a", "yes", 1), ("a", "no", 0), ("a", "never", "0"), ("b", "no", 0)]
    reader = EmbeddingReader([dict(zip(("query", "passage", "label"), row, strict=True)) for row in rows])
    assert list(map(reader.describe, reader.read())) == [{"text": "a", "text_b": "yes", "text_b_neg": ["no", "never"]}]
    with pytest.raises(mh.DataError, match="For grades of similarity, use the task type regression"):
        EmbeddingReader([{"text": "a", "text_b": "b", "label": 3.5}]).read()


@pytest.mark.slow
def test_the_loss_is_that_of_sentence_transformers(micro, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    task = fitted(micro, TRIPLETS, batch_size=3)
    task.save(tmp_path / "model")
    peer = SentenceTransformer(
        str(mh.export(tmp_path / "model", tmp_path / "peer", format="sentence-transformers").path)
    )
    columns = [peer.preprocess([row[key] for row in TRIPLETS]) for key in TRIPLETS[0]]
    wanted = MultipleNegativesRankingLoss(peer.eval())(columns, None).item()
    assert task.train_one_step(task.get_one_batch()).losses["search"] == pytest.approx(wanted, abs=1e-4)


def test_a_partner_that_stands_in_another_row_too_is_no_negative(micro):
    task = fitted(
        micro, [{"text": text, "text_b": partner} for text in ("oslo", "lima") for partner in ("now", "soon")]
    )
    assert task.train_one_step(task.get_one_batch()).losses["search"] == pytest.approx(0, abs=1e-6)


def test_a_frozen_encoder_leaves_nothing_to_learn_and_that_is_said(micro):
    with pytest.warns(mh.MultiheadWarning, match="'search' learns nothing"):
        fitted(micro, TRIPLETS, frozen_layers=2)


def test_micro_batches_leave_the_negatives_as_they_are(micro):
    whole, divided = (fitted(micro, partners(16), batch_size=8, micro_batch_size=size) for size in (None, 2))
    before = weights_of(whole.backbone)
    for task in (whole, divided):
        task.train()
    assert same(weights_of(whole.backbone), weights_of(divided.backbone))
    assert not same(before, weights_of(whole.backbone))


def test_each_text_is_ranked_against_all_the_sets_candidates_in_whichever_batch(micro):
    rows = [
        row | {"text_b": f"{row['text_b']} {row['text']} {'now ' * (at % 40)}"} for at, row in enumerate(partners(150))
    ]
    task = fitted(micro, rows)
    queries, candidates = (list(dict.fromkeys(row[key] for row in rows)) for key in ("text", "text_b"))
    orders = np.argsort(-vectors(task, queries) @ vectors(task, candidates).T)
    right = {(row["text"], row["text_b"]) for row in rows}
    ranks = np.array(
        [
            1 + [(query, candidates[at]) in right for at in order].index(True)
            for query, order in zip(queries, orders, strict=True)
        ]
    )
    assert ranks.max() > 1
    wanted = {"mrr": np.mean(1 / ranks), "recall_at_1": np.mean(ranks == 1)}
    assert task.predictor().evaluate({"search": rows})["search"] == pytest.approx(wanted)


@pytest.mark.slow
def test_a_student_learns_the_cosines_of_a_wider_teacher(micro, tmp_path):
    teacher = fitted(write_backbone(tmp_path, width=24), partners(64), 30, optimizer={"lr": 5e-3})
    teacher.train()
    texts = sorted({row["text"] for row in partners(64)})
    student = mh.Trainer("search", mh.backbones.load(micro, dropout=0.0), teacher=teacher.predictor(), unlabelled=texts)
    student.fit_reader(None, 30, optimizer={"lr": 5e-3}, progress=False)

    def gap():
        ours, theirs = vectors(student, texts), vectors(teacher, texts)
        return np.abs(ours @ ours.T - theirs @ theirs.T).mean()

    before = gap()
    student.train()
    assert gap() < before / 4
