"""What transformers and PaddleNLP call each weight. The same tables serve reading and writing.

A table maps one of our modules to theirs. Several of theirs, as in `qkv`, lie side by side along the outputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

Table = Mapping[str, str]


@dataclass(frozen=True)
class Names:
    """One architecture's names in one library.

    `layer` is formatted with a layer's `number`, or with its `group` and `place` in that group. `heads` has a table
    for each kind of `OwnHead`, and one for a bare encoder under None; there, `*` stands for the encoder's prefix,
    and `|` divides spellings, the usual one first. `transposed` says that matrices are [outputs, inputs].
    `depth_keys` are the keys of the config that count the layers. `unused` are weights that a checkpoint may have
    though its config has no place for them. With `biased_attention`, the scores depend on where tokens are even if
    their queries and keys are 0.
    """

    model_type: str
    stem: str
    prefix: str
    outside: Table
    layer: str
    inside: Mapping[str, tuple[str, ...]]
    heads: Mapping[str | None, Table]
    pooler_activation: str = "tanh"
    transposed: bool = True
    depth_keys: tuple[str, ...] = ("num_hidden_layers",)
    unused: tuple[str, ...] = ()
    biased_attention: bool = False

    @property
    def post_norm(self) -> bool:
        return "output_norm" in self.inside

    def of(self, name: str, config: Mapping[str, Any] | None = None) -> tuple[str, ...]:
        """Their names for one of our parameters, without the prefix. One that the tables lack keeps its name."""
        module, _, leaf = name.rpartition(".")
        if module in self.outside:
            return (f"{self.outside[module]}.{leaf}",)
        match module.split("."):
            case ["layers", number, part] if part in self.inside:
                group, place = divmod(int(number), int((config or {}).get("inner_group_num") or 1))
                layer = self.layer.format(number=number, group=group, place=place)
                return tuple(f"{layer}.{theirs}.{leaf}" for theirs in self.inside[part])
        return (name,)

    def is_transposed(self, name: str) -> bool:
        """Whether one of our parameters is stored transposed. Tables of embeddings never are."""
        is_table = name.startswith("embeddings.") and not name.startswith("embeddings.projection.")
        return self.transposed and not is_table and self.of(name) != (name,)


def _pair(ours: str, theirs: str) -> dict[str, str]:
    return {f"{ours}.{leaf}": f"{theirs}.{leaf}" for leaf in ("weight", "bias")}


def _heads(pooler: Table, sequence: Table, mlm: Table) -> dict[str | None, Table]:
    return {
        None: pooler,
        "sequence": sequence,
        "token": _pair("classifier", "classifier"),
        "qa": _pair("qa", "qa_outputs"),
        "mlm": mlm,
    }


def _mlm(dense: str, norm: str, bias: str, decoder: str) -> dict[str, str]:
    return _pair("mlm.dense", dense) | _pair("mlm.norm", norm) | {"mlm.bias": bias, "mlm.decoder.weight": decoder}


_EMBEDDINGS = {
    "embeddings.words": "embeddings.word_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.segments": "embeddings.token_type_embeddings",
    "embeddings.tasks": "embeddings.task_type_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
}
_POOLER = _pair("pooler", "*pooler.dense")
_CLASSIFIER = _pair("classifier", "classifier")
_ROBERTA_CLASSIFIER = _pair("pooler", "classifier.dense") | _pair("classifier", "classifier.out_proj")
_ROBERTA_MLM = _mlm(
    "lm_head.dense", "lm_head.layer_norm", "lm_head.decoder.bias|lm_head.bias", "lm_head.decoder.weight"
)

BERT = Names(
    model_type="bert",
    stem="Bert",
    prefix="bert.",
    outside=_EMBEDDINGS,
    layer="encoder.layer.{number}",
    inside={
        "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
        "out": ("attention.output.dense",),
        "attention_norm": ("attention.output.LayerNorm",),
        "up": ("intermediate.dense",),
        "down": ("output.dense",),
        "output_norm": ("output.LayerNorm",),
    },
    heads=_heads(
        _POOLER,
        _POOLER | _CLASSIFIER,
        _mlm(
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions.decoder.bias|cls.predictions.bias",
            "cls.predictions.decoder.weight",
        ),
    ),
)
ERNIE = replace(BERT, model_type="ernie", stem="Ernie", prefix="ernie.")
ROBERTA = replace(
    BERT,
    model_type="roberta",
    stem="Roberta",
    prefix="roberta.",
    heads=_heads(_POOLER, _ROBERTA_CLASSIFIER, _ROBERTA_MLM),
)
XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", stem="XLMRoberta")
CAMEMBERT = replace(ROBERTA, model_type="camembert", stem="Camembert")
ELECTRA = replace(
    BERT,
    model_type="electra",
    stem="Electra",
    prefix="electra.",
    outside=_EMBEDDINGS | {"embeddings.projection": "embeddings_project"},
    heads=_heads(
        {},
        _ROBERTA_CLASSIFIER,
        _mlm(
            "generator_predictions.dense",
            "generator_predictions.LayerNorm",
            "generator_lm_head.bias",
            "generator_lm_head.weight",
        ),
    ),
    pooler_activation="gelu",
)
MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    stem="MPNet",
    prefix="mpnet.",
    outside=_EMBEDDINGS | {"embeddings.relative": "encoder.relative_attention_bias"},
    inside={
        **BERT.inside,
        "qkv": ("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        "out": ("attention.attn.o",),
        "attention_norm": ("attention.LayerNorm",),
    },
    biased_attention=True,
)
DEBERTA_V2 = replace(
    BERT,
    model_type="deberta-v2",
    stem="DebertaV2",
    prefix="deberta.",
    outside={
        **_EMBEDDINGS,
        "embeddings.relative": "encoder.rel_embeddings",
        "embeddings.relative_norm": "encoder.LayerNorm",
        "layers.0.convolution": "encoder.conv.conv",
        "layers.0.convolution.norm": "encoder.conv.LayerNorm",
    },
    inside={
        **BERT.inside,
        "qkv": ("attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"),
        "position_keys": ("attention.self.pos_key_proj",),
        "position_queries": ("attention.self.pos_query_proj",),
    },
    heads=_heads({}, _pair("pooler", "pooler.dense") | _CLASSIFIER, BERT.heads["mlm"]),
    pooler_activation="gelu",
    unused=("position_embeddings.weight", "._weight"),
)
DISTILBERT = Names(
    model_type="distilbert",
    stem="DistilBert",
    prefix="distilbert.",
    outside=_EMBEDDINGS,
    layer="transformer.layer.{number}",
    inside={
        "qkv": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "out": ("attention.out_lin",),
        "attention_norm": ("sa_layer_norm",),
        "up": ("ffn.lin1",),
        "down": ("ffn.lin2",),
        "output_norm": ("output_layer_norm",),
    },
    heads=_heads(
        {},
        _pair("pooler", "pre_classifier") | _CLASSIFIER,
        _mlm("vocab_transform", "vocab_layer_norm", "vocab_projector.bias", "vocab_projector.weight"),
    ),
    pooler_activation="relu",
    depth_keys=("n_layers",),
)
ALBERT = Names(
    model_type="albert",
    stem="Albert",
    prefix="albert.",
    outside=_EMBEDDINGS | {"embeddings.projection": "encoder.embedding_hidden_mapping_in"},
    layer="encoder.albert_layer_groups.{group}.albert_layers.{place}",
    inside={
        "qkv": ("attention.query", "attention.key", "attention.value"),
        "out": ("attention.dense",),
        "attention_norm": ("attention.LayerNorm",),
        "up": ("ffn",),
        "down": ("ffn_output",),
        "output_norm": ("full_layer_layer_norm",),
    },
    heads=_heads(
        _pair("pooler", "*pooler"),
        _pair("pooler", "*pooler") | _CLASSIFIER,
        _mlm(
            "predictions.dense",
            "predictions.LayerNorm",
            "predictions.decoder.bias|predictions.bias",
            "predictions.decoder.weight",
        ),
    ),
    depth_keys=("num_hidden_layers", "num_hidden_groups"),
)

_MODERN_POOLER = _pair("pooler", "head.dense") | _pair("pooler.norm", "head.norm")
MODERNBERT = Names(
    model_type="modernbert",
    stem="ModernBert",
    prefix="model.",
    outside={
        "embeddings.words": "embeddings.tok_embeddings",
        "embeddings.norm": "embeddings.norm",
        "final_norm": "final_norm",
    },
    layer="layers.{number}",
    inside={
        "attention_norm": ("attn_norm",),
        "qkv": ("attn.Wqkv",),
        "out": ("attn.Wo",),
        "feed_forward_norm": ("mlp_norm",),
        "up": ("mlp.Wi",),
        "down": ("mlp.Wo",),
    },
    heads={
        None: {},
        "sequence": _MODERN_POOLER | _CLASSIFIER,
        "token": _MODERN_POOLER | _CLASSIFIER,
        "qa": _MODERN_POOLER | _pair("qa", "classifier"),
        "mlm": _mlm("head.dense", "head.norm", "decoder.bias", "decoder.weight"),
    },
    pooler_activation="gelu",
)


def _either(first: Table, second: Table) -> dict[str, str]:
    return {ours: f"{theirs}|{second[ours]}" for ours, theirs in first.items()}


# PaddleNLP builds BERT, ERNIE and RoBERTa from paddle.nn.TransformerEncoder, so one table serves all three.
PADDLENLP = replace(
    BERT,
    outside=_EMBEDDINGS | {"embeddings.norm": "embeddings.layer_norm"},
    layer="encoder.layers.{number}",
    inside={
        "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "out": ("self_attn.out_proj",),
        "attention_norm": ("norm1",),
        "up": ("linear1",),
        "down": ("linear2",),
        "output_norm": ("norm2",),
    },
    heads={
        None: _POOLER,
        "sequence": _either(_ROBERTA_CLASSIFIER, _POOLER | _CLASSIFIER),
        "token": _CLASSIFIER,
        "qa": _either(_pair("qa", "classifier"), _pair("qa", "qa_outputs")),
        "mlm": _either(
            _mlm(
                "cls.predictions.transform",
                "cls.predictions.layer_norm",
                "cls.predictions.decoder_bias|cls.predictions.decoder.bias",
                "cls.predictions.decoder_weight",
            ),
            _ROBERTA_MLM,
        ),
    },
    transposed=False,
)
