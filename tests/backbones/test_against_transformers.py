"""Every architecture against transformers. The comparisons share this file because importing it is slow."""

import copy
import dataclasses
import json
import os
import random

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

from multihead import backbones
from multihead.backbones.writing import transformers_config, transformers_weights
from multihead.core.encoder import OwnHead
from multihead.core.errors import CheckpointError, ConfigError
from multihead.core.registry import BACKBONES
from multihead.engine import paddle
from multihead.engine.layout import Layout
from multihead.engine.selection import choose_backend
from tests.backbones.folders import WORDS, last_states, layout_of, write_vocabulary

COMMON = {"vocab_size": len(WORDS), "max_position_embeddings": 24, "pad_token_id": 0}
SIZES = COMMON | {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
MODERN = SIZES | {"num_hidden_layers": 4, "local_attention": 6}
MODERN |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
ROPES = {"full_attention": {"rope_theta": 500.0}, "sliding_attention": {"rope_theta": 30.0}}
BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
V3 = {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 8, "share_att_key": True}
V3 |= {"position_biased_input": False, "norm_rel_ebd": "layer_norm"}
CASES = {
    "bert": SIZES,
    "ernie": SIZES | {"use_task_id": True, "type_vocab_size": 4, "hidden_act": "relu"},
    "roberta": SIZES | {"pad_token_id": 1, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": SIZES | {"pad_token_id": 1, "type_vocab_size": 1},
    "distilbert": COMMON | {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "albert": SIZES | {"embedding_size": 8, "num_hidden_layers": 3},
    "albert/groups": SIZES
    | {"embedding_size": 8, "num_hidden_layers": 3, "num_hidden_groups": 2, "inner_group_num": 2},
    "modernbert": MODERN | {"classifier_pooling": "mean"},
    "modernbert/biases": MODERN | BIASES | {"rope_parameters": ROPES, "global_attn_every_n_layers": 2},
    "camembert": SIZES | {"pad_token_id": 1, "type_vocab_size": 1},
    "electra": SIZES | {"embedding_size": 8},
    "electra/wide": SIZES | {"embedding_size": 16},
    "mpnet": SIZES | {"pad_token_id": 1},
    "deberta-v2": SIZES | V3,
    "deberta-v2/convolution": SIZES | V3 | {"conv_kernel_size": 3, "conv_act": "gelu", "pos_att_type": ["p2c"]},
    "deberta-v2/unshared": SIZES
    | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "max_relative_positions": 6, "type_vocab_size": 2},
    "deberta-v2/absolute": SIZES,
}
AUTO = {
    None: transformers.AutoModel,
    "sequence": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "qa": transformers.AutoModelForQuestionAnswering,
    "mlm": transformers.AutoModelForMaskedLM,
}
LABELS = ("no", "maybe", "yes")
ROWS = [[2, *random.Random(length).choices(range(5, len(WORDS)), k=length), 3] for length in (15, 0, 6)]
SEGMENTS = [[int(place > 4) for place in range(len(row))] for row in ROWS]
TEXTS = ["Book a table for two in Oslo, tomorrow at 7.", "Thanks!"]


def written(folder, case, kind=None, **changes):
    """A random model of transformers', which it has saved in the folder. No bias is 0 and no gain 1."""
    labels = {"id2label": dict(enumerate(LABELS))} if kind in ("sequence", "token") else {}
    options = copy.deepcopy(CASES[case]) | labels | changes
    config = transformers.AutoConfig.for_model(case.partition("/")[0], **options)
    torch.manual_seed(0)
    model = AUTO[kind].from_config(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float(parameter.ndim == 1 and name.endswith("weight")), 0.2)
    model.save_pretrained(folder)
    write_vocabulary(folder)
    return model


def their_outputs(model, rows=ROWS, segments=SEGMENTS):
    """One pass for each row, so that padding plays no part."""
    typed = getattr(model.config, "type_vocab_size", 0) > 1
    inputs = [{"token_type_ids": torch.tensor([types])} if typed else {} for types in segments]
    return [model(torch.tensor([row]), **own, output_hidden_states=True) for row, own in zip(rows, inputs, strict=True)]


def their_states(model, rows=ROWS, segments=SEGMENTS):
    outputs = their_outputs(model, rows, segments)
    return [torch.cat(layer, dim=1)[0] for layer in zip(*(output.hidden_states for output in outputs), strict=True)]


def their_scores(model, kind):
    outputs = their_outputs(model)
    scores = [torch.stack([o.start_logits, o.end_logits], -1) if kind == "qa" else o.logits for o in outputs]
    return torch.cat([own.reshape(-1, own.shape[-1]) for own in scores]).detach().numpy()


def our_scores(backbone):
    """The scores of `own_head`, worked out as its contract describes."""
    head, states = backbone.own_head, last_states(backbone, ROWS, SEGMENTS)

    def dense(x, name):
        return x @ head.weights[f"{name}.weight"] + head.weights.get(f"{name}.bias", 0)

    def activated(x, name):
        return transformers.activations.ACT2FN[name](torch.tensor(x)).numpy()

    def normed(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + backbone.info.norm_eps)
        return x * head.weights[f"{name}.weight"] + head.weights.get(f"{name}.bias", 0)

    if head.kind == "mlm":
        states = normed(activated(dense(states, "mlm.dense"), backbone.info.activation), "mlm.norm")
        decoder = head.weights.get("mlm.decoder.weight", backbone.embedding_table.numpy().T)
        return states @ decoder + head.weights["mlm.bias"]
    if head.kind == "sequence":
        parts = np.split(states, np.cumsum([len(row) for row in ROWS])[:-1])
        states = np.stack([part.mean(0) if head.pooling == "mean" else part[0] for part in parts])
    if "pooler.weight" in head.weights:
        states = activated(dense(states, "pooler"), head.pooler_activation)
    if "pooler.norm.weight" in head.weights:
        states = normed(states, "pooler.norm")
    return dense(states, "qa" if head.kind == "qa" else "classifier")


def reloaded(folder, backbone, head=None):
    """transformers' model from what we write, and its report on the weights."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(transformers_config(backbone, head)))
    save_file(transformers_weights(backbone, head), folder / "model.safetensors", {"format": "pt"})
    return AUTO[head and head.kind].from_pretrained(folder, output_loading_info=True)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach() if torch.is_tensor(theirs) else theirs, rtol=0, atol=1e-4)


@pytest.fixture(scope="module", params=CASES)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return written(folder, request.param), folder


@pytest.mark.parametrize("fused", [False, True], ids=["reference", "fused"])
def test_every_layers_states_and_every_gradient_match(pair, fused):
    model, backbone = pair[0], backbones.load(pair[1])
    theirs = their_states(model)
    ours = backbone(layout_of(ROWS, SEGMENTS), choose_backend(fused), range(backbone.info.depth + 1))
    assert len(ours) == len(theirs)
    for number, states in ours.items():
        close(states.numpy(), theirs[number])

    probe = np.random.default_rng(0).normal(size=theirs[-1].shape).astype(np.float32)
    model.zero_grad()
    (theirs[-1] * torch.tensor(probe)).sum().backward()
    (ours[backbone.info.depth] * paddle.to_tensor(probe)).sum().backward()
    for parameter in backbone.parameters():
        parameter.set_value(parameter.grad.numpy())
    gradients = transformers_weights(backbone)
    expected = {name: value.grad for name, value in model.named_parameters() if not name.startswith("pooler.")}
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        close(gradient, expected[name])


@pytest.mark.parametrize("fused", [False, True], ids=["reference", "fused"])
def test_an_output_does_not_depend_on_its_batch_mates(pair, fused):
    backbone, rng = backbones.load(pair[1]), random.Random(0)
    rows = [rng.choices(range(2, len(WORDS)), k=rng.randint(1, 22)) for _ in range(5)]
    alone = [last_states(backbone, [row], fused=fused) for row in rows]
    np.testing.assert_allclose(last_states(backbone, rows, fused=fused), np.concatenate(alone), atol=1e-5)
    firsts = last_states(backbone, rows, fused=fused, first_only=True)
    np.testing.assert_allclose(firsts, [states[0] for states in alone], atol=1e-5)


def test_max_len_is_the_longest_sequence_that_has_positions(pair):
    model, backbone = pair[0], backbones.load(pair[1])
    assert backbone.info.max_len == (22 if model.config.pad_token_id == 1 else 24)
    rows, segments = [[7] * backbone.info.max_len], [[0] * backbone.info.max_len]
    close(last_states(backbone, rows), their_states(model, rows, segments)[-1])


def test_the_config_and_the_state_dict_rebuild_the_backbone(pair):
    backbone = backbones.load(pair[1])
    text = json.dumps(backbone.config)
    assert str(pair[1]) not in text
    rebuilt = BACKBONES.get(BACKBONES.name_of(type(backbone)))(json.loads(text), backbone.tokenizer)
    assert rebuilt.set_state_dict(backbone.state_dict()) == ([], [])
    np.testing.assert_array_equal(last_states(rebuilt), last_states(backbone))


def test_dropout_sets_every_rate_and_follows_the_seed(pair):
    none, some = backbones.load(pair[1], dropout=0), backbones.load(pair[1], dropout=0.3)
    np.testing.assert_array_equal(last_states(none, seed=1), last_states(none))
    np.testing.assert_array_equal(last_states(some), last_states(none))
    np.testing.assert_array_equal(last_states(some, seed=1), last_states(some, seed=1))
    assert not np.allclose(last_states(some, seed=1), last_states(some, seed=2))
    assert {value for key, value in some.config.items() if "dropout" in key} <= {0.3, None}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ernie", "roberta", "albert", "modernbert", "mpnet", "deberta-v2/convolution"])
def test_a_trace_with_unknown_sizes_gives_the_same_states(tmp_path, case):
    written(tmp_path, case)
    backbone, path = backbones.load(tmp_path), choose_backend(False)
    depth = backbone.info.depth

    def run(ids, mask, types):
        return backbone(Layout.of_padded(ids, mask, types), path, [depth])[depth]

    specs = [paddle.static.InputSpec([None, None], "int64")] * 3
    traced = paddle.jit.to_static(run, input_spec=specs, full_graph=True, backend=None)
    parts = (ROWS, [[1] * len(row) for row in ROWS], SEGMENTS)
    padded = [paddle.to_tensor([row + [0] * (len(ROWS[0]) - len(row)) for row in part]) for part in parts]
    with paddle.no_grad():
        np.testing.assert_allclose(traced(*padded).numpy(), last_states(backbone, ROWS, SEGMENTS), atol=1e-5)


@pytest.mark.parametrize("kind", ["sequence", "token", "qa", "mlm"])
@pytest.mark.parametrize("case", [case for case in CASES if "/" not in case or "biases" in case])
def test_a_checkpoints_own_head_is_read_and_written_back(tmp_path, case, kind):
    model = written(tmp_path, case, kind)
    backbone, expected = backbones.load(tmp_path), their_scores(model, kind)
    head = backbone.own_head
    assert (head.kind, head.labels) == (kind, LABELS if kind in ("sequence", "token") else ())
    assert "mlm.decoder.weight" not in head.weights
    close(our_scores(backbone), expected)

    again, report = reloaded(tmp_path / "again", backbone, head)
    assert not report["missing_keys"]
    assert all("pooler" in name for name in report["unexpected_keys"])
    assert again.config.id2label == model.config.id2label
    close(their_scores(again, kind), expected)


def test_an_untied_decoder_comes_along(tmp_path):
    model = written(tmp_path, "modernbert", "mlm", tie_word_embeddings=False)
    close(our_scores(backbones.load(tmp_path)), their_scores(model, "mlm"))


def test_modernberts_head_is_written_with_the_biases_that_its_config_then_asks_for(tmp_path):
    written(tmp_path, "modernbert/biases", "mlm", decoder_bias=False)
    backbone = backbones.load(tmp_path)
    weights = {name: values for name, values in backbone.own_head.weights.items() if name != "mlm.norm.bias"}
    weights["mlm.bias"] = np.arange(len(WORDS), dtype=np.float32)
    backbone.own_head = dataclasses.replace(backbone.own_head, weights=weights)
    again, report = reloaded(tmp_path / "again", backbone, backbone.own_head)
    assert not any(report.values())
    close(our_scores(backbone), their_scores(again, "mlm"))


def test_an_encoder_is_written_without_the_head_that_it_came_with(tmp_path):
    model = written(tmp_path, "distilbert", "sequence")
    again, report = reloaded(tmp_path / "again", backbones.load(tmp_path))
    assert not any(report.values())
    assert again.config.architectures == ["DistilBertModel"]
    assert "maybe" not in again.config.label2id
    close(their_states(again)[-1].detach(), their_states(model)[-1])


def test_ernies_chosen_task_type_survives_writing(tmp_path):
    model = written(tmp_path, "ernie", task_id=2)
    backbone, ids = backbones.load(tmp_path), torch.tensor(ROWS[:1])
    expected = model(ids, task_type_ids=torch.full_like(ids, 2)).last_hidden_state[0]
    close(last_states(backbone, ROWS[:1]), expected)
    close(reloaded(tmp_path / "again", backbone)[0](ids).last_hidden_state[0].detach(), expected)


def test_a_head_that_transformers_cannot_hold_is_refused(tmp_path):
    written(tmp_path, "bert", "sequence")
    backbone = backbones.load(tmp_path)
    head = backbone.own_head
    plain = {name: values for name, values in head.weights.items() if name.startswith("classifier")}
    for misfit, cause in [
        (OwnHead("sequence", plain, LABELS, pooling="max"), "it needs pooler.weight"),
        (dataclasses.replace(head, pooling="max"), "no max pooling"),
        (dataclasses.replace(head, pooler_activation="relu"), "ends in tanh"),
        (dataclasses.replace(head, kind="token"), "no place for pooler.weight"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            transformers_weights(backbone, misfit)


def test_modernberts_older_config_means_the_same(tmp_path):
    model = written(tmp_path, "modernbert/biases")
    config = json.loads((tmp_path / "config.json").read_text())
    older = {key: value for key, value in config.items() if key not in ("layer_types", "rope_parameters")}
    older |= {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0, "local_rope_theta": 30.0}
    (tmp_path / "config.json").write_text(json.dumps(older))
    close(last_states(backbones.load(tmp_path), ROWS), their_states(model)[-1])

    config["rope_parameters"]["full_attention"]["rope_type"] = "yarn"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match="rope_type is 'yarn'"):
        backbones.load(tmp_path)


def test_levels_follow_shared_layers_and_the_final_norm(tmp_path):
    written(tmp_path / "a", "albert/groups")
    levels = backbones.load(tmp_path / "a").levels()
    assert [levels[f"layers.{index}.up.weight"] for index in range(4)] == [3, 4, 5, 6]
    assert levels["embeddings.projection.weight"] == 0
    written(tmp_path / "m", "modernbert")
    assert backbones.load(tmp_path / "m").levels()["final_norm.weight"] == 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision_weights_load(tmp_path, dtype):
    model = written(tmp_path / "full", "bert").to(dtype)
    model.save_pretrained(tmp_path / "half", max_shard_size="3KB")
    write_vocabulary(tmp_path / "half")
    assert len(list((tmp_path / "half").glob("*.safetensors"))) > 2
    close(last_states(backbones.load(tmp_path / "half"), ROWS, SEGMENTS), their_states(model.float())[-1])


@pytest.mark.parametrize(("case", "changes"), [("mpnet", {}), ("deberta-v2", {"position_buckets": 256})])
def test_tokens_as_far_apart_as_a_real_model_takes_have_their_buckets(tmp_path, case, changes):
    model = written(tmp_path, case, max_position_embeddings=512, **changes)
    rows, segments = [random.Random(0).choices(range(2, len(WORDS)), k=510)], [[0] * 510]
    close(last_states(backbones.load(tmp_path), rows, fused=True), their_states(model, rows, segments)[-1])


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize("case", ["mpnet", "deberta-v2/convolution", "deberta-v2/unshared"])
def test_relative_attention_has_the_references_dropout_and_gradients_on_the_fused_path(tmp_path, case, first_only):
    written(tmp_path, case)

    def gradients(fused):
        backbone = backbones.load(tmp_path, dropout=0.2)
        states = backbone(layout_of(ROWS, SEGMENTS), choose_backend(fused), [2], 7, first_only=first_only)[2]
        (states * paddle.to_tensor(np.random.default_rng(0).normal(size=states.shape), "float32")).sum().backward()
        return [states.numpy(), *(weight.grad.numpy() for weight in backbone.parameters())]

    for ours, theirs in zip(gradients(True), gradients(False), strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", ["archive", "pickles", "shards"])
def test_pytorchs_own_files_load(tmp_path, form, dtype):
    model = written(tmp_path, "bert", "mlm").to(dtype)
    (tmp_path / "model.safetensors").unlink()
    weights = model.state_dict() | {"bert.embeddings.position_ids": torch.arange(24).expand(1, -1)}
    # Checkpoints that came from TensorFlow have transposed views, and tied weights share their storage.
    weights |= {
        name: torch.nn.Parameter(value.T.contiguous().T) for name, value in weights.items() if "query.w" in name
    }
    files = {name: f"{at % 2}.bin" if form == "shards" else "pytorch_model.bin" for at, name in enumerate(weights)}
    for file in set(files.values()):
        part = {name: value for name, value in weights.items() if files[name] == file}
        torch.save(part, tmp_path / file, _use_new_zipfile_serialization=form != "pickles")
    if form == "shards":
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    close(our_scores(backbones.load(tmp_path)), their_scores(model.float(), "mlm"))


@pytest.mark.parametrize("is_archive", [False, True])
def test_a_file_of_pytorchs_that_is_cut_short_or_would_run_code_is_refused(tmp_path, is_archive):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    weights, file = written(tmp_path, "bert").state_dict(), tmp_path / "pytorch_model.bin"
    (tmp_path / "model.safetensors").unlink()
    torch.save(weights, file, _use_new_zipfile_serialization=is_archive)
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(CheckpointError, match="is not a state dict that PyTorch saved, or is damaged"):
        backbones.load(tmp_path)
    torch.save({**weights, "extra": Folder()}, file, _use_new_zipfile_serialization=is_archive)
    with pytest.raises(CheckpointError, match=r"was refused: it asks to run \w+\.mkdir"):
        backbones.load(tmp_path)
    assert not (tmp_path / "made").exists()


def compare_real(name):
    backbone = backbones.load(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    rows = [backbone.tokenizer.frame(pieces.ids).ids.tolist() for pieces in backbone.tokenizer.pieces(TEXTS)]
    with torch.no_grad(), paddle.no_grad():
        theirs = np.stack(their_states(model, rows, [[0] * len(row) for row in rows]))
        # Between its pre-norm layers ModernBERT has values past 20,000, which float32 spaces 0.002 apart.
        # Those states are compared as a share of each token's largest value.
        scales = np.ones_like(theirs)
        if backbone.info.architecture == "modernbert":
            scales[1:-1] = np.maximum(1, np.abs(theirs[1:-1]).max(axis=2, keepdims=True))
        for path in (choose_backend(False), choose_backend(True)):
            ours = np.stack([states.numpy() for states in backbone(layout_of(rows), path, range(len(theirs))).values()])
            gaps = np.abs(ours - theirs) / scales
            print(f"\n{name}, {path.name}: {gaps[-1].max():.1e} at the last layer, {gaps.max():.1e} at the worst")
            assert gaps.max() < 1e-4


def test_the_tiny_berts_real_weights_match(tiny):
    compare_real(tiny)


@pytest.mark.skipif(os.environ.get("MULTIHEAD_LARGE_TESTS") != "1", reason="Set MULTIHEAD_LARGE_TESTS=1 to fetch 3 GB.")
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilbert-base-uncased",
        "albert/albert-base-v2",
        "answerdotai/ModernBERT-base",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_real_weights_match(name):
    compare_real(name)


@pytest.mark.parametrize("case", CASES)
def test_a_backbone_cut_to_its_lowest_layers_gives_transformers_states_at_that_depth(case, tmp_path):
    model, depth = written(tmp_path, case), 2 if case in ("albert/groups", "modernbert") else 1
    backbone = backbones.load(tmp_path, layers=depth)
    with torch.no_grad():
        expected = [model(torch.tensor([row]), output_hidden_states=True).hidden_states for row in ROWS]
        states = torch.cat([found[depth][0] for found in expected])
        states = model.final_norm(states) if case.startswith("modernbert") else states
    assert backbone.info.depth == depth
    np.testing.assert_allclose(last_states(backbone, ROWS), states.numpy(), atol=1e-4)
