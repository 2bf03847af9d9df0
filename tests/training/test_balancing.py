import random

import numpy as np
import pytest

import multihead as mh
from multihead.training.optim.balancing import PCGrad, Uncertainty
from tests.micro import StopAt, dev_readers, history, requests, same, saved_weights, three_tasks, weights_of

# With so large an eps, and no clipping, AdamW's step is the gradient, turned round.
PLAIN_DESCENT = {"lr": 1e4, "eps": 1e4, "clip": None, "weight_decay": 0, "warmup": 0, "head_lr_scale": 1}
TASKS = ("intent", "slots", "mood")


def first_update(micro, weights, **options):
    """The change in the backbone, and in each head, over a step that holds a batch of every task."""
    tasks = {name: {"loss_weight": weight, "mix_ratio": 1} for name, weight in zip(TASKS, weights, strict=True)}
    options = {"batches_per_step": 2, "defaults": 1} | options  # random heads have small gradients, and small errors
    trainer = three_tasks(micro, dropout=0, optimizer=PLAIN_DESCENT, **tasks, **options)
    parts = [trainer.trainers["mood"].backbone, *(task.head for task in trainer.trainers.values())]

    def flat():
        return [np.concatenate([one.ravel() for one in weights_of(part).values()]).astype(float) for part in parts]

    before, record = flat(), trainer.train_one_step(trainer.get_one_batch())
    return [after - start for start, after in zip(before, flat(), strict=True)], record


def projected(gradient, others):
    for other in others:
        gradient = gradient - min(0, gradient @ other) / (other @ other) * other
    return gradient


def test_a_step_of_several_batches_descends_their_mean_gradient(micro):
    (both, *_), record = first_update(micro, (1, 1, 1))
    assert (record.tasks, record.examples) == (TASKS, 16)
    (group, *_), one = first_update(micro, (1, 1, 1), batches_per_step=1)
    (mood, *_), _ = first_update(micro, (0, 0, 1))
    assert np.abs(mood).max() > 1e-3 and one.losses["slots"] == pytest.approx(record.losses["slots"])
    np.testing.assert_allclose(both, group / 2 + mood, atol=1e-5)


def test_two_batches_of_one_task_equal_one_of_twice_the_size(micro):
    def trained(**options):
        task = mh.Trainer("intent", mh.backbones.load(micro, dropout=0), mh.heads.Classify(dropout=0))
        task.fit_reader(mh.readers.ClassifyReader(requests(64)), 1, optimizer={"eps": 1e-4}, **options)
        batch = task.get_one_batch()
        return [one.where for one in batch.batch.tasks["intent"].examples], task.train_one_step(batch)

    (rows, split), (same_rows, whole) = trained(batch_size=4, batches_per_step=2), trained(batch_size=8)
    assert rows == same_rows and (split.examples, split.tokens) == (whole.examples, whole.tokens)
    assert (split.grad_norm, split.losses["intent"]) == pytest.approx((whole.grad_norm, whole.losses["intent"]), 1e-5)


def test_pcgrad_projects_the_shared_gradients_and_leaves_the_heads_alone(micro):
    alone = [first_update(micro, weights)[0] for weights in np.eye(3).tolist()]
    grads = [own[0] for own in alone]
    assert min(one @ other for one in grads for other in grads) < 0, "some pair must conflict"
    (backbone, *heads), _ = first_update(micro, (1, 1, 1), balancing="pcgrad", batches_per_step=None)
    others = [grads[:at] + grads[at + 1 :] for at in range(3)]
    a, b, c = ([projected(own, rest[::way]) for way in (1, -1)] for own, rest in zip(grads, others, strict=True))
    assert min(np.abs(backbone - x - y - z).max() for x in a for y in b for z in c) < 1e-5
    assert np.abs(backbone - sum(grads)).max() > 1e-4
    for at, head in enumerate(heads):
        np.testing.assert_allclose(head, alone[at][at + 1], atol=1e-5)


def test_pcgrad_of_two_conflicts_with_neither_and_passes_over_a_zero_gradient():
    for seed in range(50):
        grads = np.random.default_rng(seed).normal(size=(3, 4)) * [[1], [100], [0]]
        total = PCGrad().gradient_factors(grads @ grads.T, np.ones(3), seed) @ grads
        np.testing.assert_allclose(total, projected(grads[0], grads[1:2]) + projected(grads[1], grads[:1]))
        assert (grads @ total >= -1e-9).all()


@pytest.mark.parametrize("weights", [(1, 1, 1), (3, 1, 0)])
def test_equal_norm_evens_the_gradients_out_but_for_the_loss_weights(micro, weights):
    grads = [first_update(micro, own)[0][0] for own in np.eye(3).tolist()]
    lengths = np.linalg.norm(grads, axis=1)
    mean = lengths[np.nonzero(weights)].mean()
    (backbone, *_), _ = first_update(micro, weights, balancing="equal_norm")
    assert lengths.max() > 1.2 * lengths.min()
    np.testing.assert_allclose(backbone, (np.array(weights) * mean / lengths) @ grads, atol=1e-5)


def test_uncertainty_weights_settle_at_the_minimum_of_their_objective():
    balancer, losses = Uncertainty(), {"easy": 0.02, "hard": 5.0, "solved": 0.0}
    for _ in range(3000):
        balancer.learn(losses)
    grid = np.linspace(-6, 6, 12001)
    for name in ("easy", "hard"):
        best = grid[np.argmin(losses[name] * np.exp(-grid) + np.log1p(np.exp(grid)))]
        assert balancer.weight(name) == pytest.approx(np.exp(-best), rel=0.01)
    assert balancer.weight("solved") <= 100.001


def test_a_learned_weight_acts_as_a_loss_weight_would(micro):
    learning = three_tasks(micro, balancing="uncertainty", optimizer={"lr": 0})
    records = [learning.train_one_step(learning.get_one_batch()) for _ in range(12)]
    weights = records[-1].learned_weights
    assert all(abs(weight - 1) > 0.02 for weight in weights.values()) and weights
    fixed = three_tasks(micro, optimizer={"lr": 0}, **{name: {"loss_weight": w} for name, w in weights.items()})
    last = [fixed.train_one_step(fixed.get_one_batch()) for _ in range(12)][-1]
    assert last.grad_norm == pytest.approx(records[-1].grad_norm) and last.losses == records[-1].losses


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
@pytest.mark.parametrize("balancing", ["uncertainty", "pcgrad", "equal_norm"])
def test_a_balanced_run_resumes_exactly(micro, tmp_path, balancing):
    options = {"balancing": balancing, "mixing": "annealed", "batches_per_step": 3}
    three_tasks(micro, **options).train(tmp_path / "whole")
    three_tasks(micro, hooks=[StopAt(7)], **options).train(tmp_path / "parts")
    assert len(history(tmp_path / "parts")) == 7
    with pytest.raises(mh.ConfigError, match=f'balancing: "{balancing}" in the checkpoint'):
        three_tasks(micro, **options | {"balancing": "none"}).train(tmp_path / "parts", resume=True)
    three_tasks(micro, **options).train(tmp_path / "parts", resume=True)
    assert history(tmp_path / "parts") == history(tmp_path / "whole")
    assert same(saved_weights(tmp_path / "parts"), saved_weights(tmp_path / "whole"))


def test_a_gradient_method_whose_tasks_never_meet_is_warned_of(micro):
    with pytest.warns(mh.MultiheadWarning, match="pcgrad has no effect.*batches_per_step"):
        three_tasks(micro, balancing="pcgrad", batches_per_step=1, share_batches=False)


@pytest.mark.slow
def test_a_regression_on_any_scale_trains_beside_a_classifier_with_no_setting(micro):
    def scores(scale):
        def rows(count, seed):
            draw, values = random.Random(seed), {"book": 0.1, "taxi": 0.5, "weather": 0.9}
            asked = requests(count, seed)
            return [{"text": r["text"], "label": scale * (values[r["label"]] + draw.random() / 10)} for r in asked]

        encoder = mh.backbones.load(micro)
        tasks = [mh.Trainer("intent", encoder, mh.heads.Classify()), mh.Trainer("cost", encoder, mh.heads.Regression())]
        trainer = mh.MultiHeadTrainer(tasks, batch_size=8, optimizer={"lr": 3e-3}, progress=False)
        data = [mh.readers.ClassifyReader(requests(64)), mh.readers.RegressionReader(rows(64, 3))]
        trainer.fit_readers_with_mixratio(data, num_epochs=5)
        found = trainer.train(dev={"intent": dev_readers()["intent"], "cost": rows(24, 4)}).scores
        return found["intent"]["accuracy"], found["cost"]["pearson"], found["cost"]["rmse"] / scale

    accuracy, pearson, error = large = scores(1000)
    assert accuracy == 1 and pearson > 0.95 and error < 0.1
    assert large == pytest.approx(scores(1), abs=1e-3)
