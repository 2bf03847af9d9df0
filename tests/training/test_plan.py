import math
import random
from collections import Counter
from fractions import Fraction

import pytest

import multihead as mh
from multihead.core.scheduler import as_schedule
from multihead.planning.budgets import DataSummary, TaskRequest
from multihead.planning.planner import make_plan
from multihead.training.data.sampling import Sampler


def demand(name, examples, ratio=1, batch=10, texts=None, file=None):
    data = as_schedule(examples).map(lambda count: DataSummary(count, f"{texts or name}{count}", file))
    return TaskRequest(name, data, as_schedule(batch), as_schedule(ratio))


def plan_of(*demands, epochs=1, **options):
    return make_plan(demands, reference=demands[0].name, num_epochs=epochs, **options)


def steps_of(plan):
    return [plan.step(index) for index in range(plan.total_steps)]


@pytest.mark.parametrize(("ratio", "examples", "budget"), [(0.29, 1000, 29), (0.57, 1000, 57), (1 / 3, 3000, 100)])
def test_the_budget_is_the_exact_product(ratio, examples, budget):
    assert plan_of(demand("a", examples), demand("b", 7, ratio)).budgets["b"] == budget


def test_a_budget_of_zero_names_a_ratio_that_would_do():
    with pytest.raises(mh.ConfigError, match=r"'b' gets no step.*at least 0\.333334"):
        plan_of(demand("a", 30), demand("b", 30, 0.3))
    assert plan_of(demand("a", 30), demand("b", 30, 0.333334)).budgets["b"] == 1


@pytest.mark.parametrize("sampling", ["interleave", "random"])
def test_every_task_runs_exactly_its_budget_and_reads_its_stream_in_order(sampling):
    for seed in range(40):
        draw = random.Random(seed)
        shares = [Fraction(draw.randint(100, 300), 100) for _ in range(draw.randint(1, 5))]
        sizes = [(draw.randint(1, 300), draw.randint(1, 40)) for _ in shares]
        demands = [demand(f"t{i}", sizes[i][0], float(share), sizes[i][1]) for i, share in enumerate(shares)]
        epochs = draw.randint(1, 4)
        plan = plan_of(*demands, epochs=epochs, sampling=sampling, seed=seed)
        steps, per_epoch = steps_of(plan), max(1, sizes[0][0] // sizes[0][1])
        expected = {f"t{i}": math.floor(epochs * share * per_epoch) for i, share in enumerate(shares)}
        assert plan.budgets == expected == Counter(step.tasks[0] for step in steps)
        for name, (_, batch) in zip(expected, sizes, strict=True):
            assert [s.start for s in steps if s.tasks == (name,)] == [batch * k for k in range(expected[name])]
        lengths = Counter(step.epoch for step in steps)
        assert len(lengths) == epochs and max(lengths.values()) - min(lengths.values()) <= 1


def test_interleaving_places_each_step_in_the_middle_of_its_share():
    plan = plan_of(demand("a", 70), demand("b", 10, 3 / 7), demand("c", 10, 5 / 7))
    places = sorted(
        (Fraction(2 * k + 1, 2 * count), name) for name, count in plan.budgets.items() for k in range(count)
    )
    assert [step.tasks[0] for step in steps_of(plan)] == [name for _, name in places]


def test_random_order_follows_the_seed():
    tasks = demand("a", 300), demand("b", 300)
    one, again, other = (steps_of(plan_of(*tasks, sampling="random", seed=seed)) for seed in (1, 1, 2))
    assert one == again != other


def test_tasks_on_the_same_texts_count_once_and_the_plan_says_why_others_do_not():
    same = {"texts": "x", "file": "data.tsv"}
    plan = plan_of(
        demand("a", 100, **same),
        demand("b", 100, **same),
        demand("c", 100, 0.5, **same),
        demand("d", 90, file="data.tsv"),
    )
    assert (plan.groups, plan.total_steps) == ([["a", "b"], ["c"], ["d"]], 25)
    assert "a and c read the same data but do not share a pass: their budgets are 10 and 5." in plan.notes
    assert any("a and d" in note and "100 and 90 examples" in note for note in plan.notes)
    apart = plan_of(demand("a", 100, **same), demand("b", 100, **same), share=False)
    assert apart.total_steps == 20 and "share_batches is off" in apart.notes[0]


def test_schedules_open_phases_with_exact_budgets():
    plan = plan_of(demand("a", 100, batch={0: 10, 3: 20}), demand("b", {0: 35, 2: 60}, {0: 0, 1: 0.25}), epochs=4)
    assert [phase.budgets for phase in plan.phases] == [
        {"a": 10},
        {"a": 10, "b": 2},
        {"a": 10, "b": 3},
        {"a": 5, "b": 1},
    ]
    assert plan.epoch_ends == (10, 22, 35, 41)
    assert plan.to_dict()["phases"][2]["changes"] == {"b.examples": 60}
    steps = steps_of(plan)
    assert [(s.start, s.size) for s in steps if s.tasks == ("a",)][29:32] == [(290, 10), (300, 20), (320, 20)]
    assert [s.start for s in steps if s.tasks == ("b",)] == [0, 10, 60, 70, 80, 90], "new data opens a new pass"


def test_an_epoch_with_nothing_to_train_is_an_error():
    with pytest.raises(mh.ConfigError, match="nothing to train in epoch 1"):
        plan_of(demand("a", 100, {0: 1, 1: 0, 2: 1}), epochs=3)
    with pytest.raises(mh.ConfigError, match="starts at epoch 0"):
        mh.Scheduler({1: 0.5})


def test_max_steps_keeps_the_start_of_the_plan():
    tasks = demand("a", 100), demand("b", 100, {0: 0.5, 1: 1})
    whole, cut = plan_of(*tasks, epochs=3), plan_of(*tasks, epochs=3, max_steps=21)
    assert steps_of(cut) == steps_of(whole)[:21]
    assert (cut.budgets, cut.epoch_ends) == ({"a": 13, "b": 8}, (15, 21))
    assert plan_of(*tasks, epochs=3, max_steps=999) == whole


def test_each_pass_holds_every_row_once_in_a_new_order():
    rows = [row for start in range(0, 150, 15) for _, row in Sampler(50, 0, "a").take(start, 15)]
    passes = [rows[:50], rows[50:100], rows[100:]]
    assert all(sorted(one) == list(range(50)) for one in passes)
    others = [[row for _, row in Sampler(50, *key).take(0, 50)] for key in ((1, "a"), (0, "b"))]
    assert len({tuple(one) for one in passes + others}) == 5
