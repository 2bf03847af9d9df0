"""MLflow and Weights & Biases, through their real libraries and with no network."""

import json

import pytest

import multihead as mh
from tests.distributed.parts import train_here
from tests.micro import history, write_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


class Crash(mh.Hook):
    def on_step_end(self, run, record):
        if record.step == 7:
            raise KeyboardInterrupt


def crash_and_resume(micro, folder, hook, after_crash):
    config = write_config(folder, micro, num_epochs=1, checkpoint={"every": 4}, defaults=1)
    with pytest.raises(KeyboardInterrupt):
        train_here(config, folder / "nlu", hooks=[hook, Crash()])
    after_crash()
    train_here(config, folder / "nlu", hooks=[hook], resume=True)
    return history(folder / "nlu")


def test_mlflow_gets_the_settings_and_the_curves_of_a_resumed_run_as_one(micro, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = pytest.importorskip("mlflow").MlflowClient(uri := (tmp_path / "tracked").as_uri())

    def only_run(status):
        [run] = client.search_runs([client.get_experiment_by_name("multihead").experiment_id])
        assert (run.info.run_name, run.info.status) == ("nlu", status)
        return run

    hook = {"type": "mlflow", "tracking_uri": uri, "every_n_steps": 2}
    lines = crash_and_resume(micro, tmp_path, hook, lambda: only_run("FAILED"))
    run = only_run("FINISHED")
    assert (run.data.params["optimizer.lr"], run.data.params["tasks.mood.mix_ratio"]) == ("0.003", "0.5")
    logged = {metric.step: metric.value for metric in client.get_metric_history(run.info.run_id, "grad_norm")}
    assert logged == pytest.approx({line["step"]: line["grad_norm"] for line in lines[1::2]})
    assert run.data.metrics["dev/slots/f1"] == lines[-1]["dev"]["slots"]["f1"] and "loss/mood" in run.data.metrics


def test_a_tracker_that_loses_the_run_costs_only_a_warning_and_one_that_cannot_start_is_named(
    micro, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = pytest.importorskip("mlflow").MlflowClient(uri := (tmp_path / "tracked").as_uri())

    def runs():
        return client.search_runs([client.get_experiment_by_name("multihead").experiment_id])

    class Deleting(Crash):
        def on_checkpoint(self, run, step, folder):
            client.delete_run(runs()[0].info.run_id)

    config = write_config(tmp_path, micro, num_epochs=1, checkpoint={"every": 4}, defaults=1)
    hook = {"type": "mlflow", "tracking_uri": uri, "every_n_steps": 1}
    with pytest.raises(mh.ConfigError, match="MLflowHook could not start a run"):
        train_here(config, tmp_path / "nlu", hooks=[hook | {"tracking_uri": "nonsense://"}])
    with pytest.warns(mh.MultiheadWarning, match="could not log step 5"), pytest.raises(KeyboardInterrupt):
        train_here(config, tmp_path / "nlu", hooks=[hook, Deleting()], resume=True)
    with pytest.warns(mh.MultiheadWarning, match="starts a new one"):
        try:
            raise MemoryError
        except MemoryError:
            train_here(config, tmp_path / "nlu", hooks=[hook], resume=True)
    [run] = runs()
    assert run.info.status == "FINISHED" and uri not in str(run.data.params)


def test_wandb_gets_the_settings_and_the_curves_of_a_resumed_run_under_one_id(micro, tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb = pytest.importorskip("wandb")
    records = []

    def collect():
        [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
        records.extend(read_records(file))
        file.unlink()

    try:
        lines = crash_and_resume(micro, tmp_path, {"type": "wandb", "project": "bot", "every_n_steps": 2}, collect)
    finally:
        wandb.teardown()
    collect()
    first, second = (record.run for record in records if record.HasField("run"))
    assert (first.run_id, first.project, first.display_name) == (second.run_id, "bot", "nlu")
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1, 0]
    assert {item.key: json.loads(item.value_json) for item in first.config.update}["optimizer"]["lr"] == 0.003
    rows = [{"".join(i.nested_key) or i.key: json.loads(i.value_json) for i in r.history.item} for r in records]
    logged = {row["step"]: row["grad_norm"] for row in rows if "grad_norm" in row}
    assert logged == pytest.approx({line["step"]: line["grad_norm"] for line in lines[1::2]})
    assert [row["dev/slots/f1"] for row in rows if "dev/slots/f1" in row] == [lines[-1]["dev"]["slots"]["f1"]]


def read_records(file):
    """The file is a LevelDB log: after a header, blocks of 32 KiB with chunks that each have a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, data = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        data, at = data + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(data)
            data = b""
        at += -at % 32768 if -at % 32768 < 7 else 0
