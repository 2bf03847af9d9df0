"""The cosines are those of the gradients themselves, and the report shows them."""

import json
import re
import shutil
from html import unescape
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from typer.testing import CliRunner

from multihead.cli.app import app
from multihead.comparing.measuring import agreement, open_model, survey
from multihead.comparing.report import layer_map
from multihead.config.file import ConfigFile
from multihead.core.batch import Batch
from multihead.training.from_config import start_config
from tests.micro import write_backbone, write_config

pytestmark = pytest.mark.slow


def gradient(network, task, batches):
    """Of the mean loss in a single pass, as a flat vector for each layer."""
    examples = [example for batch in batches for example in batch]
    batch = Batch.merge({task.name: task.collate(examples, "train", [0] * len(examples))})
    head, inputs = network.heads[task.name], network.head_inputs(network.to_device(batch, targets=True))[task.name]
    loss, count = head.loss(head(inputs), inputs)
    (loss / float(count)).backward()
    layers = {}
    for name, weight in network.backbone.named_parameters():
        layer = str(int(name.split(".")[1]) + 1) if name.startswith("layers.") else "embeddings"
        layers.setdefault(layer, []).append(weight.grad.numpy().ravel().astype(np.float64))
        weight.clear_gradient(False)
    layers = {layer: np.concatenate(parts) for layer, parts in layers.items()}
    return layers | {"all": np.concatenate(list(layers.values()))}


def assert_agrees(found, network, tasks, halves, tolerance):
    def cosine(one, other):
        return one @ other / np.linalg.norm(one) / np.linalg.norm(other)

    grads = {name: [gradient(network, tasks[name], half) for half in own] for name, own in halves.items()}
    assert set(found["cosines"]) == set(grads["mood"][0])
    for layer, pairs in found["cosines"].items():
        for one, (first, second) in grads.items():
            length = (np.linalg.norm(first[layer]) + np.linalg.norm(second[layer])) / 2
            assert found["norms"][layer][one] == pytest.approx(length, rel=tolerance)
            for other, (third, fourth) in grads.items():
                expected = (cosine(first[layer], fourth[layer]) + cosine(second[layer], third[layer])) / 2
                assert pairs[one][other] == pytest.approx(expected, abs=tolerance)


def sampled(config, overrides=None):
    setup = start_config(ConfigFile(config, overrides)).setup
    return setup, survey(setup, [], []).halves


def test_the_saved_cosines_are_those_of_the_joint_model_and_of_its_heads_on_the_first_backbone(compared):
    setup, halves = sampled(compared.config)
    rows = {name: [{e.where for batch in half for e in batch} for half in own] for name, own in halves.items()}
    assert rows["intent"] == rows["slots"] and len(rows["mood"][0]) == len(rows["mood"][1] - rows["mood"][0]) == 32
    found = json.loads((compared.output / "gradients.json").read_text())
    network, tasks = open_model(Path(compared.found["mood"]["together_runs"][0]), fused=False)
    assert_agrees(found["trained"], network, tasks, halves, 1e-4)
    network.backbone.set_state_dict(setup.network.backbone.state_dict())
    assert_agrees(found["start"], network, tasks, halves, 1e-4)


def test_a_layer_too_large_to_keep_whole_is_still_measured_to_a_hundredth(tmp_path):
    setup, halves = sampled(write_config(tmp_path, write_backbone(tmp_path / "wide", width=256, depth=1)))
    assert sum(weight.size for weight in setup.network.backbone.layers.parameters()) > 500_000
    assert_agrees(agreement(setup.network, setup.tasks, halves), setup.network, setup.tasks, halves, 0.01)


def test_a_layer_that_a_task_does_not_use_has_no_cosine_and_stays_out_of_the_whole(micro, tmp_path):
    changes = {"tasks.slots.private_layers": 1, "tasks.mood.head": {"layer": 0}}
    setup, halves = sampled(write_config(tmp_path, micro), changes)
    cosines = agreement(setup.network, setup.tasks, halves)["cosines"]
    assert [cosines[layer]["intent"]["slots"] is None for layer in ("embeddings", "1", "2")] == [False, False, True]
    assert cosines["all"]["intent"]["mood"] == pytest.approx(cosines["embeddings"]["intent"]["mood"])


def test_the_report_shows_each_cosine_and_leads_to_each_run(compared):
    page = (compared.output / "report.html").read_text()
    found = json.loads((compared.output / "gradients.json").read_text())
    texts = [unescape(text).replace("−", "-") for text in re.findall(r"<text[^>]*>([^<]*)</text>", page)]
    for label, one, other in (("slots × mood", "slots", "mood"), ("intent × itself", "intent", "intent")):
        places = [at for at, text in enumerate(texts) if text == label]
        for at, cosines in zip(places, (found["start"]["cosines"], found["trained"]["cosines"]), strict=True):
            expected = [round(cosines[layer][one][other], 2) for layer in ("embeddings", "1", "2", "all")]
            assert [float(text) for text in texts[at + 1 : at + 5]] == expected
    links = {compared.output / unquote(link) for link in re.findall(r'href="([^"]*)"', page)}
    assert len(links) == 8 and all(link.is_file() for link in links)


def test_of_very_many_pairs_the_picture_has_those_that_agree_least():
    names = [f"<t{number}>" for number in range(12)]
    pairs = {one: {other: -a * b / 200 for b, other in enumerate(names)} for a, one in enumerate(names)}
    picture = layer_map({"all": pairs, "1": pairs}).html
    assert "<t1>" not in picture and "gradients.json has all 66" in picture
    assert "<t10> × <t11>" in unescape(picture) and "<t0> × <t1>" not in unescape(picture)


def test_the_table_names_a_task_that_is_hurt_and_the_remedies(compared, tmp_path):
    folder = shutil.copytree(compared.folder, tmp_path / "copy")
    made_up = {"intent": 0.9, "slots": 1.0, "mood": 0.7}
    for result in folder.glob("run-compare/runs/*/result.json"):
        saved = json.loads(result.read_text())
        for name, scores in saved["dev"].items():
            scores[next(iter(scores))] = 0.9 if "alone" in result.parent.name else made_up[name]
        result.write_text(json.dumps(saved))
    printed = CliRunner().invoke(app, ["compare", str(folder / "config.yml"), "--seeds", "2"], catch_exceptions=False)
    assert re.search(r"mood +accuracy +0.9000 ± 0.0000 +0.7000 ± 0.0000 +-0.2000 ± 0.0417 +hurt", printed.stdout)
    assert re.search(r"3 models alone +60 .*\n1 model together +36 ", printed.stdout)
    for shown in (printed.stdout, (folder / "run-compare" / "report.html").read_text()):
        assert all(
            word in shown for word in ("Sharing hurts mood. It helps slots.", "private_layers", "mixing: temperature")
        )
