"""Sentence-level tasks that read a long text in windows."""

import json
import random

import numpy as np
import pytest

import multihead as mh
from multihead import heads, readers
from multihead.runs.fingerprints import filled_in, unchanged
from tests.distributed.mix import largest_gap
from tests.distributed.parts import train_here
from tests.inference.models import LABELLED, PAIRS, TAGGED, near, write_random
from tests.micro import FILLERS, MOODS, WORDS, requests, run_command, same, weights_of, write_rows
from tests.server.processes import Server

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


@pytest.fixture(scope="module")
def tokenizer(micro):
    return mh.backbones.load(micro).tokenizer


def windows_of(tokenizer, given, max_len, windows=True):
    reader = readers.ClassifyReader(windows=windows).bind(tokenizer, mh.Schema(("a", "b")), max_len)
    batch = reader.collate([mh.Example({key: " ".join(words) for key, words in given.items()})], "predict", [0])
    return [tokenizer.tokens(sequence.ids)[1:-1] for sequence in batch.tokens.sequences()], list(batch.cut)


def test_windows_overlap_by_a_quarter_and_cover_the_text(tokenizer):
    assert windows_of(tokenizer, {"text": WORDS[:17]}, 10) == ([WORDS[:8], WORDS[6:14], WORDS[12:17]], [])
    assert windows_of(tokenizer, {"text": []}, 10) == ([[]], [])


@pytest.mark.parametrize(("windows", "count", "cut"), [(1, 1, [0]), (2, 2, [0]), (3, 3, []), (9, 3, [])])
def test_a_text_is_cut_only_if_it_needs_more_windows_than_it_may_have(tokenizer, windows, count, cut):
    found, lost = windows_of(tokenizer, {"text": WORDS[:20]}, 10, windows)
    assert (len(found), lost) == (count, cut)


def test_true_allows_sixteen_windows(tokenizer):
    found, lost = windows_of(tokenizer, {"text": WORDS * 1000}, 10)
    assert (len(found), lost) == (16, [0])


def test_the_shorter_text_of_a_pair_is_in_every_window(tokenizer):
    long, short, parts = WORDS[:12], ["oslo"], [WORDS[:8], WORDS[6:12]]
    assert windows_of(tokenizer, {"text": long, "text_b": short}, 12) == ([[*p, "[SEP]", "oslo"] for p in parts], [])
    assert windows_of(tokenizer, {"text": short, "text_b": long}, 12) == ([["oslo", "[SEP]", *p] for p in parts], [])
    assert windows_of(tokenizer, {"text": long, "text_b": WORDS[:9]}, 12)[1] == [0]


@pytest.mark.parametrize("windows", [-1, 2.5, "many"])
def test_windows_is_a_flag_or_a_count(windows):
    with pytest.raises(mh.ConfigError, match="windows"):
        readers.ClassifyReader(windows=windows)


def documents(count, seed=0):
    """Two to five windows of filler. Only the last words tell the mood."""
    draw, rows = random.Random(seed), []
    for mood in draw.choices(list(MOODS), k=count):
        rows.append({"text": " ".join([*draw.choices(FILLERS, k=draw.randint(14, 50)), MOODS[mood]]), "label": mood})
    return rows


def labelled(kind, rows):
    if kind == "match":
        return [{"text": "stay", "text_b": row["text"], "label": int(row["label"] == "good")} for row in rows]
    label = {"classify": str, "multi_label": lambda mood: [mood], "regression": lambda mood: len(mood)}[kind]
    return [row | {"label": label(row["label"])} for row in rows]


KINDS = {
    "classify": (readers.ClassifyReader, heads.Classify, "accuracy"),
    "multi_label": (readers.MultiLabelReader, heads.MultiLabel, "micro_f1"),
    "regression": (readers.RegressionReader, heads.Regression, "pearson"),
    "match": (readers.MatchReader, heads.Match, "auc"),
}


def score_after_training(micro, kind, windows, **options):
    reader, head, metric = KINDS[kind]
    tasks = [mh.Trainer("mood", mh.backbones.load(micro), head())]
    trainer = mh.MultiHeadTrainer(tasks, batch_size=16, progress=False, **{"optimizer": {"lr": 3e-3}} | options)
    data = reader(labelled(kind, documents(320)), max_len=16, windows=windows)
    trainer.fit_readers_with_mixratio({"mood": data}, num_epochs=4)
    trainer.train()
    return trainer.predictor().evaluate({"mood": labelled(kind, documents(100, 1))})["mood"][metric]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_few_words_at_the_end_of_a_long_text_decide_the_answer(micro, kind):
    # A regression that reads these texts in one long sequence gets 0.91 too.
    assert score_after_training(micro, kind, True) > (0.9 if kind == "regression" else 0.95)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classify", "match"])
def test_the_frozen_fit_learns_from_the_windows(micro, kind):
    assert score_after_training(micro, kind, True, max_steps=1, optimizer={"lr": 1e-9}) > 0.8


@pytest.mark.slow
def test_without_windows_the_end_is_lost_and_the_warning_names_the_option(micro):
    with pytest.warns(mh.MultiheadWarning, match="without `windows: true`, texts longer than max_len"):
        assert score_after_training(micro, "classify", False) < 0.7


@pytest.mark.slow
def test_micro_batches_of_a_pass_that_other_tasks_share_give_the_same_weights(micro):
    def trained(**options):
        backbone = mh.backbones.load(micro, dropout=0)
        tasks = [
            mh.Trainer("whole", backbone, heads.Classify(dropout=0)),
            mh.Trainer("start", backbone, reuse_head_with="whole"),
            mh.Trainer("slots", backbone, heads.SequenceLabel(dropout=0)),
        ]
        trainer = mh.MultiHeadTrainer(tasks, batch_size=8, max_len=8, progress=False, **options)
        rows = requests(24)
        data = {"whole": readers.ClassifyReader(rows, windows=True), "start": readers.ClassifyReader(rows)}
        trainer.fit_readers_with_mixratio(data | {"slots": readers.SequenceLabelReader(rows)}, num_epochs=1)
        trainer.train()
        return weights_of(backbone)

    whole, divided = trained(), trained(micro_batch_tokens=20)
    assert not same(whole, weights_of(mh.backbones.load(micro)))
    for name, weight in whole.items():
        np.testing.assert_allclose(divided[name], weight, atol=2e-5)


@pytest.fixture
def config(micro, tmp_path):
    task = {"type": "classify", "max_len": 16, "windows": 3, "head": {"dropout": 0}}
    task |= {split: str(write_rows(tmp_path / f"{split}.jsonl", documents(32, split))) for split in ("train", "dev")}
    settings = {"backbone": {"name": str(micro), "dropout": 0}, "num_epochs": 2, "batch_size": 8}
    (tmp_path / "config.yml").write_text(json.dumps(settings | {"output": "run", "tasks": {"mood": task}}))
    return tmp_path / "config.yml"


@pytest.mark.slow
def test_two_ranks_give_the_weights_of_one(config, tmp_path):
    done = run_command("train", config, f"output={tmp_path / 'two'}", "--nproc", 2)
    assert done.returncode == 0, done.stderr
    train_here(config, tmp_path / "one")
    assert largest_gap(tmp_path / "two", tmp_path / "one") < 1e-4


@pytest.mark.slow
def test_inspect_counts_the_texts_in_windows_and_those_that_are_still_cut(config):
    lengths = [len(row["text"].split()) for row in documents(32, "train")]
    lines = [" ".join(line.split()) for line in run_command("inspect", config).stdout.splitlines()]
    assert any(line.startswith("read in windows 32 ") for line in lines)
    assert any(line.startswith(f"cut by max_len 16 {sum(length > 36 for length in lengths)} ") for line in lines)


def random_model(folder, windows):
    options = {"max_len": 80, "windows": windows}
    parts = {
        "intent": (readers.ClassifyReader(LABELLED, **options), heads.Classify(pooling="mean")),
        "start": (readers.ClassifyReader(LABELLED, max_len=80), "intent"),
        "stars": (readers.RegressionReader(PAIRS, text="text", **options), heads.Regression(pooling="first")),
        "match": (readers.MatchReader(PAIRS, **options), heads.Match(pooling="pooler")),
        "slots": (readers.SequenceLabelReader(TAGGED), heads.SequenceLabel()),
    }
    return write_random(folder / "model", parts)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("windows"), 4)


INPUTS = [{"text": " ".join(WORDS[:count]), "text_b": "a b"} for count in (30, 2, 0, 37, 5, 22)]


def test_a_short_text_gets_exactly_the_answer_that_it_gets_without_windows(run, tmp_path):
    short = [given for given in INPUTS if len(given["text"]) < 40]
    assert mh.load(run).predict(short) == mh.load(random_model(tmp_path, False)).predict(short)


def test_an_answer_does_not_depend_on_its_batch_mates(run):
    model = mh.load(run)
    answers = model.predict(INPUTS)
    assert answers == near([model.predict(given) for given in INPUTS], 1e-5)
    assert answers[0]["intent"] != near(answers[0]["start"])


def test_the_texts_that_the_limit_cuts_are_counted(run):
    with pytest.warns(mh.MultiheadWarning, match=r"With `windows: 4`.* cut to fit for task 'intent' \(2 cases"):
        mh.load(run).predict(["a " * 400, "a " * 200, "b " * 400], tasks=["intent"])


def test_a_long_candidate_and_its_negatives_each_get_their_own_score(run):
    model, texts = mh.load(run), [given["text"] for given in INPUTS]
    scores = [answer["match"]["score"] for answer in model.predict([{"text": "a", "text_b": t or "b"} for t in texts])]
    ranked = [text or "b" for _, text in sorted(zip(scores, texts, strict=True))]
    rows = [{"text": "a", "text_b": ranked[-3], "text_b_neg": ranked[:-3] + ranked[-2:]}]
    assert model.evaluate({"match": rows})["match"]["mrr"] == pytest.approx(1 / 3)


@pytest.mark.slow
def test_an_onnx_export_reads_the_same_windows(run, tmp_path):
    import onnx

    folder = mh.export(run, tmp_path / "onnx").path
    exported, model = mh.load(folder), mh.load(run)
    for tasks in (None, ["intent"], ["start"]):
        assert exported.predict(INPUTS, tasks=tasks) == near(model.predict(INPUTS, tasks=tasks))
    graph = onnx.load(folder / "model.onnx").graph
    fields = {given.name for given in graph.input if "/" in given.name}
    assert fields == {"intent/window_offsets", "stars/window_offsets", "match/window_offsets"}
    rows = {output.name: output.type.tensor_type.shape.dim[0].dim_param for output in graph.output}
    assert rows["start/logits"] == "batch" != rows["intent/logits"]


@pytest.mark.slow
def test_the_server_reads_the_same_windows(run, tmp_path):
    with Server(run, tmp_path) as server:
        status, answer = server.post({"inputs": INPUTS})
    assert (status, answer["predictions"]) == (200, near(mh.load(run).predict(INPUTS)))


def test_a_head_with_a_forward_of_its_own_must_say_that_it_combines_windows(micro):
    class Doubled(heads.Classify):
        def forward(self, inputs):
            return {"logits": 2 * super().forward(inputs)["logits"]}

    backbone = mh.backbones.load(micro)
    mh.check_io("task", readers.ClassifyReader(), backbone, Doubled())
    with pytest.raises(mh.SpecError, match="does not combine a text's windows"):
        mh.check_io("task", readers.ClassifyReader(windows=True), backbone, Doubled())
    Doubled.combines_windows = True
    mh.check_io("task", readers.ClassifyReader(windows=True), backbone, Doubled())


def test_a_task_that_goes_on_without_its_windows_gets_a_warning(micro, tmp_path):
    first = mh.Trainer("t", mh.backbones.load(micro), heads.Classify(init="random"))
    first.fit_reader(readers.ClassifyReader(requests(8), windows=True))
    first.save(tmp_path / "model")
    later = mh.Trainer("t", mh.backbones.load(tmp_path / "model"))
    with pytest.warns(mh.MultiheadWarning, match="Set `windows` again"):
        later.fit_reader(readers.ClassifyReader(requests(8)), start_from=tmp_path / "model")


def test_a_checkpoint_from_before_the_option_counts_as_trained_without_it():
    assert filled_in({"tasks": ["mood"]})["tasks.mood.windows"] is False
    assert unchanged([{"max_len": 9}], [{"max_len": 9, "windows": False}])
    assert not unchanged([{"max_len": 9}], [{"max_len": 9, "windows": True}])
