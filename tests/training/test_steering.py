import numpy as np
import pytest

import multihead as mh
from multihead import readers
from tests.micro import dev_readers, history, requests, reviews, same, saved_weights, three_tasks, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")


def steps(trainer, count):
    return [trainer.train_one_step(trainer.get_one_batch()) for _ in range(count)]


def layers_moved(trainer, count):
    encoder = trainer.trainers["intent"].backbone
    before, levels = weights_of(encoder), encoder.levels()
    steps(trainer, count)
    return {levels[name] for name, after in weights_of(encoder).items() if not np.array_equal(after, before[name])}


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("slanted_triangular", [(1 + 31 * share) / 32 for share in (0.5, 1, 1, 0.75, 0.5, 0.25)]),
    ],
)
def test_the_rate_follows_its_schedule(micro, schedule, expected):
    trainer = three_tasks(micro, max_steps=6, optimizer=mh.AdamW(1e-3, warmup=1 / 3, schedule=schedule))
    assert [record.lr * 1e3 for record in steps(trainer, 6)] == pytest.approx(expected, abs=1e-6)


def test_heads_learn_faster_and_lower_layers_slower(micro):
    trainer = three_tasks(micro, optimizer=mh.AdamW(1e-3, warmup=0, weight_decay=0, layer_decay=0.5))
    task = trainer.trainers["intent"]
    encoder, head = weights_of(task.backbone), weights_of(task.head)
    steps(trainer, 1)  # Adam's first step moves a weight by its rate
    moves = dict.fromkeys(range(3), 0)
    for name, after in weights_of(task.backbone).items():
        level = task.backbone.levels()[name]
        moves[level] = max(moves[level], np.abs(after - encoder[name]).max())
    assert list(moves.values()) == pytest.approx([2.5e-4, 5e-4, 1e-3], rel=1e-2)
    assert max(np.abs(after - head[name]).max() for name, after in weights_of(task.head).items()) == pytest.approx(
        1e-2, 1e-2
    )


def test_biases_and_norms_get_no_weight_decay(micro):
    trainers = [three_tasks(micro, optimizer=mh.AdamW(1e-3, warmup=0, weight_decay=decay)) for decay in (0, 1)]
    for trainer in trainers:
        steps(trainer, 1)
    plain, decayed = (weights_of(trainer.trainers["intent"].backbone) for trainer in trainers)
    for name in plain:
        assert np.array_equal(plain[name], decayed[name]) == ("norm" in name or name.endswith("bias")), name


def test_the_gradient_is_clipped_to_its_norm(micro):
    trainer = three_tasks(micro, optimizer=mh.AdamW(1e4, eps=1e4, clip=0.1, warmup=0, weight_decay=0, head_lr_scale=1))
    parts = [trainer.trainers["intent"].backbone, *(task.head for task in trainer.trainers.values())]
    before = list(map(weights_of, parts))
    (record,) = steps(trainer, 1)
    squares = [
        np.square(weights_of(part)[name] - old[name]).sum()
        for part, old in zip(parts, before, strict=True)
        for name in old
    ]
    assert record.grad_norm > 0.2 and np.sqrt(sum(squares)) == pytest.approx(0.1, rel=1e-3)


def test_frozen_layers_thaw_on_schedule(micro):
    trainer = three_tasks(micro, frozen_layers=mh.Scheduler({0: "all", 1: 1, 2: 0}))
    assert [layers_moved(trainer, 12) for _ in range(3)] == [set(), {2}, {0, 1, 2}]
    gradual = three_tasks(micro, frozen_layers="gradual", epochs=2)
    assert [layers_moved(gradual, 12) for _ in range(2)] == [{2}, {0, 1, 2}]


def test_a_loss_weight_scales_the_gradient_and_can_change_by_epoch(micro):
    plain, heavy = (steps(three_tasks(micro, mood={"loss_weight": weight}), 2)[1] for weight in (1, 3))
    assert heavy.tasks == ("mood",) and heavy.losses == plain.losses
    assert heavy.grad_norm == pytest.approx(3 * plain.grad_norm, rel=1e-4)
    records = steps(three_tasks(micro, mood={"loss_weight": mh.Scheduler({0: 0, 1: 1})}), 24)
    assert {(r.epoch, r.grad_norm > 0) for r in records if r.tasks == ("mood",)} == {(0, False), (1, True)}


def test_data_and_batch_size_change_by_epoch(micro):
    later = [row | {"label": f"very {row['label']}"} for row in reviews(20, 1)]
    data = mh.Scheduler({0: readers.ClassifyReader(reviews(64)), 2: readers.ClassifyReader(later)})
    trainer = three_tasks(micro, data={"mood": data}, mood={"batch_size": mh.Scheduler({0: 8, 1: 5})})
    assert trainer.plan.tasks["mood"].labels == ("bad", "good", "very bad", "very good")
    batches = [trainer.get_one_batch() for _ in range(trainer.plan.total_steps)]
    seen = {
        (one.step.epoch, len(task.examples), example.target.startswith("very"))
        for one in batches
        if (task := one.batch.tasks.get("mood"))
        for example in task.examples
    }
    assert seen == {(0, 8, False), (1, 5, False), (2, 5, True)}


def test_the_moving_average_is_what_gets_saved(micro, tmp_path):
    by_hand = three_tasks(micro, max_steps=20)
    encoder = by_hand.trainers["intent"].backbone
    average = weights_of(encoder)
    for count in range(1, 21):
        steps(by_hand, 1)
        decay = min(0.6, (1 + count) / (10 + count))
        average = {name: decay * average[name] + (1 - decay) * now for name, now in weights_of(encoder).items()}
    options = {"max_steps": 20, "checkpoint": {"every": 7}, "evaluation": {"select": "last"}}
    result = three_tasks(micro, optimizer={"lr": 3e-3, "ema": 0.6}, **options).train(tmp_path, dev=dev_readers())
    for name, expected in average.items():
        np.testing.assert_allclose(saved_weights(tmp_path)[f"backbone.{name}"], expected, atol=1e-6)
    assert mh.load(tmp_path).evaluate(dev_readers()) == result.scores == history(tmp_path)[-1]["dev"]


def test_the_best_model_is_kept_and_patience_ends_the_run(micro, tmp_path):
    # A dev set with its labels swapped gets worse as the task is learned.
    contrary = [row | {"label": "good" if row["label"] == "bad" else "bad"} for row in reviews(24, 1)]
    dev = {"mood": readers.ClassifyReader(contrary)}
    steering = {"evaluation": {"every": 10, "patience": 6}, "checkpoint": {"every": 5, "keep": 2}}
    trainer = three_tasks(micro, epochs=20, defaults=1, **steering)  # a fitted head would know the task from the start
    result = trainer.train(tmp_path, dev=dev)
    scored = {line["step"]: line["dev"] for line in history(tmp_path) if "dev" in line}
    assert list(scored) == list(range(10, result.steps + 1, 10)) and result.steps < trainer.plan.total_steps
    best = max(scores["mood"]["accuracy"] for scores in scored.values())
    assert result.scores["mood"]["accuracy"] == best > scored[result.steps]["mood"]["accuracy"]
    kept = {path.name for path in (tmp_path / "checkpoints").iterdir()}
    assert kept == {f"step-{step}" for step in (result.best_step, result.steps - 5, result.steps)}
    for checkpoint, step in ((None, result.best_step), ("best", result.best_step), ("latest", result.steps)):
        assert mh.load(tmp_path, checkpoint=checkpoint).evaluate(dev) == scored[step]
    with pytest.raises(mh.CheckpointError, match="Choose from: latest, best"):
        mh.load(tmp_path, checkpoint=1)


def test_named_dev_sets_and_metric_weights_make_the_merit(micro, tmp_path):
    dev = {
        "intent": {"near": readers.ClassifyReader(requests(20, 1)), "far": readers.ClassifyReader(requests(30, 2))},
        "mood": readers.ClassifyReader(reviews(24, 1)),
    }
    three_tasks(micro, epochs=1, mood={"metric_weight": 3}).train(tmp_path, dev=dev)
    last = history(tmp_path)[-1]
    near, far, mood = (last["dev"][name]["accuracy"] for name in ("intent/near", "intent/far", "mood"))
    assert last["merit"] == pytest.approx(((near + far) / 2 + 3 * mood) / 4)


def test_a_capped_evaluation_scores_one_fixed_random_sample(micro, tmp_path):
    ordered = sorted(reviews(200, 1), key=lambda row: row["label"])
    trainer = three_tasks(micro, optimizer={"lr": 0}, evaluation={"max_steps": 2}, defaults=1)  # with random heads
    trainer.train(tmp_path, dev={"mood": readers.ClassifyReader(ordered)})
    (accuracy,) = {line["dev"]["mood"]["accuracy"] for line in history(tmp_path) if "dev" in line}
    assert 0 < accuracy < 1 and (accuracy * 16).is_integer()


@pytest.mark.slow
def test_worker_processes_do_not_change_the_result(micro, tmp_path):
    def train(name, ops, **options):
        data = {"mood": readers.ClassifyReader(reviews(64), ops=ops)}
        three_tasks(micro, data=data, **options).train(tmp_path / name)
        return saved_weights(tmp_path / name)

    noisy = [{"type": "word_dropout", "inputs": "text", "rate": 0.3}]
    in_thread = train("thread", noisy)
    assert same(in_thread, train("workers", noisy, num_workers=2))
    assert not same(in_thread, train("plain", []))
