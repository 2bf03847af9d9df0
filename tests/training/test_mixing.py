import json
import math
import random
import warnings
from collections import Counter

import pytest

import multihead as mh
from multihead.config.file import ConfigFile
from multihead.config.sections import Mixing
from tests.micro import fitted_trainer, run_command, three_tasks, write_config
from tests.training.test_plan import demand, plan_of, steps_of


def sized(*sizes):
    return [demand(f"t{at}", size) for at, size in enumerate(sizes)]


def test_proportional_mixing_gives_each_task_one_pass_an_epoch():
    plan = plan_of(*sized(1000, 70, 330), epochs=3, mixing=Mixing("proportional"))
    assert plan.budgets == {"t0": 300, "t1": 21, "t2": 99}
    assert [task.passes for task in plan.tasks.values()] == [3, 3, 3]


def test_a_temperature_of_two_shares_by_square_roots_exactly():
    assert plan_of(*sized(160, 1440), mixing=Mixing(temperature=2)).budgets == {"t0": 40, "t1": 120}


def test_annealing_goes_from_proportional_towards_uniform():
    plan = plan_of(*sized(10, 2430), epochs=3, mixing=Mixing("annealed"))
    # The powers are 1, 0.6 and 0.2, and 243 is 3 to the fifth.
    assert [phase.budgets for phase in plan.phases] == [
        {"t0": 1, "t1": 243},
        {"t0": 8, "t1": 235},
        {"t0": 61, "t1": 183},
    ]
    with pytest.warns(mh.MultiheadWarning, match="in a single epoch it is proportional"):
        assert plan_of(*sized(10, 2430), mixing=Mixing("annealed")).budgets == {"t0": 1, "t1": 243}


@pytest.mark.parametrize("kind", ["temperature", "annealed"])
def test_budgets_follow_the_formula_and_are_run_exactly(kind):
    for seed in range(30):
        draw = random.Random(seed)
        steps = [draw.randint(1, 200) for _ in range(draw.randint(1, 5))]
        epochs, temperature, width = draw.randint(2, 4), draw.choice([1.5, 2, 3.3, 100]), draw.randint(1, 4)
        mixing = Mixing(kind, temperature=temperature)
        plan = plan_of(*sized(*(10 * n for n in steps)), epochs=epochs, mixing=mixing, batches_per_step=width)
        gone = [epoch / (epochs - 1) if kind == "annealed" else 1 for epoch in range(epochs)]
        powers = [1 - share + share / temperature for share in gone]
        expected = [sum(sum(steps) * n**p / sum(m**p for m in steps) for p in powers) for n in steps]
        assert list(plan.budgets.values()) == [math.floor(round(budget, 6)) for budget in expected]
        draws = [one for step in steps_of(plan) for one in step.draws]
        assert Counter(one.tasks[0] for one in draws) == plan.budgets
        for name, budget in plan.budgets.items():
            assert [one.start for one in draws if one.tasks == (name,)] == list(range(0, 10 * budget, 10))
        assert plan.total_steps == sum(math.ceil(sum(phase.budgets.values()) / width) for phase in plan.phases)


def test_a_group_has_one_share_and_mix_ratio_multiplies_it():
    tasks = [demand("a", 160, texts="x"), demand("b", 160, texts="x"), demand("c", 1440, 0.5)]
    plan = plan_of(*tasks, mixing=Mixing(temperature=2))
    assert (plan.budgets, plan.groups) == ({"a": 40, "b": 40, "c": 60}, [["a", "b"], ["c"]])


def test_annealing_passes_over_a_last_part_of_an_epoch_that_is_too_short_for_a_batch():
    plan = plan_of(*sized(80, 80), epochs=2.05, mixing=Mixing("annealed"))
    assert (plan.budgets, plan.epoch_ends) == ({"t0": 16, "t1": 16}, (16, 32))


def test_with_a_mixing_no_task_is_the_reference(micro, tmp_path):
    config = write_config(tmp_path, micro, mixing="temperature", max_steps=2, progress=False)
    with pytest.warns(mh.MultiheadWarning, match="sampling_reference has no effect"):
        trainer = fitted_trainer(ConfigFile(config, {"sampling_reference": "mood"}))
    trainer.train(tmp_path / "run")
    assert trainer.plan.to_dict()["sampling_reference"] is None
    assert ">reference<" not in (tmp_path / "run" / "report.html").read_text("utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("error", mh.MultiheadWarning)
        assert (
            fitted_trainer(ConfigFile(tmp_path / "run" / "config.yaml")).train(tmp_path / "run", resume=True).steps == 2
        )


def test_max_steps_counts_updates():
    plan = plan_of(*sized(100, 100), batches_per_step=4, max_steps=3)
    assert (plan.total_steps, plan.budgets) == (3, {"t0": 6, "t1": 6})


@pytest.mark.parametrize(
    ("sizes", "mixing", "expected"),
    [
        ((1000, 900), None, None),
        ((1000, 50), None, "'t1' is repeated very often: 60 passes over 50 examples"),
        ((100, 3000), None, "'t1' is starved: it sees 10% of its 3,000 examples"),
        ((100, 3000), Mixing("proportional"), "'t0' is starved: it has 30 steps, against 900 for 't1'"),
        ((100, 1500), Mixing(temperature=2), None),
        ((3,), None, None),
    ],
)
def test_the_plan_warns_of_a_task_that_is_starved_or_repeated(sizes, mixing, expected):
    warnings = plan_of(*sized(*sizes), epochs=3, mixing=mixing).warnings
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


@pytest.mark.slow
def test_the_command_shows_passes_and_warns_on_standard_error(micro, tmp_path):
    config = write_config(tmp_path, micro)
    done = run_command("plan", config, "mixing=proportional", "tasks.mood.mix_ratio=0.125", "--json")
    plan = json.loads(done.stdout)
    assert [(task["steps"], task["passes"]) for task in plan["tasks"].values()] == [(24, 3), (24, 3), (3, 0.375)]
    assert "'mood' is starved" in done.stderr and "'mood' is starved" in plan["warnings"][0]


@pytest.mark.parametrize(
    ("mixing", "message"),
    [
        ("anealed", "annealed"),
        ({"temperature": 0}, "mixing.temperature is 0"),
        ({"temperature": 0.001}, "leaves all to the largest task"),
        ({"temprature": 2}, "temperature"),
        ({"type": "proportional", "temperature": 2}, "has no temperature"),
        (True, "mixing is True. Give proportional, temperature or annealed"),
    ],
)
def test_a_wrong_mixing_is_explained(micro, mixing, message):
    with pytest.raises(mh.ConfigError, match=message):
        three_tasks(micro, mixing=mixing)
