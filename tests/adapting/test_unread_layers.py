import warnings

import pytest

import multihead as mh
from tests.adapting.parts import TEXTS, fitted, random_backbone

pytestmark = pytest.mark.slow

UNREAD = "No task reads the shared layers above 2"


def saved(folder, tasks):
    fitted(random_backbone(), tasks, steps=1).save(folder)
    return folder


@pytest.mark.parametrize("intent", [{"private_layers": 1}, {"head": {"layer": 2}}])
def test_reading_shared_layers_that_no_task_trained_warns(intent, tmp_path):
    run = saved(tmp_path / "run", {"intent": intent, "slots": {"private_layers": 2}})
    model = mh.load(run)
    for layer in (-1, 3):
        with pytest.warns(mh.MultiheadWarning, match=UNREAD):
            model.embed(TEXTS, layer=layer)
    with pytest.warns(mh.MultiheadWarning, match=UNREAD):
        mh.export(run, tmp_path / "encoder", format="transformers")
    with warnings.catch_warnings(action="error", category=mh.MultiheadWarning):
        model.embed(TEXTS, layer=2)
        mh.export(run, tmp_path / "tagger", format="transformers", tasks=["slots"])


def test_an_onnx_export_knows_which_layers_the_whole_run_trained(tmp_path):
    def exported(name, slots):
        run = saved(tmp_path / name, {"intent": {"private_layers": 1}, "slots": slots})
        return mh.load(mh.export(run, tmp_path / f"{name}-onnx", tasks=["intent"]).path)

    with pytest.warns(mh.MultiheadWarning, match=UNREAD):
        exported("private", {"private_layers": 2}).embed(TEXTS)
    with warnings.catch_warnings(action="error", category=mh.MultiheadWarning):
        exported("shared", {}).embed(TEXTS)
