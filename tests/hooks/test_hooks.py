import json
import logging
import struct
import sys
from dataclasses import FrozenInstanceError
from types import SimpleNamespace

import pytest
import yaml

import multihead as mh
from multihead import backbones, heads, hooks, readers
from multihead.config.file import ConfigFile
from multihead.training.hooks import logging as rate
from tests.micro import fitted_trainer

ROWS = [{"text": f"a {word} day {at}", "label": word} for at in range(4) for word in ("good", "bad")]
IN_MEMORY = pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")


class Metrics:
    def __init__(self):
        self.logged = []

    def log_metric(self, name, value, global_step=None):
        self.logged.append((global_step, name, value))

    def of(self, kind):
        return {step: pytest.approx(value) for step, name, value in self.logged if name == f"{kind}_examples_per_sec"}


class StopAt(hooks.Hook):
    def __init__(self, *, step: int, fail: bool = False):
        self.step, self.fail, self.seen = step, fail, []

    def on_step_end(self, run, record):
        self.seen.append(record.step)
        if record.step == self.step:
            if self.fail:
                raise RuntimeError("the machine is gone")
            run.stop()

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


@pytest.fixture
def train(tiny, tmp_path):
    """Trains for 8 steps of 2 examples, with a checkpoint every 3 and dev scores every 4."""

    def run(given, output=tmp_path / "run", **options):
        task = mh.Trainer("mood", backbones.load(tiny), heads.Classify())
        settings = {"batch_size": 2, "checkpoint": {"every": 3}, "progress": False, "fused": False}
        task.fit_reader(readers.ClassifyReader(ROWS), num_epochs=2, hooks=given, **settings)
        return task.train(output, dev=readers.ClassifyReader(ROWS), **options)

    return run


@pytest.fixture
def drive(monkeypatch):
    """Sends a hook steps of 10 examples that take the given seconds, on a clock of the test's own."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(rate, "perf_counter", lambda: clock.now)

    def send(hook, seconds, first_step=0, pause=0):
        run = hooks.Run(None, None, first_step)
        hook.on_train_begin(run)
        for step, took in enumerate(seconds, first_step + 1):
            clock.now += took
            hook.on_step_end(run, hooks.StepRecord(step, 0, ("a",), {"a": 1.0}, 0.1, 1.0, 10, 50))
            clock.now += pause
            hook.on_evaluation(run, step, {})
            clock.now += pause
            hook.on_checkpoint(run, step, None)

    return send


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def scalars(folder):
    """(step, value) by tag, from every event file in the order that TensorBoard reads them."""
    from tensorboardX.proto.event_pb2 import Event

    found = {}
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


@pytest.mark.parametrize("name", ["ExamplesPerSecondHook", "LoggingTensorHook", "ProfilerHook", "TensorBoardHook"])
def test_a_built_in_hook_is_found_in_any_letter_case_and_rebuilt_from_its_config(name):
    import multihead.hooks
    import multihead.training.hooks

    cls = getattr(multihead.hooks, name)
    assert cls is getattr(multihead.training.hooks, name) is getattr(mh.hooks, name)
    found = mh.get_train_hooks([name, name.lower(), name.upper(), name.lower().removesuffix("hook")])
    assert [type(hook) for hook in found] == [cls] * 4
    assert cls(**found[0].get_config()).get_config() == found[0].get_config()


def test_an_unknown_name_or_option_is_an_error_with_the_nearest():
    with pytest.raises(mh.ConfigError, match=r"Unknown hook 'profilehook'\. Did you mean 'ProfilerHook'"):
        mh.get_train_hooks(["LoggingTensorHook", "profilehook"])
    with pytest.raises(mh.ConfigError, match="Did you mean 'every_n_steps'"):
        mh.get_train_hooks(["LoggingTensorHook"], every_n_step=3)
    assert mh.get_train_hooks(None) == []


@pytest.mark.parametrize(
    "options",
    [{}, {"every_n_steps": 1, "every_n_secs": 1}, {"every_n_steps": 0}, {"every_n_steps": 1, "metric_logger": print}],
)
def test_the_rate_hook_refuses_unclear_options(options):
    with pytest.raises(mh.ConfigError, match=r"every_n_steps|log_metric"):
        hooks.ExamplesPerSecondHook(**options)


def test_by_name_the_rate_hook_gets_a_period_only_if_it_has_none():
    [alone], [timed] = mh.get_train_hooks("examplespersecond"), mh.get_train_hooks("examplespersecond", every_n_secs=5)
    assert (alone.get_config()["every_n_steps"], timed.get_config()["every_n_steps"]) == (100, None)


def test_rates_leave_out_warm_steps_evaluations_and_checkpoints(drive):
    metrics = Metrics()
    drive(
        hooks.ExamplesPerSecondHook(every_n_steps=2, warm_steps=2, metric_logger=metrics), [9, 9, 1, 1, 4, 4], pause=7
    )
    assert metrics.of("current") == {4: 10, 6: 2.5}
    assert metrics.of("average") == {4: 10, 6: 4}


def test_rates_are_reported_by_the_clock(drive):
    metrics = Metrics()
    drive(hooks.ExamplesPerSecondHook(every_n_secs=3, metric_logger=metrics), [1, 1, 1, 5, 1, 1])
    assert metrics.of("current") == {3: 10, 4: 2}


def test_the_average_rate_carries_over_a_resume_but_not_into_a_new_run(drive):
    metrics = Metrics()
    first, second = (hooks.ExamplesPerSecondHook(every_n_steps=5, warm_steps=1, metric_logger=metrics) for _ in "12")
    drive(first, [9, 1, 1])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    drive(second, [9, 4], first_step=3)
    assert metrics.of("average") == metrics.of("current") == {5: 5}
    drive(second, [9, 1, 1, 1, 1])
    assert metrics.of("average") == {5: 10}


def test_hooks_named_in_yaml_run_and_are_written_down(tiny, tmp_path, capsys):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (tmp_path / "config.yaml").write_text(
        f"backbone: {tiny}\nnum_epochs: 2\nbatch_size: 2\nprogress: false\nfused: false\n"
        "hooks: [PROFILERHOOK, tensorboard, {type: loggingtensorhook, every_n_steps: 3},"
        " {type: ExamplesPerSecondHook, every_n_steps: 4}]\n"
        "tasks: {mood: {type: classify, train: rows.jsonl}}\n"
    )
    run = tmp_path / "run"
    fitted_trainer(ConfigFile(tmp_path / "config.yaml")).train(run)
    out, err = capsys.readouterr()
    steps = history(run)

    assert out == ""
    assert [line.rpartition(" ")[0] for line in err.splitlines() if "per_sec" in line] == [
        f"step {step}: {kind}_examples_per_sec" for step in (4, 8) for kind in ("average", "current")
    ]
    assert [line for line in err.splitlines() if "loss" in line] == [
        f"step {b}: loss/mood {sum(s['losses']['mood'] for s in steps[a:b]) / (b - a):.4f}, "
        f"lr {steps[b - 1]['lr']:.3g}, grad_norm {steps[b - 1]['grad_norm']:.4g}"
        for a, b in ((0, 3), (3, 6), (6, 8))
    ]
    assert (run / "profile" / "trace.json").is_file()
    assert len(scalars(run / "tensorboard")["lr"]) == 8
    written = yaml.safe_load((run / "config.yaml").read_text())["hooks"]
    assert written[1:3] == [
        {"type": "TensorBoardHook", "every_n_steps": 1},
        {"type": "LoggingTensorHook", "every_n_steps": 3},
    ]


@pytest.mark.slow
@IN_MEMORY
def test_a_trace_has_the_parts_of_just_the_steps_asked_for(train, tmp_path):
    train([hooks.ProfilerHook(warm_steps=2, num_steps=3)])
    events = json.loads((tmp_path / "run" / "profile" / "trace.json").read_text())["traceEvents"]
    steps = {event["args"]["step"]: event for event in events if event["name"] == "step"}
    assert list(steps) == [3, 4, 5]
    assert [event["name"] for event in events if event["args"]["step"] == 4] == [
        *("step", "data", "forward", "backward", "update", "evaluation", "checkpoint")
    ]
    for event in events:
        whole = steps[event["args"]["step"]]
        inside = whole["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= whole["ts"] + whole["dur"]
        assert event["ph"] == "X" and inside == (event["name"] not in ("evaluation", "checkpoint"))


@pytest.mark.slow
@IN_MEMORY
def test_a_hook_stops_the_run_and_gets_its_state_back_on_a_resume(train, tmp_path):
    assert train([StopAt(step=5)]).steps == 5
    assert mh.load(tmp_path / "run").predict(["a good day"])
    later = StopAt(step=99)
    assert train([hooks.ProfilerHook(), later], resume=True).steps == 8
    assert later.seen == list(range(1, 9))


@pytest.mark.slow
@IN_MEMORY
def test_after_a_crash_and_a_resume_no_step_is_lost_or_repeated(train, tmp_path, capsys):
    def own():
        return [hooks.TensorBoardHook(), hooks.LoggingTensorHook(every_n_steps=8)]

    with pytest.raises(RuntimeError, match="gone"):
        train([*own(), StopAt(step=5, fail=True)])
    run = tmp_path / "run"
    [file] = (run / "tensorboard").iterdir()
    assert scalars(file.parent)["lr"][-1][0] == 5
    file.write_bytes(file.read_bytes()[:-3])
    train(own(), resume=True)

    steps, found = history(run), scalars(run / "tensorboard")
    assert found["loss/mood"] == [(s["step"], pytest.approx(s["losses"]["mood"])) for s in steps]
    assert found["grad_norm"] == [(s["step"], pytest.approx(s["grad_norm"])) for s in steps]
    assert found["dev/mood/accuracy"] == [(s["step"], s["dev"]["mood"]["accuracy"]) for s in (steps[3], steps[7])]
    assert f"step 8: loss/mood {sum(s['losses']['mood'] for s in steps) / 8:.4f}" in capsys.readouterr().err


def test_event_files_are_framed_as_tensorboardx_frames_them(tmp_path):
    from tensorboardX.record_writer import RecordWriter

    from multihead.training.hooks.events import EventLog

    EventLog(tmp_path / "ours", 0).add(1, {"loss/意图": 0.5})
    assert scalars(tmp_path / "ours") == {"loss/意图": [(1, 0.5)]}
    ours = rest = next((tmp_path / "ours").iterdir()).read_bytes()
    writer = RecordWriter(str(tmp_path / "theirs"))
    while rest:
        (size,) = struct.unpack_from("<Q", rest)
        writer.write(rest[12 : 12 + size])
        rest = rest[16 + size :]
    writer.close()
    assert (tmp_path / "theirs").read_bytes() == ours


def test_tensorboard_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(mh.ConfigError, match=r"\[tensorboard\] extra"):
        mh.get_train_hooks("tensorboard")


@pytest.mark.slow
def test_with_no_output_hooks_write_no_file_and_leave_logging_alone(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, metrics = (logging.root.level, list(logging.root.handlers)), Metrics()
    train(["profiler", "tensorboard", hooks.ExamplesPerSecondHook(every_n_steps=4, metric_logger=metrics)], None)
    assert list(tmp_path.iterdir()) == []
    assert list(metrics.of("current")) == [4, 8]
    assert (logging.root.level, logging.root.handlers) == before


def test_a_hook_cannot_change_the_record(train):
    class Meddler(hooks.Hook):
        def on_step_end(self, run, record):
            with pytest.raises(FrozenInstanceError):
                record.lr = 1.0
            with pytest.raises(TypeError):
                record.losses["mood"] = 0.0
            run.stop()

    assert train([Meddler()], None).steps == 1
